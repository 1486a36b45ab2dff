"""Search for images by the things in them, inside PostgreSQL."""
