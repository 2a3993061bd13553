"""A session's events on a thread. This is a stored format.

An event that says something is a turn, and any other is the record `event/<ref>`. A ref starts with
its event's position. The record `head` has the next position, the time of the last change and a
version, and `retracted` the refs of the user's messages that memory does not rest on.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from secrets import token_hex
from typing import TypedDict

from google.adk.events import Event, get_active_events
from google.adk.sessions import Session

from turnkeep import Draft, Keep, View
from turnkeep.kit import copier
from turnkeep_adk import _events
from turnkeep_adk._compat import get_version, set_version

_HEAD, _RETRACTED, _EVENT = "head", "retracted", "event/"


class Head(TypedDict):
    count: int
    time: float
    version: str


def get_head(view: View) -> Head | None:
    """Return where the session stands, or None if there is no such session."""
    head: Head | None = view.get(_HEAD)
    return head


def put_head(draft: Draft, count: int, time: float) -> Head:
    head = Head(count=count, time=time, version=token_hex(8))
    draft.put(_HEAD, head)
    return head


def stamp(session: Session, head: Head, keep: Keep) -> None:
    """Note on a session which version it shows, and of whose store."""
    session.last_update_time = head["time"]
    set_version(session, f"{id(keep)}/{head['version']}")


def is_from(keep: Keep, session: Session) -> bool:
    return (get_version(session) or "").startswith(f"{id(keep)}/")


def is_current(session: Session, view: View) -> bool:
    if (head := get_head(view)) is None:
        return False
    # A session that was built by hand, or that went through JSON, has only its time.
    version = get_version(session)
    return (
        version.endswith(head["version"]) if version else session.last_update_time >= head["time"]
    )


def read(view: View) -> dict[str, Event]:
    """Return the events by ref, in order. They are cached, so hand out only their `copies`."""
    cached: dict[str, Event]
    cached_head, cached = view.memo.get("events", (None, {}))
    if (head := get_head(view)) != cached_head:
        stored = {k.removeprefix(_EVENT): partial(_events.load, v) for k, v in view.records(_EVENT)}
        stored |= {turn.ref: partial(_events.join, turn) for turn in view.log()}
        cached = {ref: cached.get(ref) or stored[ref]() for ref in sorted(stored)}
        view.memo["events"] = head, cached
    return cached


def copies(view: View, events: Sequence[tuple[str, Event]]) -> list[Event]:
    """Return a new copy of each of these items of `read`."""
    cache: dict[str, Callable[[], Event]] = view.memo.setdefault("copiers", {})
    return [(cache.get(ref) or cache.setdefault(ref, copier(event)))() for ref, event in events]


def append(draft: Draft, events: Sequence[Event], *, is_nested: bool) -> Head:
    """Add one or more events, and take back what they rewind or block. Commit it exclusively.

    `is_nested` says that another run started theirs, so that its messages are not the user's.
    """
    start = head["count"] if (head := get_head(draft)) else 0
    added = {f"{i:08}-{token_hex(4)}": _events.dump(e) for i, e in enumerate(events, start)}
    before, new = read(draft), {ref: _events.load(deepcopy(data)) for ref, data in added.items()}
    now = before | new
    rewinds = any(event.actions.rewind_before_invocation_id for event in events)
    asides = _events.asides(now) if rewinds or any(event.branch for event in events) else set()
    for ref, data in added.items():
        if (role := _events.role_of(now[ref])) is None:
            draft.put(_EVENT + ref, data)
            continue
        draft.add(
            "prompt" if is_nested and role == "user" else role,
            *_events.split(deepcopy(data)),
            ref=ref,
            occurred_at=_events.time_of(now[ref]),
            parts=_events.tool_parts(data),
            aside=ref in asides,
        )

    # What the last append worked out needs only the new events, unless another writer came between.
    last_head, active, guardrails = draft.memo.pop("appended", (None, None, None))
    if head and head == last_head and not rewinds:
        active, blocked = active | new, guardrails.blocked_after(new)
    else:
        guardrails = _events.Guardrails()
        active, blocked = _active(now), guardrails.blocked_after(now)
    draft.set_waiting(_events.waiting_calls(list(active.values())))
    if rewinds:
        old = [ref for ref in (*_active(before), *added) if ref not in asides]
        draft.follow(old, [ref for ref in active if ref not in asides], rewound=True)
    if rewinds or any(event.author != "user" for event in events):
        undone = now.keys() - active.keys() if len(active) < len(now) else set()
        _retract(draft, blocked | {ref for ref in undone if _events.role_of(now[ref]) == "user"})
    head = put_head(draft, start + len(events), events[-1].timestamp)
    draft.memo.update(events=(head, now), appended=(head, active, guardrails))
    return head


def _active(events: dict[str, Event]) -> dict[str, Event]:
    """Return the events that no rewind has undone."""
    if len(active := get_active_events(list(events.values()))) == len(events):
        return events
    ids = set(map(id, active))
    return {ref: event for ref, event in events.items() if id(event) in ids}


def _retract(draft: Draft, now: set[str]) -> None:
    """Have memory rest on all of the user's messages but these."""
    if now != (before := set(draft.get(_RETRACTED) or ())):
        draft.retract(now - before)
        draft.restore(before - now)
        draft.put(_RETRACTED, sorted(now))
