"""What a vision transformer sees in a picture: from a model's files to embeddings of regions."""
