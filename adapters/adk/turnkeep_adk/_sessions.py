"""ADK's session service, on threads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from turnkeep import ConflictError, Draft, Keep, Thread, View, async_twin
from turnkeep.kit import Exchange, check_keep, checks_flags, retry_stale_reads
from turnkeep_adk import _log
from turnkeep_adk._compat import is_runner_nested
from turnkeep_adk._events import Guardrails, role_of
from turnkeep_adk._state import (
    Key,
    add_user,
    list_users,
    read_shared,
    source_of,
    split_state,
    write_shared,
)

logger = logging.getLogger("turnkeep")

_STATE = "state"


class _Held(NamedTuple):
    """An exchange that may not have been sent yet."""

    after: str | None
    """The ref of the event before it."""
    events: list[Event]


class TurnkeepSessionService(BaseSessionService):
    """A drop-in for `SqliteSessionService` and `DatabaseSessionService`.

    A session is the history session of the same user and id, with the source `adk:<app name>`.
    Facts form from the user's messages, and a rewind takes them back. Where the `Keep` batches, a
    user's message is held until its answer or error, and a stale session is found out then.
    The message itself is still stored, after the other writer's events.

    Args:
        keep: It is never closed here.
        delete_derived_facts: Whether `delete_session` also removes the facts that it alone taught.
    """

    @checks_flags
    def __init__(self, keep: Keep, *, delete_derived_facts: bool = False) -> None:
        self.keep = check_keep(keep)
        self._delete_derived_facts = delete_derived_facts
        self._holding: dict[Key, _Held] = {}

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        key = app_name, user_id, (session_id or "").strip() or new_uuid()
        session = await async_twin(self._create)(key, state or {})
        if session_id:
            await async_twin(self._warn_if_shared)(session)
        return session

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        return await async_twin(self._get)((app_name, user_id, session_id), config)

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        return ListSessionsResponse(sessions=await async_twin(self._list)(app_name, user_id))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        await self.keep.user(user_id).history.adelete(
            session_id.strip(),
            source=source_of(app_name),
            delete_derived_facts=self._delete_derived_facts,
        )

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        state = await async_twin(read_shared)(self.keep.user(user_id).state, app_name)
        return {key.removeprefix(State.USER_PREFIX): value for key, value in state.items()}

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self._append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        return await self._append_events(session, events)

    async def flush(self) -> None:
        for app_name, user_id, session_id in list(self._holding):
            await self.flush_session(app_name=app_name, user_id=user_id, session_id=session_id)

    async def flush_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if (key := (app_name, user_id, session_id)) in self._holding:
            await async_twin(self._send)(key)

    async def close(self) -> None:
        """Send what is held. The `Keep` stays open."""
        await self.flush()

    def _thread(self, key: Key) -> Thread:
        app_name, user_id, session_id = key
        return self.keep.user(user_id).thread(session_id.strip(), source=source_of(app_name))

    def _create(self, key: Key, state: dict[str, Any]) -> Session:
        (app_name, user_id, session_id), thread = key, self._thread(key)
        own, shared = split_state(state)

        def create(draft: Draft) -> _log.Head:
            if _log.get_head(draft):
                raise AlreadyExistsError(f"Session with id {session_id} already exists.")
            draft.put(_STATE, own)
            return _log.put_head(draft, 0, get_time())

        add_user(thread.user, app_name)
        head = thread.update(create)
        write_shared(thread.user, app_name, shared)
        return self._session(key, head, own | self._shared(app_name, user_id))

    def _warn_if_shared(self, session: Session) -> None:
        info = self.keep.user(session.user_id).history.session(session.id)
        apps = [name for name in (info.sources if info else ()) if name.startswith(source_of(""))]
        if len(apps) > 1:
            logger.warning(
                "%s use one session id for one user, so they share its title, switches and "
                "scratchpad. To keep those apart, put the app's name in its session ids.",
                " and ".join(apps),
            )

    def _shared(self, app_name: str, user_id: str) -> dict[str, Any]:
        user_state = read_shared(self.keep.user(user_id).state, app_name)
        return read_shared(self.keep.state, app_name) | user_state

    @retry_stale_reads
    def _get(self, key: Key, config: GetSessionConfig | None) -> Session | None:
        config = config or GetSessionConfig()
        with self._thread(key).read() as view:
            if (session := self._without_events(key, view)) is None:
                return None
            events = [] if config.num_recent_events == 0 else list(_log.read(view).items())
            if config.after_timestamp is not None:
                events = [item for item in events if item[1].timestamp >= config.after_timestamp]
            session.events = _log.copies(view, events[-(config.num_recent_events or 0) :])
        session.state |= self._shared(*key[:2])
        return session

    def _list(self, app_name: str, user_id: str | None) -> list[Session]:
        app_state, sessions = read_shared(self.keep.state, app_name), []
        for user in map(
            self.keep.user, list_users(self.keep, app_name) if user_id is None else [user_id]
        ):
            shared = app_state | read_shared(user.state, app_name)
            for info in user.history.sessions(source=source_of(app_name), limit=None):
                key = app_name, user.id, info.id
                with self._thread(key).read() as view:
                    if session := self._without_events(key, view):
                        session.state |= deepcopy(shared)
                        sessions.append(session)
        return sorted(sessions, key=lambda s: (s.last_update_time, s.user_id, s.id))

    async def _append_events(self, session: Session, events: list[Event]) -> list[Event]:
        if whole := [event for event in events if not event.partial]:
            await async_twin(self._append)(session, list(map(self._without_temp_state, whole)))
        for event in whole:
            self._apply_temp_state(session, event)
            self._commit_event_to_session(session, self._trim_temp_delta_state(event))
        return list(events)

    def _append(self, session: Session, events: list[Event]) -> None:
        key = session.app_name, session.user_id, session.id
        own, shared = _changes(events)
        thread, role, ends = self._thread(key), role_of(events[-1]), _ends_exchange(events[-1])
        # The read holds the thread's lock, so that tasks that share a session object take turns.
        with self._conflicts(key), thread.read(cached=True) as view:
            exchange = Exchange(thread, fresh=_log.is_current(session, view))
            opens = role == "user" or (role is not None and key not in self._holding)
            if self.keep.batch and opens and not ends:
                exchange.hold()
                self._holding[key] = _Held(next(reversed(_log.read(view)), None), [])
            with exchange.write(exclusive=True) as draft:
                if not _log.is_current(session, draft):
                    raise ConflictError(f"Session {session.id!r} has changed.")
                head = _store(draft, events, own)
            if held := self._holding.get(key):
                held.events.extend(events)
            _log.stamp(session, head, self.keep)
        if ends and key in self._holding:
            self._send(key)
        write_shared(thread.user, session.app_name, shared)

    def _without_temp_state(self, event: Event) -> Event:
        copy = event.model_copy(update={"actions": event.actions.model_copy()})
        return self._trim_temp_delta_state(copy)

    def _send(self, key: Key) -> None:
        with self._conflicts(key):
            self._thread(key).end()
        self._holding.pop(key, None)

    def _keep_message(self, key: Key) -> None:
        """Store the user's message of a held exchange that lost a race, as ADK's services do."""

        def lost(view: View, held: _Held) -> list[Event]:
            stored = _log.read(view)
            if not _log.get_head(view) or (held.after and held.after not in stored):
                return []  # The session was deleted.
            ids = {event.id for event in stored.values()}
            missing = {event.id: event for event in held.events if event.id not in ids}
            # A guardrail's answer is what keeps its message out of memory.
            is_blocked = bool(missing.keys() & Guardrails().blocked_after(stored | missing))
            return [event for event in missing.values() if is_blocked or role_of(event) == "user"]

        if held := self._holding.get(key):

            def change(draft: Draft) -> None:
                if events := lost(draft, held):
                    _store(draft, events, _changes(events)[0])

            with self._thread(key).read() as view:
                if not lost(view, held):
                    return
            self._thread(key).update(change)

    @contextmanager
    def _conflicts(self, key: Key) -> Iterator[None]:
        """Raise a conflict as ADK's own services do."""
        try:
            yield
        except ConflictError as error:
            with self._thread(key).read() as view:
                if _log.get_head(view) is None:
                    raise SessionNotFoundError(f"Session {key[2]} not found.") from error
            self._keep_message(key)
            raise StaleSessionError(
                f"Session {key[2]} has been changed since it was read. Get it again."
            ) from error

    def _session(self, key: Key, head: _log.Head, state: dict[str, Any]) -> Session:
        app_name, user_id, session_id = key
        session = Session(id=session_id.strip(), app_name=app_name, user_id=user_id, state=state)
        _log.stamp(session, head, self.keep)
        return session

    def _without_events(self, key: Key, view: View) -> Session | None:
        head = _log.get_head(view)
        return self._session(key, head, view.get(_STATE)) if head else None

    def __repr__(self) -> str:
        return f"TurnkeepSessionService({self.keep!r})"


def _changes(events: list[Event]) -> tuple[dict[str, Any], dict[str, Any]]:
    return split_state({k: v for e in events for k, v in e.actions.state_delta.items()})


def _store(draft: Draft, events: list[Event], own_state: dict[str, Any]) -> _log.Head:
    if own_state:
        draft.put(_STATE, draft.get(_STATE) | own_state)
    return _log.append(draft, events, is_nested=is_runner_nested())


def _ends_exchange(event: Event) -> bool:
    """Whether nothing may follow an event. ADK does not tell a session service that a run ended."""
    if event.error_code or event.actions.end_of_agent or event.actions.rewind_before_invocation_id:
        return True
    return event.is_final_response() and (
        event.output is not None or role_of(event) in ("assistant", "tool", "summary")
    )
