"""The HTTP API and the inspector as an ASGI app. Needs the `server` extra."""

from turnkeep_tools.server import create_app

__all__ = ["create_app"]
