"""Cuts a message's text out of its JSON, and puts it back, so that no text is stored twice.

The text becomes a turn's content, which people and search read, and the rest its payload.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from turnkeep import _json

Path = Sequence[str | int]


class TextSpans:
    """Builds a turn's content, a line for each piece of text, and notes where each piece lies."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._next_line = 0
        self.spans: list[list[Any]] = []
        """`[path, start, stop, is_json]` for each cut, to store for `paste_text`."""

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def add(self, text: str, *, before: str = "", after: str = "") -> list[int]:
        """Add a line, and return the `[start, stop]` of `text` within the content.

        `before` and `after` are only for readers, such as a tool's name around its arguments.
        """
        start = self._next_line + len(before)
        self._lines.append(before + text + after)
        self._next_line += len(self._lines[-1]) + 1
        return [start, start + len(text)]

    def cut(self, data: Any, path: Path, *, before: str = "", after: str = "") -> None:
        """Move the value at `path` in `data` to a line, as JSON unless it is text, and leave None.

        A value that is None or empty text stays where it is, and a missing key stays missing.
        """
        parent = _parent(data, path)
        value = parent.get(path[-1]) if isinstance(parent, dict) else parent[path[-1]]
        if value is not None and value != "":
            is_json = not isinstance(value, str)
            span = self.add(_json.text(value) if is_json else value, before=before, after=after)
            self.spans.append([list(path), *span, is_json])
            parent[path[-1]] = None
        elif before or after:
            self.add("", before=before, after=after)


def paste_text(data: Any, text: str, spans: Iterable[Sequence[Any]]) -> Any:
    """Undo `TextSpans.cut`: put the spans of `text` back into `data`, and return `data`."""
    for path, start, stop, is_json in spans:
        piece = text[start:stop]
        _parent(data, path)[path[-1]] = json.loads(piece) if is_json else piece
    return data


def _parent(data: Any, path: Path) -> Any:
    for step in path[:-1]:
        data = data[step]
    return data
