"""File formats and file I/O, at the level of names and tensors."""
