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
    scanner, open_lists = _Scanner(file), 0
    while character := scanner.peek():
        with at_line(line := scanner.line):
            if character == "[" or (character == "]" and open_lists):
                open_lists += 1 if character == "[" else -1
                scanner.skip(1)
                continue
            if character != "{":
                raise ValidationError(
                    "expected a JSON object. The file must be JSON or JSON Lines."
                )
            value = scanner.take_object()
        yield line, value
    if open_lists:
        raise ValidationError(
            f"Line {scanner.line}: the file ends inside a list, so it was cut short"
        )


class _Scanner:
    """Decodes a file in chunks, parses one object at a time and counts lines."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        decoder = codecs.getincrementaldecoder(self._encoding)("surrogatepass")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._parse = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).raw_decode
        self._buffer, self._position = "", 0
        self._decode_error: str | None = None
        self.line = 1

    def _fill(self) -> bool:
        """Read more, at least doubling the unread text. Return False at the end of the file."""
        if self._decode_error:
            raise ValidationError(self._decode_error)
        unread = self._buffer[self._position :]
        data = self._file.read(max(_CHUNK, len(unread)))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            # Reported once the good text before it has been read, and so with its line.
            more = error.object[: error.start].decode(error.encoding, "ignore")
            self._decode_error = f"the text is not valid {error.encoding}. Save the file as UTF-8."
        self._buffer, self._position = unread + more, 0
        return bool(data or more or self._decode_error)

    def skip(self, count: int) -> None:
        self.line += self._buffer.count("\n", self._position, self._position + count)
        self._position += count

    def peek(self) -> str:
        """Return the first character of the next value, or "" at the end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._buffer, self._position)
            self.skip(len(gap[0]) if gap else 0)
            with at_line(self.line):
                if self._position < len(self._buffer) or not self._fill():
                    return self._buffer[self._position : self._position + 1]

    def take_object(self) -> dict[str, Any]:
        while True:
            try:
                value, end = self._parse(self._buffer, self._position)
            except json.JSONDecodeError as error:
                where = self.line + self._buffer.count("\n", self._position, error.pos)
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if len(self._buffer) - self._position > _MAX_CHARACTERS:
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
                self.skip(end - self._position)
                return dict(value)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValidationError("an object has the same field twice")
    return value
