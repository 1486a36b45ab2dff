"""From a decoded picture to its blobs. Nothing here knows of a database."""
