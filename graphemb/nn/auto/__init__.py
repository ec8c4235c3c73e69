"""The algorithms behind `embed` and `recommend`, which select their hyperparameters per graph."""
