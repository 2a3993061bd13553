"""Streams the objects of a JSON file, a JSON Lines file, or the zip of a chat service's export."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import ijson

from turnkeep import _json
from turnkeep._errors import ValidationError
from turnkeep_backends.transfer.lines import MAX_LINE_BYTES

# ChatGPT splits a large export into conversations-000.json and so on.
_CONVERSATIONS = re.compile(r"(.*/)?conversations(-\d+)?\.jsonl?", re.IGNORECASE)
# Files that were joined, or cut out of a list, have these around their lines.
_AROUND_A_LINE = " \t\n,\ufeff\x1a\x1e"
_START = 2**20
# JSON Lines if the first line ends an object, and no line follows that goes on with it.
_STARTS_LINES = re.compile(r'.*\}[ \t,]*\n\s*+(?![]}"])')
_NOT_TEXT = "the text is not valid {}. Save the file as UTF-8."
_NOT_AN_OBJECT = "expected a JSON object. The file must be JSON or JSON Lines."

# The faster parser in C mangles lone surrogates and refuses integers past 64 bits.
_ijson = ijson.get_backend("python")

Found = tuple[str, dict[str, Any]]
"""Where an object is, such as "Line 3", and the object."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the place in any `ValidationError` that is raised within."""
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"{place}: {error}") from None


def read_objects(file: IO[bytes]) -> Iterator[Found]:
    """Yield each object at the top level of a seekable file, or in a list there."""
    file.seek(0)
    if file.read(4) != b"PK\x03\x04":
        yield from _read_json(file)
        return
    try:
        with zipfile.ZipFile(file) as archive:
            if not (names := sorted(filter(_CONVERSATIONS.fullmatch, archive.namelist()))):
                raise ValidationError("The zip has no conversations.json")
            for name in names:
                with archive.open(name) as member, at(name):
                    for place, value in _read_json(member):
                        yield f"{name}: {place}", value
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValidationError(f"The zip cannot be read: {error}") from None


def _read_json(file: IO[bytes]) -> Iterator[Found]:
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text, line = io.TextIOWrapper(file, encoding, "surrogatepass"), 0
    try:
        start = text.read(_START).lstrip(_AROUND_A_LINE)
        text.seek(0)
        if start.startswith("["):
            yield from _read_document(text, "item")
        elif start.startswith("{") and not _STARTS_LINES.match(start):
            yield from _read_document(text, "")
        else:
            while content := text.readline(MAX_LINE_BYTES):
                with at(place := f"Line {(line := line + 1)}"):
                    value = _parse_line(content.strip(_AROUND_A_LINE))
                if value is not None:
                    yield place, value
    except UnicodeDecodeError as error:
        line += 1 + error.object[: error.start].count(b"\n")
        raise ValidationError(f"Line {line}: {_NOT_TEXT.format(error.encoding)}") from None
    finally:
        if not file.closed:
            text.detach()


def _parse_line(line: str) -> dict[str, Any] | None:
    if not line:
        return None
    if not line.startswith("{"):
        raise ValidationError(_NOT_AN_OBJECT)
    try:
        return dict(json.loads(line, object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValidationError(f"this is not valid JSON ({cause} at column {error.colno})") from None
    except ValidationError:
        raise
    except (RecursionError, ValueError):
        raise ValidationError("it is nested too deeply, or has too long a number") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValidationError("an object has the same field twice")
    return value


def _read_document(text: IO[str], prefix: str) -> Iterator[Found]:
    source, number = _Utf8(text), 0
    events = _bounded(_ijson.basic_parse(source, multiple_values=True, use_float=True))
    try:
        for number, value in enumerate(_ijson.items(_ijson.parse(events), prefix), 1):
            if not isinstance(value, dict):
                raise ValidationError(f"Item {number}: {_NOT_AN_OBJECT}")
            source.unused = 0
            yield f"Item {number}", value
    except UnicodeDecodeError as error:
        raise ValidationError(_NOT_TEXT.format(error.encoding)) from None
    except (ijson.JSONError, json.JSONDecodeError, UnicodeEncodeError):
        # The parser's message would quote the file.
        after = f" after item {number}" if number else ""
        raise ValidationError(f"The file is not valid JSON{after}, or was cut short") from None


def _bounded(events: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Refuse what the parser would let through: a repeated field, and nesting without end."""
    keys: list[set[str]] = []
    for event, value in events:
        if event == "map_key":
            if value in keys[-1]:
                raise ValidationError("An object has the same field twice")
            keys[-1].add(value)
        elif event.startswith("start_"):
            keys.append(set())
            if len(keys) > 2 * _json.MAX_DEPTH:
                raise ValidationError("The file is nested too deeply")
        elif event.startswith("end_"):
            keys.pop()
        yield event, value


class _Utf8:
    """A text file as the bytes that ijson reads, with a limit on what one object may take."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self.unused = 0

    def read(self, size: int) -> bytes:
        if self.unused > MAX_LINE_BYTES:
            raise ValidationError(f"An object is longer than {MAX_LINE_BYTES:,} bytes")
        # The parser scans an unfinished string again after each read, so reads must grow.
        data = self._text.read(size and max(size, self.unused // 8)).encode()
        self.unused += len(data)
        return data
