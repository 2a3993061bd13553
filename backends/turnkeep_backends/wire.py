"""What Turnkeep's own client and server agree on, beyond the MemorySync API.

On the routes under `PREFIX`, a value type is a JSON object of its fields, with times as ISO 8601.
A reader ignores fields that it does not know, so either side can be the newer one.
"""

import base64
import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from turnkeep._backend import Commit, NewItem
from turnkeep._brief import Line, Quote
from turnkeep._errors import DataError
from turnkeep._types import Fact, Hit, Item, Relation, ThreadTurn, Turn, Vectors

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

V = TypeVar("V", bound="DataclassInstance")

PREFIX = "/turnkeep/v1"
VERSION_HEADER = "x-turnkeep-version"
"""On every response of a server that has the routes under `PREFIX`."""
ROWS_HEADER = "x-turnkeep-rows"
"""On every response of a server that also has the routes for history, state, threads and claims.

The first release's server lacks them.
"""
QUOTA_HEADER = "x-turnkeep-quota"
"""`exhausted` where a reply is empty or skipped because the key is at its limit, and else `ok`."""
OPTIONS_HEADER = "x-turnkeep-options"
"""JSON that asks one of the API's reads for more: see `server.options`.

A reply carries it too if it arrived, which it may not through a gateway.
"""
MAX_BODY_BYTES = 32 * 2**20
MAX_WRITE_BYTES = 384 * 2**20
"""The limit on the `WRITES`, in which the largest value that the core accepts fits as base64."""
WRITES = frozenset(PREFIX + route for route in ("/history/append", "/state/put", "/threads/commit"))
LOAD, MAX_LOAD_BYTES = PREFIX + "/load", 64 * 2**30
"""The body of this route is streamed to disk."""
IN_ROWS = "This thread is stored as rows"
"""Starts the refusal of a request for the packs of a thread that is in rows."""
IS_PACKED = {"packed": True}
"""The reply of the routes for threads when the thread is stored as packs."""
MAX_WAIT = 20.0
"""The seconds that one request waits for jobs at most, whatever it asks for."""

_TIMES = frozenset({"occurred_at", "created_at", "updated_at", "expires_at"})
_TUPLES = frozenset(
    {"source_ids", "sources", "tags", "not_removed", "not_loaded", "tenants", "namespace"}
    | {"waiting_on"}
)
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def cost_of_append(turns: Sequence[Turn]) -> int:
    """Return the adds that the MemorySync API would charge, which takes 100 turns at a time."""
    return math.ceil(sum(turn.created for turn in turns) / 100)


def cost_of_commit(commit: Commit) -> int:
    """Return the adds that a commit costs as packs: one for its turns and one for its records."""
    return bool(commit.turns) + commit.revises


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn the faults of reading something malformed into a `DataError` that does not quote it."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError(f"{what} is not in a form that Turnkeep can read.") from None


def to_json(value: Any) -> Any:
    """The `default` of a JSON encoder: return what stands for a time or a value type."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=to_json).encode


def encode(body: Any) -> bytes:
    """Return a request's or a reply's body as JSON that keeps every character."""
    text = _dumps(body)
    try:
        return text.encode()
    except UnicodeEncodeError:
        # Python's escape for a lone surrogate is also JSON's, but a parser joins two that pair up.
        pairs = _SURROGATE_PAIR.search(text)
        return text.encode("utf-8", "surrogatepass" if pairs else "backslashreplace")


def write_vectors(vectors: Vectors | None) -> tuple[int, str] | None:
    """Return the length of each vector, and all of them as little-endian float32 in base64."""
    if vectors is None:
        return None
    return vectors.shape[1], base64.b64encode(vectors.astype("<f4").tobytes()).decode()


def read_vectors(written: Sequence[Any] | None) -> Vectors | None:
    if written is None:
        return None
    width, data = written
    return np.frombuffer(base64.b64decode(data), "<f4").astype(np.float32).reshape(-1, width)


def write_item(item: Item | NewItem) -> Any:
    return to_json(item) | {"vectors": write_vectors(item.vectors)}


def read_item(data: Mapping[str, Any]) -> Item:
    return read(Item, {**data, "vectors": read_vectors(data["vectors"])})


def write_records(records: Mapping[str, bytes | None]) -> dict[str, Any]:
    return {key: v if v is None else base64.b64encode(v).decode() for key, v in records.items()}


def read_records(data: Mapping[str, str | None]) -> dict[str, bytes | None]:
    return {key: v if v is None else base64.b64decode(v) for key, v in data.items()}


def write_thread_turn(turn: ThreadTurn) -> Any:
    """As text, a payload keeps the order of its keys and the form of its numbers."""
    return to_json(turn) | {"payload_json": turn.payload_json.decode("utf-8", "surrogatepass")}


def read_thread_turn(data: Mapping[str, Any]) -> ThreadTurn:
    payload = data["payload_json"].encode("utf-8", "surrogatepass")
    return read(ThreadTurn, {**data, "payload_json": payload})


def read(kind: type[V], data: Mapping[str, Any]) -> V:
    """Rebuild a value type."""
    names = data.keys() & {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: _read_field(name, data[name]) for name in names})


def read_hit(kind: type[V], data: Mapping[str, Any]) -> Hit[V]:
    return Hit(read(kind, data["item"]), data["score"])


def read_relation(data: Mapping[str, Any]) -> Relation:
    return Relation(kind=data["kind"], other=read(Fact, data["other"]), reason=data["reason"])


def read_line(data: Mapping[str, Any]) -> Line:
    return Line(
        ref=data["ref"],
        heading=data["heading"],
        text=data["text"],
        facts=tuple(read(Fact, fact) for fact in data["facts"]),
        quote=read(Quote, data["quote"]) if data["quote"] else None,
    )


def _read_field(name: str, value: Any) -> Any:
    if name in _TIMES and isinstance(value, str):
        return datetime.fromisoformat(value)
    return tuple(value) if name in _TUPLES else value
