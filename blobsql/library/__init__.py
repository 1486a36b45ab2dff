"""Ingest, and the other changes to a collection: attaching metadata, pruning and removal."""
