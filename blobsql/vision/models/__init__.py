"""Neural models: finding their files, running them, and projecting their outputs to embeddings."""
