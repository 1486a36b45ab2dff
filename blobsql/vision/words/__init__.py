"""Embed phrases with a model's text encoder, in numpy, so that a PostgreSQL backend can do it."""
