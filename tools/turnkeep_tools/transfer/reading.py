"""Streams the objects of a JSON or JSON Lines file, as people really save them."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from turnkeep import _json
from turnkeep._errors import ValidationError

_CHUNK = 2**16
# A record is written as base64, beside a few fields.
_MAX_CHARACTERS = 2 * _json.MAX_BYTES
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a\x1e]*")


@contextmanager
def at_line(number: int) -> Iterator[None]:
    """Name the line in any `ValidationError` that is raised within."""
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"Line {number}: {error}") from None


def read_objects(file: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object, at the top level or in a list there, with the line that it starts on."""
    file.seek(0)
    text, open_lists = _Text(file), 0
    while character := text.peek():
        with at_line(line := text.line):
            if character == "[" or (character == "]" and open_lists):
                open_lists += 1 if character == "[" else -1
                text.skip(1)
                continue
            if character != "{":
                raise ValidationError(
                    "expected a JSON object. The file must be JSON or JSON Lines."
                )
            value = text.take_object()
        yield line, value
    if open_lists:
        raise ValidationError(f"Line {text.line}: the file ends inside a list, so it was cut short")


class _Text:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        decoder = codecs.getincrementaldecoder(self._encoding)("surrogatepass")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._parse = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode
        self._buffer, self._at = "", 0
        self._fault: str | None = None
        self.line = 1

    def _fill(self) -> bool:
        """Read on, by as much again as is waiting. Return False at the end of the file."""
        if self._fault:
            raise ValidationError(self._fault)
        waiting = self._buffer[self._at :]
        data = self._file.read(max(_CHUNK, len(waiting)))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            # Reported once the good text before it has been read, and so with its line.
            more = error.object[: error.start].decode(error.encoding, "ignore")
            self._fault = f"the text is not valid {error.encoding}. Save the file as UTF-8."
        self._buffer, self._at = waiting + more, 0
        return bool(data or more or self._fault)

    def skip(self, count: int) -> None:
        self.line += self._buffer.count("\n", self._at, self._at + count)
        self._at += count

    def peek(self) -> str:
        """Return the first character of the next value, or "" at the end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._buffer, self._at)
            self.skip(len(gap[0]) if gap else 0)
            with at_line(self.line):
                if self._at < len(self._buffer) or not self._fill():
                    return self._buffer[self._at : self._at + 1]

    def take_object(self) -> dict[str, Any]:
        while True:
            try:
                value, end = self._parse(self._buffer, self._at)
            except json.JSONDecodeError as error:
                where = self.line + self._buffer.count("\n", self._at, error.pos)
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if len(self._buffer) - self._at > _MAX_CHARACTERS:
                    raise ValidationError(f"it has over {_MAX_CHARACTERS:,} characters") from None
                if not (cut and self._fill()):
                    seen = "" if where == self.line else f", noticed on line {where}"
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise ValidationError(f"this is not valid JSON ({cause}{seen})") from None
            except ValidationError:
                raise
            except (RecursionError, ValueError):
                raise ValidationError("it is nested too deeply, or has too long a number") from None
            else:
                self.skip(end - self._at)
                return dict(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValidationError("an object has the same field twice")
    return value
