"""What Turnkeep's own client and server agree on, beyond the MemorySync API.

On the routes under `PREFIX`, a value type is a JSON object of its fields, with times as ISO 8601.
A reader ignores fields that it does not know, so either side can be the newer one.
"""

import base64
import dataclasses
import hashlib
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar

from turnkeep._backend import RESERVED_PREFIX
from turnkeep._brief import Line, Quote
from turnkeep._types import Fact, Hit, Relation, Removed, SessionInfo, Turn

V = TypeVar("V", Fact, Quote, Turn, Removed, SessionInfo)

PREFIX = "/turnkeep/v1"
VERSION_HEADER = "x-turnkeep-version"
"""On every response of a server that has the routes under `PREFIX`."""
QUOTA_HEADER = "x-turnkeep-quota"
"""`exhausted` where a reply is empty or skipped because the key is at its limit, and else `ok`."""
OPTIONS_HEADER = "x-turnkeep-options"
"""JSON that asks one of the API's reads for more: see `server.options`.

A reply carries it too if it arrived, which it may not through a gateway.
"""
ENVELOPE = "$turnkeep"
"""The key under which a payload, a value or metadata carries what the API has no field for."""
MAX_BODY_BYTES = 32 * 2**20
MAX_WAIT = 20.0
"""The seconds that one request waits for jobs at most, whatever it asks for."""

BOOKS = RESERVED_PREFIX + "client"
"""The source of all the state that the client keeps for itself."""
SESSIONS = "sessions"
"""With a user, (this, session, source, PACKS) holds a thread's records. Names are `digest`s."""
PACKS = "packs"
ENTRIES = "entries"
"""With the shared user, (this, user, session) holds a key for each source."""
PIN = RESERVED_PREFIX + "pin"
"""An entry with this source pins its session."""
CLAIMS = "claims"
"""With the shared user, (this, session, source) holds a key for each user who claims the id."""

_TIMES = frozenset({"occurred_at", "created_at", "updated_at"})
_TUPLES = frozenset({"source_ids", "sources", "tags", "not_removed"})


def digest(*names: str | bytes) -> str:
    """Return a short name, safe in any field, for a sequence of names."""
    hashed = hashlib.sha256()
    for name in names:
        data = name.encode("utf-8", "surrogatepass") if isinstance(name, str) else name
        hashed.update(b"%d:%b" % (len(data), data))
    return base64.urlsafe_b64encode(hashed.digest()[:18]).decode()


def to_json(value: Any) -> Any:
    """The `default` of a JSON encoder: return what stands for a time or a value type."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=to_json).encode


def encode(body: Any) -> bytes:
    """Return a request's or a reply's body as JSON that keeps every character."""
    # Only a lone surrogate fails to encode, and Python's escape for one is also JSON's.
    return _dumps(body).encode("utf-8", "backslashreplace")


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
    if name in _TIMES and value is not None:
        return datetime.fromisoformat(value)
    return tuple(value) if name in _TUPLES else value
