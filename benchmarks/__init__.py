"""Benchmarks of graphemb against other libraries: `python -m benchmarks --help`."""
