"""What is kept of a request, so that later ones can begin with exactly the same bytes."""

from collections.abc import Sequence
from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, Field, NonNegativeInt

from turnkeep.context.codec import Codec
from turnkeep.context.steps import Step, history_digests
from turnkeep.threads.thread import Thread

_KEY_PREFIX = "receipt/"


class Receipt(BaseModel, frozen=True):
    """References and a hash. It holds no words, so nothing in it outlives a forgotten fact."""

    prefix: str = ""
    """The hash of the prompt that the reply was made under."""
    note: tuple[Annotated[str, Field(pattern=r"^[!-~]{1,200}$")], ...] = ()
    """The references of the lines in the note of the reply's turn."""
    tokens: NonNegativeInt = 0
    """What that note cost, so that a cut can be placed without looking up every old note."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def carried(steps: Sequence[Step], codec: Codec[Any]) -> dict[Step, Receipt]:
    """Return the receipts that replies carry in their own metadata."""
    replies = (step for step in steps if step.side == "assistant")
    found = ((s, codec.receipt(piece.source.message)) for s in replies for piece in s.pieces)
    return {step: _parse(data) for step, data in found if data is not None}


class StoredReceipts:
    """Receipts in a session's working memory, for replies that do not carry their own.

    Each is stored before its reply exists, under the digest of the history that came before it.
    """

    def __init__(self, thread: Thread, steps: Sequence[Step]) -> None:
        self._thread = thread
        *keys, self._next_key = (_KEY_PREFIX + digest for digest in history_digests(steps))
        with thread.read(cached=True) as view:
            self._records = dict(view.records(_KEY_PREFIX))
        self.found = {
            step: _parse(self._records[key])
            for step, key in zip(steps, keys, strict=True)
            if step.side == "assistant" and key in self._records
        }

    def add(self, receipt: Receipt) -> None:
        """Store the receipt of the request that follows the steps."""
        earlier = self._records.get(self._next_key)
        if earlier is not None and _parse(earlier).prefix != receipt.prefix:
            # The same history was sent in two forms, and a reply does not say which it answered.
            receipt = receipt.model_copy(update={"prefix": ""})
        if (record := receipt.to_json()) != earlier:
            with self._thread.write(cached=True) as draft:
                draft.put(self._next_key, record)


def _parse(data: object) -> Receipt:
    try:
        return Receipt.model_validate(data)
    except pydantic.ValidationError:
        # A web client can send back any metadata. An empty receipt vouches for nothing.
        return Receipt()
