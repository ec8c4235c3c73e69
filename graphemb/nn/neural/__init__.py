"""The neural networks: SDNE and the GCN."""
