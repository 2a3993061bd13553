"""The HTTP API and the inspector as an ASGI app. Needs the `server` extra."""

from turnkeep_tools.asgi import create_app

__all__ = ["create_app"]
