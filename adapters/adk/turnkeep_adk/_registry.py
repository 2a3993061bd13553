"""Lets `adk web`, `adk api_server` and `adk run` find the services by URL."""

import functools
from typing import Any

from turnkeep import connect
from turnkeep_adk._memory import TurnkeepMemoryService
from turnkeep_adk._sessions import TurnkeepSessionService

_SCHEMES = "turnkeep", *(f"turnkeep+{s}" for s in ("sqlite", "postgresql", "http", "https"))


def register_services(**options: Any) -> None:
    """Add Turnkeep's URLs to ADK's command line. Call it in the agents' folder's `services.py`.

    `turnkeep+URL` opens `URL`, and `turnkeep://` what `connect` opens by default. `options` go to
    `connect`. Services with the same URL share one `Keep`.
    """
    # Imported here, because it loads the whole command line.
    from google.adk.cli.service_registry import get_service_registry

    @functools.cache
    def keep(uri: str) -> Any:
        return connect(None if uri == "turnkeep://" else uri.removeprefix("turnkeep+"), **options)

    registry = get_service_registry()
    for scheme in _SCHEMES:
        registry.register_session_service(
            scheme, lambda uri, **_: TurnkeepSessionService(keep(uri))
        )
        registry.register_memory_service(scheme, lambda uri, **_: TurnkeepMemoryService(keep(uri)))
