"""The local web page and its JSON API, which is a thin layer over the Python client."""
