"""Blobs and results drawn for people: as text, in a terminal, and as pictures."""
