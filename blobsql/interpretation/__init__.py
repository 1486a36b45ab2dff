"""From any text that a person types to the query that it most likely means."""
