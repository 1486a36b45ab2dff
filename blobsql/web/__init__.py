"""The local web page and its JSON API, a thin face on the Python client."""
