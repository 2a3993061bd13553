"""Stored records as plain data, for a person to read. No class is imported or built.

The result is JSON. What cannot be shown is described in square brackets.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from turnkeep import DataError, View

CLASS = "[class]"
"""The key under which an object's class is named."""

_HANDLE = re.compile(r"[\w-]{8}\.[\w-]{8}", re.ASCII)
_OBJECT_KEYS = {"$", "v", "class", "optional"}
_MAX_DEPTH = 100
_LATEST_MESSAGES = 6
_MESSAGE_LENGTH = 200


class PlainReader:
    """Reads one thread's values. Without `messages`, a list of them is only counted."""

    def __init__(self, view: View, *, messages: bool = True) -> None:
        self.view = view
        self._messages = messages

    def record(self, value: Any) -> Any:
        """Return what `View.get` gave, which is JSON or bytes."""
        if isinstance(value, bytes):
            with suppress(ValueError):
                text = value.decode("utf-8", "surrogatepass")
                # The tool cache puts a letter before its JSON.
                value = _parsed(text.removeprefix("j"), text)
        return self.value(value)

    def value(self, value: Any, depth: int = 0) -> Any:
        """Resolve the JSON inside strings, the lists of turns, and a `ValueCodec`'s objects."""
        if isinstance(value, bytes):
            return f"[{len(value):,} bytes]"
        if isinstance(value, str):
            if _HANDLE.fullmatch(value):
                with suppress(DataError):
                    return self.turns(self.view.load_list(value))
            value = _parsed(value, value) if value.startswith(('{"', "[{", '["')) else value
        if not isinstance(value, list | dict):
            return value
        if depth == _MAX_DEPTH:
            return "[nested too deeply to show]"
        if isinstance(value, list):
            return [self.value(each, depth + 1) for each in value]
        fields = {key: self.value(each, depth + 1) for key, each in value.items()}
        match fields:
            case {"$": str(kind), "v": parts} if fields.keys() <= _OBJECT_KEYS:
                name = fields.get("class")
                return as_plain(
                    kind, str(name[-1]) if isinstance(name, list) and name else "", parts
                )
        return fields

    def turns(self, refs: Sequence[str]) -> Any:
        """Return the role and the start of the text of the latest turns, and count the others."""
        if not self._messages:
            return len(refs)
        earlier = len(refs) - _LATEST_MESSAGES
        latest = [*map(self._turn, refs[-_LATEST_MESSAGES:])]
        return [f"[{earlier:,} earlier]", *latest] if earlier > 0 else latest

    def _turn(self, ref: str) -> str:
        try:
            [turn] = self.view.turns([ref])
        except DataError:
            return "[not a stored turn]"
        text = turn.content[:_MESSAGE_LENGTH] + "…" * (len(turn.content) > _MESSAGE_LENGTH)
        return f"{turn.role}: {text or '[no text]'}"


def as_plain(kind: str, class_name: str | None, parts: Any) -> Any:
    """Return a value of one of the kinds in `kit.value_kinds`, given its plain parts."""
    match kind, parts:
        case "secret" | "array" | "bytes", _:
            return f"[{kind}]"
        case "datetime" | "deque", [first, *_]:
            return first
        case "pairs", [*pairs] if all(isinstance(p, list) and len(p) == 2 for p in pairs):
            return {str(key): value for key, value in pairs}
        case _, dict() if class_name:
            return {CLASS: class_name.partition("::")[0].rpartition(":")[2], **parts}
    return parts


def without_blanks(value: Any) -> Any:
    """Leave out the fields that are null or empty."""
    if isinstance(value, dict):
        fields = ((key, without_blanks(each)) for key, each in value.items())
        return {key: each for key, each in fields if each not in (None, "", [], {})}
    return [*map(without_blanks, value)] if isinstance(value, list) else value


def _parsed(text: str, otherwise: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return otherwise
