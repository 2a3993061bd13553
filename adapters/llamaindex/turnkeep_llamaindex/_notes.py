"""Recognises the text that was added to a prompt, so that it is not stored if it comes back.

`memory.get()` returns a prompt, and programs pass that to `set` or to `chat_history=`. What a user
types is stored whole, even if it looks like a note.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

from llama_index.core.base.llms.types import ChatMessage, ContentBlock, TextBlock

from turnkeep.context import NOTE_CLOSE, NOTE_OPEN

_NOTE = re.compile(f"{NOTE_OPEN}.*?{NOTE_CLOSE}", re.DOTALL)
# A note, or the template that `Memory` fills from its blocks, at the start of a text.
_ADDED = re.compile(rf"({_NOTE.pattern}|<memory>\n.*?\n</memory>)(\n|\Z)", re.DOTALL)
# What that template leaves when the only block in it was a note.
_EMPTY_TEMPLATE = re.compile(r"<memory>\s*<([^<>]+)>\s*</\1>\s*</memory>")


def as_note(text: str) -> str:
    return text if text.startswith(NOTE_OPEN) else f"{NOTE_OPEN}{text}{NOTE_CLOSE}"


def without_notes(
    messages: Iterable[ChatMessage], said: Callable[[], Collection[str]] | None = None
) -> Iterator[ChatMessage]:
    """Yield the messages as they were before notes were added. None of them is changed.

    A note is a block of its own. If the messages may be a prompt that was flattened to text,
    `said` returns the user's stored messages, which tell typed markers from ours.
    """
    for message in messages:
        blocks = message.blocks
        if message.role == "user":
            blocks = _own_blocks(blocks, said)
        elif message.role != "tool" and NOTE_OPEN in (message.content or ""):
            blocks = [rest for block in blocks if (rest := _without_note(block))]
        if blocks is message.blocks:
            yield message
        elif blocks:
            yield message.model_copy(update={"blocks": blocks})


def _own_blocks(
    blocks: list[ContentBlock], said: Callable[[], Collection[str]] | None
) -> list[ContentBlock]:
    if not (blocks and isinstance(first := blocks[0], TextBlock)):
        return blocks
    added, rest = _ADDED.match(first.text), blocks[1:]
    if added and added[0] == first.text and any(isinstance(b, TextBlock) for b in rest):
        return _own_blocks(rest, said)
    if said is None or "turnkeep_note" not in first.text.lower():
        return blocks
    # A prompt has the markers that a user typed escaped.
    typed = {text.replace("&lt;", "<"): text for text in said()}
    if (original := typed.get(first.text.replace("&lt;", "<"))) is not None:
        return [TextBlock(text=original), *rest]
    if not (added and NOTE_OPEN in added[0]):
        return blocks
    words = first.text[added.end() :]
    return _own_blocks([TextBlock(text=words), *rest], said) if words else rest


def _without_note(block: ContentBlock) -> ContentBlock | None:
    if not isinstance(block, TextBlock):
        return block
    left = _NOTE.sub("", block.text)
    is_empty = not left.strip() or _EMPTY_TEMPLATE.fullmatch(left.strip())
    return None if is_empty else TextBlock(text=left)
