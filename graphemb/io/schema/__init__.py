"""Schema inference: the delimiter of a table, and the role of each column."""
