"""JSON that comes back exactly as it went in, lone surrogates included."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from turnkeep._chunks import CHUNK, chunks
from turnkeep._errors import DataError, ValidationError

MAX_DEPTH = 100
MAX_BYTES = 256 * 2**20
# Python refuses to print or parse an integer of more than 4,300 digits.
_MAX_INT_BITS = 14_000

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_sorted_dumps = json.JSONEncoder(sort_keys=True).encode


def check(value: Any, path: str) -> None:
    """Raise `ValidationError`, with the field's path, unless `value` would come back equal."""
    if found := _find_problem(value, 0):
        steps, problem = found
        where = "".join(f"[{step!r:.60}]" for step in steps[::-1][:20])
        raise ValidationError(f"{path}{where} {problem}")


def _find_problem(value: Any, depth: int) -> tuple[list[str | int], str] | None:
    """Return the path to the first bad value, innermost step first, and what is wrong with it."""
    if value is None or isinstance(value, str):
        return None
    if isinstance(value, int):
        return ([], "is too large an integer") if value.bit_length() > _MAX_INT_BITS else None
    if isinstance(value, float):
        return None if math.isfinite(value) else ([], f"is {value}, which JSON cannot hold")
    if not isinstance(value, dict | list):
        return [], f"is of type {type(value).__name__}, which JSON cannot hold"
    if depth >= MAX_DEPTH:
        return [], f"is nested more than {MAX_DEPTH} levels deep, or contains itself"
    is_dict = isinstance(value, dict)
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        if is_dict and not isinstance(step, str):
            return [], f"has a key of type {type(step).__name__}; JSON keys are strings"
        if type(child) is not str and (found := _find_problem(child, depth + 1)):
            found[0].append(step)
            return found
    return None


def text(value: Any) -> str:
    """Return the compact JSON of a checked value."""
    return _dumps(value)


def encode(value: Any) -> bytes:
    """Return a checked value as UTF-8 JSON, with lone surrogates encoded like other characters."""
    return _dumps(value).encode("utf-8", "surrogatepass")


def encode_row(values: Sequence[Any]) -> bytes:
    """Like `encode` for a list, but other threads can run while it encodes a long string in it."""

    def piecewise(value: Any) -> bytes:
        if isinstance(value, str) and len(value) > CHUNK:
            return b'"%b"' % b"".join(encode(chunk)[1:-1] for chunk in chunks(value))
        return encode(value)

    if all(not isinstance(value, str) or len(value) <= CHUNK for value in values):
        return encode(values)
    return b"[%b]" % b",".join(map(piecewise, values))


def decode(data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8", "surrogatepass"))
    except ValueError:
        raise DataError("A stored value is damaged: it is not valid JSON.") from None


def same(first: Any, second: Any) -> bool:
    """Whether two checked values are the same JSON, in which 1, 1.0 and true all differ."""
    return first == second and _sorted_dumps(first) == _sorted_dumps(second)


def strings(value: Any) -> Iterator[str]:
    """Yield the strings in a checked value, leaving out its keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


def check_size(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise ValidationError(f"{path} is {size:,} bytes; the limit is {MAX_BYTES:,}")


def encode_checked(value: Any, path: str) -> bytes:
    """Check `value` and its size, and encode it."""
    check(value, path)
    data = encode(value)
    check_size(len(data), path)
    return data
