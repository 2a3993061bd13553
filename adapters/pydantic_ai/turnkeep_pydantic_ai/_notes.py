"""Keeps notes out of a compaction, whose summary is stored.

The framework compacts after the prompt hook. It passes over a part that a hook added, but reads one
that a hook changed. So a note is a part of its own until then, and joins the user's words last.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel


class _Note(UserPromptPart):
    """A note that has yet to be joined with the user's words."""


class JoiningNotes(WrapperModel):
    """Sends each note as part of a user's prompt. `prompt` returns what the hook last made."""

    def __init__(self, model: Model, prompt: Callable[[], list[ModelMessage]]) -> None:
        super().__init__(model)
        self._prompt = prompt

    def prepare_messages(self, messages: list[ModelMessage], *args: Any, **options: Any) -> Any:
        messages, kept = list(messages), _notes(messages)
        asked = [i for i, m in enumerate(messages) if _position(m) < len(m.parts)]
        # The newest note leaves out what earlier ones hold, so it needs those that were compacted.
        for text in reversed(_notes(self._prompt())):
            if asked and text not in kept:
                messages[asked[0]] = with_note(messages[asked[0]], text)
        return super().prepare_messages(list(map(joined, messages)), *args, **options)


def with_note(request: ModelMessage, text: str) -> ModelMessage:
    """Return a copy of a request with a note before the user's prompt."""
    parts: list[Any] = list(request.parts)
    parts.insert(_position(request), _Note(text))
    return _with_parts(request, parts)


def joined(message: ModelMessage) -> ModelMessage:
    """Return a message with its note in the user's prompt: two parts would be sent as two turns."""
    if not _notes([message]):
        return message
    parts: list[Any] = []
    for part in message.parts:
        if parts and isinstance(parts[-1], _Note) and isinstance(part, UserPromptPart):
            note, words = parts.pop().content, part.content
            content = f"{note}\n\n{words}" if isinstance(words, str) else [note, *words]
            part = replace(part, content=content)
        parts.append(part)
    return _with_parts(message, parts)


def _with_parts(message: ModelMessage, parts: list[Any]) -> ModelMessage:
    edited = copy(message)
    edited.parts = parts
    return edited


def _position(message: ModelMessage) -> int:
    prompts = (i for i, part in enumerate(message.parts) if isinstance(part, UserPromptPart))
    return next(prompts, len(message.parts))


def _notes(messages: Iterable[ModelMessage]) -> list[str]:
    return [str(part.content) for m in messages for part in m.parts if isinstance(part, _Note)]
