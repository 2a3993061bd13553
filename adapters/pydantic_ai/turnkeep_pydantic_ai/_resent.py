"""Finds the stored messages in a history that was built again, as a web client's is for each run.

Such a copy has new timestamps and lacks what the client was not shown, so none of it is equal to
what is stored. Saved as it is, each run would store and extract the whole chat again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic_ai.messages import ModelMessage

from turnkeep_pydantic_ai._prompt import MessageCodec
from turnkeep_pydantic_ai._turns import digest

_CODEC = MessageCodec()
_TYPED = "turnkeep_typed"
"""In a request's metadata, the digest of the prompt as it was before a capability changed it."""


class _Fingerprint(NamedTuple):
    """What a client keeps of one part: its kind with its text or call id, and its position."""

    key: tuple[str, str | None]
    position: int
    by_user: bool


def prompts_in(message: ModelMessage) -> list[str]:
    return [part.text for part in _CODEC.describe(message) if part.kind == "user"]


def with_typed_noted(
    messages: Sequence[ModelMessage], run_id: str | None, typed: str
) -> list[ModelMessage]:
    """If a run's prompt was redacted, let it match the client's copy, which still has the words."""
    noted = list(messages)
    for i, message in enumerate(noted):
        if message.run_id == run_id and (prompts := prompts_in(message)):
            if typed not in prompts:
                metadata = (message.metadata or {}) | {_TYPED: digest(typed)}
                noted[i] = replace(message, metadata=metadata)
            break
    return noted


def with_stored_start(
    resent: Sequence[ModelMessage], stored: Sequence[ModelMessage]
) -> list[ModelMessage]:
    """Return `resent`, with the stored messages in place of those at its start that repeat them."""
    copies = [(i, part) for i, message in enumerate(resent) for part in _fingerprints(message)]
    shared = matched = 0
    for count, message in enumerate(stored, 1):
        position, departs = matched, False
        typed = (message.metadata or {}).get(_TYPED)
        for part in _fingerprints(message):
            if position < len(copies) and _is_copy(copies[position][1], part, typed):
                position += 1
            else:
                departs |= part.by_user
        if departs:
            break
        if position > matched:
            shared, matched = count, position
    if not matched:
        return list(resent)

    # A client may join a stored tool result and the next prompt in one message.
    i, last = copies[matched - 1]
    rest = _CODEC.edit(resent[i], dict.fromkeys(range(last.position + 1)))
    return [*stored[:shared], *([rest] if any(_fingerprints(rest)) else []), *resent[i + 1 :]]


def _is_copy(resent: _Fingerprint, stored: _Fingerprint, typed: str | None) -> bool:
    was_changed = typed is not None and stored.by_user and resent.by_user
    return resent.key == stored.key or (was_changed and digest(resent.key[1] or "") == typed)


def _fingerprints(message: ModelMessage) -> Iterator[_Fingerprint]:
    for i, part in enumerate(_CODEC.describe(message)):
        if part.kind in ("call", "result"):
            yield _Fingerprint((part.kind, part.call_id), i, by_user=False)
        elif part.kind in ("user", "note"):
            yield _Fingerprint(("user", part.text), i, by_user=part.kind == "user")
        elif part.kind == "assistant" and part.text:
            yield _Fingerprint((part.kind, part.text), i, by_user=False)
