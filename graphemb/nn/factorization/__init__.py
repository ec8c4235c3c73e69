"""Node embedding by matrix factorization."""
