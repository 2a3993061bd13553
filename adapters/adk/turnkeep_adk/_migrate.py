"""Copies sessions and shared state between Turnkeep and another session service."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session, State

from turnkeep import DataError, ValidationError
from turnkeep.kit import Migrated, Migration, checks_flags, migration_twin, remainder
from turnkeep_adk._compat import shared_states
from turnkeep_adk._events import dump
from turnkeep_adk._memory import copy_thread
from turnkeep_adk._sessions import TurnkeepSessionService
from turnkeep_adk._state import Key, Scope, read_all_shared, split_state


@checks_flags
def migrate(
    old: BaseSessionService,
    new: BaseSessionService,
    *,
    threads: Iterable[Key] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy every app's sessions and state from `old` to `new`, and read them back.

    `old` is not changed. A second run adds only what is missing. `DataError` names the sessions
    that could not be copied, once the rest has been.

    Args:
        threads: The `(app_name, user_id, session_id)` of the sessions to copy. It is needed if
            `old` is none of Turnkeep's, ADK's SQLite and ADK's database service.
    """
    if not (isinstance(old, BaseSessionService) and isinstance(new, BaseSessionService)):
        raise ValidationError("migrate takes two of ADK's session services: the old and the new")
    with Migration(progress=progress, threads=threads) as migration:
        copier = _Copier(old, new, migration)
        keys = migration.select(copier.list_sessions)
        messages = migration.copy("Session", keys, copier.copy_session)
        items = migration.copy("State", list(copier.shared), copier.copy_shared)
    return Migrated(threads=len(keys), messages=messages, items=items)


amigrate = migration_twin(migrate)


class _Copier:
    def __init__(self, old: BaseSessionService, new: BaseSessionService, migration: Migration):
        self._old, self._new = old, new
        self._wait, self._transfer = migration.wait, migration.transfer
        self.shared: defaultdict[Scope, dict[str, Any]] = defaultdict(dict)
        """The old store's shared state."""
        self._replayed: set[tuple[Scope, str, str]] = set()
        """Each value that the old store's events gave a shared key."""

    def list_sessions(self) -> list[Key]:
        if isinstance(old := self._old, TurnkeepSessionService):
            self.shared |= read_all_shared(old.keep)
        else:
            self.shared |= self._wait(shared_states(old))
        apps = sorted({app for app, _ in self.shared})
        lists = (self._wait(old.list_sessions(app_name=app)).sessions for app in apps)
        return [(s.app_name, s.user_id, s.id) for sessions in lists for s in sessions]

    def _get(self, service: BaseSessionService, key: Key) -> Session | None:
        app, user, session_id = key
        return self._wait(service.get_session(app_name=app, user_id=user, session_id=session_id))

    def copy_session(self, key: Key) -> int:
        (app, user, session_id), old, new = key, self._old, self._new
        if isinstance(old, TurnkeepSessionService) and isinstance(new, TurnkeepSessionService):
            self._transfer(old._thread(key), new.keep.user(user))
        if (original := self._get(old, key)) is None:
            raise DataError("the old store has no such session")
        own, shared = split_state(original.state)
        for name, value in shared.items():
            self.shared[_scope(key, name)][name] = value
        for event in original.events:
            changes = split_state(event.actions.state_delta)[1].items()
            self._replayed.update((_scope(key, k), k, json.dumps(v)) for k, v in changes)

        copy = self._get(new, key) or self._wait(
            new.create_session(app_name=app, user_id=user, session_id=session_id, state=own)
        )
        if missing := _missing(original, copy):
            self._wait(new.append_events(copy, missing))
            self._wait(new.flush_session(app_name=app, user_id=user, session_id=session_id))
        stored = self._get(new, key)
        if stored is None or _missing(original, stored):
            raise DataError("the new store did not keep all of its events")
        if len(stored.events) == len(original.events) and split_state(stored.state)[0] != own:
            raise DataError("its state differs in the new store")
        if isinstance(new, TurnkeepSessionService):
            # What the memory service kept of it is now a second copy.
            copy_thread(new.keep.user(user), app, session_id).delete()
        return len(original.events)

    def copy_shared(self, scope: Scope) -> int:
        """Replace any of a key's old values, which a replayed event may leave. Keep a newer one."""
        if not (state := self.shared[scope]):
            return 0
        held = self._update(scope, {})
        changes = {
            name: value
            for name, value in state.items()
            if name not in held or (scope, name, json.dumps(held[name])) in self._replayed
        }
        if changes and (stored := self._update(scope, changes)) | changes != stored:
            raise DataError("the new store did not keep it")
        return len(state)

    def _update(self, scope: Scope, changes: dict[str, Any]) -> dict[str, Any]:
        """Change the new store's shared state and return it. ADK needs a session for both."""
        app, user = scope
        user = user or next((u for a, u in self.shared if u and a == app), "migrate")
        session = self._wait(self._new.create_session(app_name=app, user_id=user, state=changes))
        self._wait(self._new.delete_session(app_name=app, user_id=user, session_id=session.id))
        return session.state


def _scope(key: Key, name: str) -> Scope:
    return key[0], key[1] if name.startswith(State.USER_PREFIX) else None


def _missing(original: Session, copy: Session) -> list[Event]:
    # ADK's stores return events by time, and Turnkeep in the order they were appended.
    by_time = (sorted(s.events, key=lambda e: (e.timestamp, e.id)) for s in (original, copy))
    ids = {event.id for event in remainder(*by_time, key=dump)}
    return [event for event in original.events if event.id in ids]
