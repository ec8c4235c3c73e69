"""One function for each task: `embed`, `embed_graphs`, `recommend` and `propagate`."""
