"""Entries as JSON Lines, in a file or on the wire."""

import json
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from turnkeep import _json
from turnkeep._errors import ValidationError
from turnkeep_backends import wire

MEDIA_TYPE = "application/jsonl"
# A record is written as base64, beside a few fields.
MAX_LINE_BYTES = 2 * _json.MAX_BYTES

_CHUNK_BYTES = 2**16


def to_lines(values: Iterable[Any]) -> Generator[bytes, None, None]:
    """Yield a line for each value, joined into chunks that are worth a write."""
    chunk = bytearray()
    for value in values:
        chunk += wire.encode(value) + b"\n"
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


def from_lines(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Yield the value of each line, wherever the chunks were cut."""
    line = bytearray()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield _parse(line + end)
            line.clear()
        line += rest
        if len(line) > MAX_LINE_BYTES:
            raise ValidationError(f"A line is longer than {MAX_LINE_BYTES:,} bytes")
    if line:
        yield _parse(line)


def _parse(line: bytearray) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise ValidationError("A line is not valid JSON") from None
