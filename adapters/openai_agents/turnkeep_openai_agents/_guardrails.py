"""Keeps the user's messages out of memory until a run's guardrails have let them through.

The SDK stores a run's input before its guardrails have ruled, so its turns are retracted until a
reply restores them. Those of a run that ends without one are blocked. Their words may come back as
new turns, so the record `unanswered` has a digest of each, and whether a guardrail refused it. This
is a stored format.
"""

from collections.abc import Mapping
from hashlib import sha256

from turnkeep import Draft
from turnkeep.kit import Listing, block_turns, unblock_turns

_RECORD = "unanswered"
# How the result of a handoff begins.
_HANDOFF = '{"assistant": '


def is_handoff(role: str, text: str) -> bool:
    """The agent that is handed a conversation may have guardrails of its own."""
    return role == "tool" and text.startswith(_HANDOFF)


class Unanswered:
    """A thread's messages that no run has answered. Messages are given as texts by their refs."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._is_refused: dict[str, bool] = draft.get(_RECORD) or {}

    def __contains__(self, text: str) -> bool:
        return bool(self._is_refused) and _digest(text) in self._is_refused

    def block(self, messages: Mapping[str, str], *, is_refused: bool = False) -> None:
        block_turns(self._draft, messages)
        added = dict.fromkeys(map(_digest, messages.values()), is_refused)
        self._save(self._is_refused | added if is_refused else added | self._is_refused)

    def release(self, messages: Mapping[str, str]) -> None:
        self._draft.restore([*messages])
        if known := {_digest(text) for text in messages.values() if text in self}:
            unblock_turns(self._draft, messages)
            self._save({key: value for key, value in self._is_refused.items() if key not in known})

    def retried(self) -> dict[str, str]:
        """Return the messages that a run with no input answers, unless they have been refused."""
        listing = Listing(self._draft)
        turns = [listing.turns[ref] for ref in listing.refs]
        asked = [turn for turn in turns if turn.role == "user"]
        if not asked or not (
            turns[-1] is asked[-1] or is_handoff(turns[-1].role, turns[-1].content)
        ):
            return {}
        # The messages of one run's input have one date.
        last = {t.ref: t.content for t in asked if t.occurred_at == asked[-1].occurred_at}
        return {ref: text for ref, text in last.items() if not self._is_refused.get(_digest(text))}

    def _save(self, is_refused: dict[str, bool]) -> None:
        if is_refused != self._is_refused:
            self._draft.put(_RECORD, is_refused)
            self._is_refused = is_refused


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
