"""Top-k search, exact and approximate."""
