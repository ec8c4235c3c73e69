"""The core data types: `Graph`, `GraphCollection`, `Embedding` and `Names`."""
