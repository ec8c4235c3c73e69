"""Delimited text: tokenization, headers and comments."""
