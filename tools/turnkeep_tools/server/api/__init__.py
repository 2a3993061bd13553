"""The JSON routes. Each module has a `routes`."""
