"""The state that sessions share: `app:` keys in the tenant's items, and `user:` keys in the user's.

Each key is an item, so sessions that change different keys at once lose nothing.
"""

from collections.abc import Mapping
from typing import Any

from google.adk.events import EventActions
from google.adk.sessions import State

import turnkeep
from turnkeep.kit import check_name
from turnkeep_adk._events import dump

_NAMESPACE = ("state",)
_SHARED = State.APP_PREFIX, State.USER_PREFIX
# The tenant's items that say who has had a session: a namespace for each app, a key for each user.
_USERS_SOURCE = "adk"

Key = tuple[str, str, str]
"""An app's name, a user's id and a session's id."""
Scope = tuple[str, str | None]
"""An app's name, and a user's id or None for the app's own state."""


def source_of(app_name: str) -> str:
    """Return the source of an app's sessions and state, which keeps it apart from other apps."""
    return f"adk:{app_name}"


def split_state(state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return as JSON the keys that are one session's own, and those that are shared."""
    lasting = {key: value for key, value in state.items() if not key.startswith(State.TEMP_PREFIX)}
    own = dump(EventActions(state_delta=lasting))["state_delta"] if lasting else {}
    shared = [check_name(key, "A shared key of state") for key in own if key.startswith(_SHARED)]
    return own, {key: own.pop(key) for key in shared}


def read_shared(store: turnkeep.State, app_name: str) -> dict[str, Any]:
    items = store.list(_NAMESPACE, source=source_of(app_name), limit=None)
    return {item.key: item.value["value"] for item in reversed(items)}


def write_shared(user: turnkeep.User, app_name: str, delta: Mapping[str, Any]) -> None:
    item = {"namespace": _NAMESPACE, "source": source_of(app_name), "index": False}
    for prefix, store in zip(_SHARED, (user.keep.state, user.state), strict=True):
        store.put_many(
            item | {"key": key, "value": {"value": value}}
            for key, value in delta.items()
            if key.startswith(prefix)
        )


def add_user(user: turnkeep.User, app_name: str) -> None:
    """Note that a user has a session, so that an app's can all be listed. Erasure undoes it."""
    store = user.keep.state
    if not store.get([app_name], user.id, source=_USERS_SOURCE):
        store.put([app_name], user.id, {}, source=_USERS_SOURCE, index=False, owner=user.id)


def list_users(keep: turnkeep.Keep, app_name: str) -> list[str]:
    return [item.key for item in keep.state.list([app_name], source=_USERS_SOURCE, limit=None)]


def read_all_shared(keep: turnkeep.Keep) -> dict[Scope, dict[str, Any]]:
    return {
        (app, user): read_shared(keep.user(user).state if user else keep.state, app)
        for (app,) in keep.state.namespaces(source=_USERS_SOURCE, limit=None)
        for user in (None, *list_users(keep, app))
    }
