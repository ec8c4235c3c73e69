"""Whole-graph embedding methods and their graph kernels."""
