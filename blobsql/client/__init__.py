"""The Python client: `Database`, `Collection`, and the code behind `init` and `doctor`."""
