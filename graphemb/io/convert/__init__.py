"""Conversion of other libraries' objects to edge lists."""
