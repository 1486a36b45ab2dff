"""Run the embedded PostgreSQL, and install blobsql's Python code and functions in any server."""
