"""The nouns that every other part shares: blobs, regions, recipes and spaces."""
