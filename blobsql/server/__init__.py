"""Run the embedded PostgreSQL, and put blobsql's code and entry points into any server."""
