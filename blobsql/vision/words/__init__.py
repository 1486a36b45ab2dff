"""From a phrase to a model's embedding of it, in numpy alone, so that a backend can do it."""
