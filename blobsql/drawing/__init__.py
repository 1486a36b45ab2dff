"""Draw blobs and search results: as plain text, in a colour terminal, and as pictures."""
