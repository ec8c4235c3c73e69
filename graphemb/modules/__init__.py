"""Base classes, settings and serialization, shared by all families of methods."""
