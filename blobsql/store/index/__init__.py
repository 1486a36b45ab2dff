"""The index as it is stored: its upkeep, its cache, and ranking with it."""
