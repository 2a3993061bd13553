"""Marks the text that Turnkeep adds to a prompt, so that it is not stored if it comes back.

`memory.get()` returns a prompt, and programs pass that to `set` or to `chat_history=`.
"""

import re
from collections.abc import Iterable

from llama_index.core.base.llms.types import ChatMessage, ContentBlock, TextBlock

OPEN, CLOSE = "<turnkeep_note>\n", "\n</turnkeep_note>"

# What `Memory`'s default template leaves when the only block in it was a note.
_EMPTY_TEMPLATE = re.compile(r"<memory>\s*<([^<>]+)>\s*</\1>\s*</memory>")
# That template with any blocks in it, as a block of its own or as a part of `content`.
_TEMPLATE = re.compile(r"<memory>\n.*?\n</memory>(\n|\Z)", re.DOTALL)


def as_note(text: str) -> str:
    return f"{OPEN}{text}{CLOSE}"


def is_note(message: ChatMessage) -> bool:
    text = message.content or ""
    return text.startswith(OPEN) and text.endswith(CLOSE)


def without_notes(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Return the messages as they were before notes were added. None of them is changed."""
    kept = []
    for message in messages:
        if message.role not in ("user", "system") or OPEN not in (message.content or ""):
            kept.append(message)
        elif blocks := [rest for block in message.blocks if (rest := _strip(block))]:
            kept.append(message.model_copy(update={"blocks": blocks}))
    return kept


def without_memory_blocks(message: ChatMessage) -> ChatMessage:
    """Return a message of a prompt without what `Memory` put in front of the user's words."""
    first, rest = next(iter(message.blocks), None), message.blocks[1:]
    if message.role != "user" or not isinstance(first, TextBlock):
        return message
    found = _TEMPLATE.match(first.text)
    if not found or not (OPEN in found[0] or (rest and found[0] == first.text)):
        return message
    words = first.text[found.end() :]
    blocks = [TextBlock(text=words), *rest] if words else rest
    return message.model_copy(update={"blocks": blocks}) if blocks else message


def _strip(block: ContentBlock) -> ContentBlock | None:
    if not isinstance(block, TextBlock):
        return block
    before, _, rest = block.text.partition(OPEN)
    _, closed, after = rest.rpartition(CLOSE)
    if not closed:
        return block
    left = (before + after).strip()
    return TextBlock(text=before + after) if left and not _EMPTY_TEMPLATE.fullmatch(left) else None
