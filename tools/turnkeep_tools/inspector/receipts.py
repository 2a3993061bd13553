"""What a reply was told from memory.

A receipt holds references and no words, so each line is written again from what memory holds now.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from turnkeep._backend import Owner
from turnkeep._brief import Line, fingerprint
from turnkeep.context.notes import SCRATCHPAD
from turnkeep_tools.inspector.subject import Subject


class Told(NamedTuple):
    kind: Literal["fact", "quote", "scratchpad"]
    line: Line | None
    """None if memory no longer holds it."""
    owner: Owner | None
    """Whose memory it came from. None for a shared memory that is erased or of another tenant."""


def note_of(receipt: Any) -> tuple[str, ...]:
    """Return the references in a receipt, which a web client may have made up."""
    match receipt:
        case {"prefix": str(), "note": [*refs]} | {"tokens": int(), "note": [*refs]}:
            return tuple(ref for ref in refs if isinstance(ref, str))
    return ()


def note_in(payload: Any) -> tuple[str, ...]:
    """Return the references in the receipt of a reply, wherever its framework keeps metadata."""
    own = note_of(payload.get("receipt")) if isinstance(payload, dict) else ()
    return own or next(filter(None, map(note_of, _under("turnkeep", payload))), ())


def look_up(user: Subject, refs: Iterable[str]) -> Mapping[str, Told]:
    by_memory: dict[str, list[str]] = {}
    for ref in set(refs):
        memory, _, own = ref.rpartition("/")
        by_memory.setdefault(memory, []).append(own)
    owners = {"": user.owner}
    if by_memory.keys() - {""}:
        everyone = user.browser.owners(user.owner.tenant)
        owners |= {key: o for o in everyone if (key := fingerprint(" ".join(o))) in by_memory}
    told = {}
    for memory, own_refs in by_memory.items():
        owner = owners.get(memory)
        found = user.engine.memory.lines(owner, own_refs) if owner else ()
        lines = {line.ref: line for line in found}
        for ref in own_refs:
            told[f"{memory}/{ref}" if memory else ref] = Told(_kind(ref), lines.get(ref), owner)
    return told


def _kind(ref: str) -> Literal["fact", "quote", "scratchpad"]:
    if ref.startswith(SCRATCHPAD):
        return "scratchpad"
    return "quote" if ref.startswith("q") else "fact"


def _under(key: str, value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and key in value:
        yield value[key]
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _under(key, each)
