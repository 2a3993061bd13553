"""The HTTP API, over the SQL back end."""
