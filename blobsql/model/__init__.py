"""The data types that all other packages share: blobs, regions, recipes, distances and results."""
