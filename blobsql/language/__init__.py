"""The query language: text to a tree, and a tree with its examples to a plan."""
