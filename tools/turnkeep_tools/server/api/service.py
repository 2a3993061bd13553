"""Routes about the service itself."""

from typing import Literal

from fastapi import Request
from typing_extensions import TypedDict

from turnkeep_tools.server.caller import Calling
from turnkeep_tools.server.replies import Routes, problems

routes = Routes(tags=["service"])
open_routes = Routes(tags=["service"], responses=problems({503: "The database is unreachable."}))


class Project(TypedDict):
    id: str
    name: str
    tenant_id: str


class Health(TypedDict):
    status: Literal["ok"]


@routes.get("/org/projects")
def list_projects(caller: Calling) -> list[Project]:
    """Name the key's tenant, or `default` for a key that reaches them all. Free."""
    tenant = caller.home_tenant
    return [{"id": tenant, "name": tenant, "tenant_id": tenant}]


@open_routes.get("/health", openapi_extra={"security": []})
def check_health(request: Request) -> Health:
    """Answer if the database does. It needs no key."""
    request.app.state.keys.find("")
    return {"status": "ok"}
