"""The only package that knows the tables. What it reads runs in the server or in the client."""
