"""The current chat: which of a thread's turns its user sees, and in what order.

By default that is every turn, in the order it was stored, so an append has nothing to record. A
turn that is an exception has a *place*, which is a record of its own. A page of the chat is thus
read from the places of that page's turns alone.

| Field of a place | Meaning |
|---|---|
| `aside` | The turn has never been in the conversation. It may be a sub-agent's |
| `left_after` | It is on an abandoned branch, where it followed this ref, or null |
| `host`, `rank` | It is shown `-rank` turns before the turn `host`, as an early edit is |
| `guests` | The refs whose `host` this turn is |
| `cleared` | The chat was cleared after this turn |
"""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar

from turnkeep import _json
from turnkeep.threads.marks import PLACES

K = TypeVar("K")
Place: TypeAlias = dict[str, Any]
Places: TypeAlias = Mapping[str, Place]

UNSEEN_ROLES = frozenset({"system", "developer", "summary", "note"})
"""The roles that are written for the model alone."""


def read_places(records: Mapping[str, bytes]) -> dict[str, Place]:
    return {key.removeprefix(PLACES): _json.decode(value) for key, value in records.items()}


def is_live(place: Place) -> bool:
    return "aside" not in place and "left_after" not in place


def position(ref: str, places: Places, stored: Mapping[str, K]) -> tuple[K, int]:
    """Return a turn's sort key, given where each is stored. It ignores a deleted `host`."""
    place = places.get(ref, {})
    return (
        (stored[place["host"]], place["rank"]) if place.get("host") in stored else (stored[ref], 0)
    )


def arrange(stored: Mapping[str, int], places: Places) -> list[str]:
    """Return the refs of the current chat, of every role, given where each turn is stored."""
    start = max((at for ref, at in stored.items() if "cleared" in places.get(ref, ())), default=-1)
    keys = {ref: position(ref, places, stored) for ref in stored if is_live(places.get(ref, {}))}
    return sorted((ref for ref in keys if keys[ref][0] > start), key=keys.__getitem__)


def follow(
    roles: Mapping[str, str],
    places: Places,
    before: Sequence[str],
    now: Sequence[str],
    rewound: bool,
) -> dict[str, Place]:
    """Return the places that change, as in `Draft.follow`. `roles` is by ref, in stored order."""
    stored = {ref: i for i, ref in enumerate(roles)}
    before, now = ([ref for ref in dict.fromkeys(refs) if ref in stored] for refs in (before, now))
    new = {ref: dict(places.get(ref, {})) for ref in stored}
    # A conversation that goes on from turns that were cleared has undone the clearing.
    first = min((stored[ref] for ref in before), default=len(stored))
    for ref in list(stored)[first:]:
        new[ref].pop("cleared", None)

    old = arrange(stored, new)
    now = _with_trimmed(now, old, roles, new)
    chat = _merge(old, set(before), now, roles, rewound)
    for ref, previous in zip(old, [None, *old], strict=False):
        new[ref] = {"left_after": previous}
    # From the end, a turn stays where it is stored unless that is after one that must follow it.
    host = None
    for ref in reversed(chat):
        if host is None or stored[ref] < stored[host]:
            new[host := ref] = {}
        else:
            (guests := new[host].setdefault("guests", [])).append(ref)
            new[ref] = {"host": host, "rank": -len(guests)}
    return {ref: place for ref, place in new.items() if place != places.get(ref, {})}


def _with_trimmed(
    now: list[str], chat: list[str], roles: Mapping[str, str], places: Places
) -> list[str]:
    """On a return to an abandoned branch, put back the start that was trimmed from it."""
    trimmed: dict[str, None] = {}
    link = next((ref for ref in now if roles[ref] not in UNSEEN_ROLES), None)
    while link and link not in trimmed and "left_after" in places.get(link, ()):
        trimmed[link] = None
        link = places[link]["left_after"]
    shared = chat[: chat.index(link) + 1] if trimmed and link in chat else []
    return list(dict.fromkeys([*shared, *reversed(trimmed), *now]))


def _merge(
    chat: list[str], before: set[str], now: list[str], roles: Mapping[str, str], rewound: bool
) -> list[str]:
    """Return `now`, with the turns of the old chat that only made room for later ones."""
    # Turns that were stored after the conversation's last are new, or are about to join it.
    end = max((i + 1 for i, ref in enumerate(chat) if ref in before), default=len(chat))
    listed, merged, has_begun = set(now), [], False
    matcher = SequenceMatcher(None, chat[:end], now, autojunk=False)
    for change, i1, i2, j1, j2 in matcher.get_opcodes():
        left, came = (
            [ref for ref in chat[i1:i2] if ref not in listed],
            [roles[r] for r in now[j1:j2]],
        )
        if change == "equal":
            has_begun = has_begun or not UNSEEN_ROLES.issuperset(came)
        elif before and j2 == len(now) and (rewound or _goes_back(came, has_begun)):
            left = [] if rewound or has_begun else [ref for ref in left if ref not in before]
        elif rewound and came == [roles[ref] for ref in left]:
            left = []
        elif came == [roles[ref] for ref in left if ref in before]:
            left = [ref for ref in left if ref not in before]
        merged += left + now[j1:j2]
    if listed.issuperset(newer := chat[end:]):
        return merged
    last = set(takewhile(set(newer).__contains__, reversed(merged)))
    return merged[: len(merged) - len(last)] + [r for r in newer if r in last or r not in listed]


def _goes_back(came: list[str], has_begun: bool) -> bool:
    """Whether turns in these roles, in place of the last ones, are a new try and no summary."""
    if has_begun:
        return UNSEEN_ROLES.isdisjoint(came)
    return came[:1] == ["user"] and came[1:2] != ["user"]
