"""How a framework's messages are shown to a budget."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, Literal, TypeVar

from turnkeep._errors import ValidationError

M = TypeVar("M")

Kind = Literal["system", "user", "note", "assistant", "reasoning", "call", "result"]


@dataclass(slots=True)
class Part:
    """One block of a message.

    `"user"` is what the user sent, and `"note"` anything else on the user's side, such as a
    retry prompt. A `"call"` has its arguments as text, and a `"result"` answers one. A tool that
    the provider runs and answers within one message is `"reasoning"`, which is never shortened.
    """

    kind: Kind
    text: str = field(default="", repr=False)
    _: KW_ONLY
    call_id: str | None = None
    name: str = ""
    """The tool's or the speaker's."""
    tokens: int = 0
    """What the block costs beyond its text: see `media_tokens`."""
    files: tuple[str | bytes, ...] = field(default=(), repr=False)
    """The data or the address of each attachment, so that swapping one is seen as an edit."""
    error: bool = False
    pinned: bool = False
    continues: bool = False
    """Whether it is one reply with the assistant's message before it, though sent apart."""
    is_nested: bool = False
    """Whether it belongs with the assistant's message before it even after that one's results."""
    is_reference: bool = False
    """Whether it stands for something that the provider holds, which may be a call."""
    bound: bool = False
    """Whether it is reasoning that is accepted only after the exact prompt that it came from."""


class Codec(ABC, Generic[M]):
    """Reads and writes one framework's messages. No method changes its arguments."""

    @abstractmethod
    def describe(self, message: M) -> Sequence[Part]:
        """Return a part for everything in the message that the model is sent, in order."""

    @abstractmethod
    def edit(self, message: M, texts: Mapping[int, str | None]) -> M:
        """Return a copy in which the parts at these positions have new text, or are left out.

        Only `"user"`, `"note"`, `"assistant"` and `"result"` parts get new text. A part is left
        out only if it is `bound`, or if its message mixes system, user and result parts or has
        several results.
        """

    @abstractmethod
    def note(self, text: str) -> M:
        """Return a message on the user's side that holds `text`."""

    @abstractmethod
    def result(self, message: M, call: Part, text: str) -> M:
        """Return a message that answers `call`, a part of `message`, with the error `text`."""

    def reply(self, text: str) -> M | None:
        """Return an assistant's message that holds `text`. With None, roles may not alternate."""
        return None

    def prepend(self, message: M, text: str) -> M:
        """Return a copy of a message on the user's side, with `text` before the user's words."""
        parts = enumerate(self.describe(message))
        position, part = next((i, part) for i, part in parts if part.kind in ("user", "note"))
        return self.edit(message, {position: f"{text}\n\n{part.text}"})

    def receipt(self, message: M) -> object:
        """Return the `Prompt.receipt` that a reply carries in its metadata, or None."""
        return None

    def finish(self, messages: list[M]) -> list[M]:
        """Return the prompt as the provider wants it, without adding to its parts."""
        return messages


def check_codec(codec: Codec[M]) -> Codec[M]:
    if not isinstance(codec, Codec):
        raise ValidationError("codec must be an instance of a Codec, such as MessageCodec()")
    return codec
