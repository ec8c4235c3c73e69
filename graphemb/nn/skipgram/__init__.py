"""node2vec, DeepWalk, Metapath2vec and LINE, with their objectives and smoothing."""
