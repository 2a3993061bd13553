"""Finds the stored messages in a history that was built again, as a web client's is for each run.

Such a copy has new timestamps and lacks what the client was not shown, so none of it is equal to
what is stored. Saved as it is, each run would store and extract the whole chat again.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic_ai.messages import ModelMessage

from turnkeep_pydantic_ai._prompt import MessageCodec

_CODEC = MessageCodec()


class _Said(NamedTuple):
    gist: tuple[str, str | None]
    part: int
    by_user: bool


def with_stored_start(
    resent: Sequence[ModelMessage], stored: Sequence[ModelMessage]
) -> list[ModelMessage]:
    """Return `resent`, with the stored messages in place of those at its start that repeat them."""
    copies = [(i, said) for i, message in enumerate(resent) for said in _said(message)]
    shared = matched = 0
    for count, message in enumerate(stored, 1):
        position, departs = matched, False
        for said in _said(message):
            if position < len(copies) and copies[position][1].gist == said.gist:
                position += 1
            else:
                departs |= said.by_user
        if departs:
            break
        if position > matched:
            shared, matched = count, position
    if not matched:
        return list(resent)

    # A client may join a stored tool result and the next prompt in one message.
    i, last = copies[matched - 1]
    rest = _CODEC.edit(resent[i], dict.fromkeys(range(last.part + 1)))
    return [*stored[:shared], *([rest] if any(_said(rest)) else []), *resent[i + 1 :]]


def _said(message: ModelMessage) -> Iterator[_Said]:
    for i, part in enumerate(_CODEC.describe(message)):
        if part.kind in ("call", "result"):
            yield _Said((part.kind, part.call_id), i, by_user=False)
        elif part.kind in ("user", "note"):
            yield _Said(("user", part.text), i, by_user=part.kind == "user")
        elif part.kind == "assistant" and part.text:
            yield _Said((part.kind, part.text), i, by_user=False)
