"""The HTTP API and the inspector, over the engine."""

from turnkeep._errors import requires_extra

with requires_extra("server"):
    from turnkeep_tools.server.app import create_app

__all__ = ["create_app"]
