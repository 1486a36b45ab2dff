"""A user's pictures: ingesting them, and the rules for their names, moves and removal."""
