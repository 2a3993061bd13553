"""The entries of an export. docs/format.md describes them."""

import base64
import math
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from turnkeep import _check, _json
from turnkeep._errors import ValidationError
from turnkeep._transfer import Entry
from turnkeep._types import Item, Turn
from turnkeep_backends.transfer.memory_entries import parse_entry

FORMAT = 2
HEADER, END = "turnkeep", "end"
MEMORY_TYPES = ("saying", "verdict", "tombstone", "utterance")
KEY_TYPES = ("api_key", "api_usage")

Check = Callable[[Any, str], Any]


def cost_of_entries(kinds: Iterable[str]) -> int:
    """Return the adds that storing entries of these types costs on Turnkeep's server."""
    counts = Counter(kinds)
    in_bulk = counts["session"] + counts["turn"] + counts["record"] + counts["extraction"]
    return math.ceil(in_bulk / 100) + counts["item"] + counts["saying"]


def if_set(**fields: object) -> Entry:
    """Return those of the optional fields that are not at their default of null or false."""
    return {name: value for name, value in fields.items() if value}


def turn_entry(turn: Turn, ref: str | None) -> Entry:
    return {
        "type": "turn",
        "session": turn.session_id,
        "ref": ref,
        **{n: getattr(turn, n) for n in ("id", "source", "role", "seq", "content", "payload")},
        "occurred_at": turn.occurred_at and turn.occurred_at.isoformat(),
        "created_at": turn.created_at.isoformat(),
        **if_set(speaker=turn.speaker, parts=turn.parts_json),
    }


def record_entry(session_id: str, source: str, key: str, value: bytes) -> Entry:
    place = {"session": session_id, "source": source, "key": key}
    return {"type": "record", **place, "value": base64.b64encode(value).decode()}


def item_entry(
    item: Item, index: bool, metadata: Entry | None, owner: str | None, ttl: float | None
) -> Entry:
    return {
        "type": "item",
        "id": item.id,
        "source": item.source,
        "namespace": list(item.namespace),
        "key": item.key,
        "value": item.value,
        "text": item.text,
        "index": index,
        "vectors": None if item.vectors is None else item.vectors.tolist(),
        "metadata": metadata,
        "owner": owner,
        "ttl": ttl,
        "expires_at": item.expires_at and item.expires_at.isoformat(),
        "created_at": item.created_at.isoformat(),
        "updated_at": item.updated_at.isoformat(),
    }


def _optional(check: Check) -> Check:
    return lambda value, what: None if value is None else check(value, what)


def _time(value: object, what: str) -> datetime | None:
    return _check.when(_check.text(value, what), what)


def _bytes(value: object, what: str) -> bytes:
    try:
        return base64.b64decode(_check.text(value, what), validate=True)
    except ValueError:
        raise ValidationError(f"{what} must be base64") from None


def _flag(value: object, what: str) -> int:
    if not isinstance(value, bool):
        raise ValidationError(f"{what} must be true or false")
    return int(value)


_SESSION: dict[str, Check] = {"session": _check.name, "source": _check.label}
_TIMES: dict[str, Check] = {"created_at": _time, "updated_at": _time}
_METADATA: dict[str, Check] = {"metadata": _optional(_check.json_object)}

FIELDS: dict[str, dict[str, Check]] = {
    HEADER: {"format": _check.count},
    "user": {"tenant": _check.label, "user": _check.name, "paused": _optional(_flag)},
    "settings": {"session": _check.name, "remember": _flag},
    "session": {
        **_SESSION,
        **_TIMES,
        "revision": _optional(_check.name),
        "pinned": _flag,
        "claimed": _flag,
    },
    "turn": {
        **_SESSION,
        **_METADATA,
        "id": _check.name,
        "role": _check.role,
        "content": _check.text,
        "payload": _json.encode_checked,
        "seq": _optional(_check.count),
        "ref": _optional(_check.name),
        "idempotency_key": _optional(_check.name),
        "occurred_at": _optional(_time),
        "created_at": _time,
        "speaker": _optional(_check.name),
        "retracted": _optional(_flag),
        "muted": _optional(_flag),
        "extract": _optional(_flag),
        "parts": _optional(_check.text),
    },
    "record": {
        **_SESSION,
        "key": lambda value, what: _check.name(value, what, _check.MAX_RECORD_KEY_BYTES),
        "value": _bytes,
    },
    "item": {
        **_TIMES,
        **_METADATA,
        "id": _check.name,
        "source": _check.label,
        "namespace": lambda value, _: _check.namespace(value),
        "key": _check.name,
        "value": _check.json_object,
        "text": _optional(_check.text),
        "index": _flag,
        "vectors": _optional(lambda value, what: _check.vectors(value, what, 2)),
        "ttl": _optional(_check.seconds),
        "expires_at": _optional(_time),
        "owner": _optional(_check.name),
    },
    "extraction": {
        **_METADATA,
        "source_id": _optional(_check.name),
        "session": _optional(_check.name),
        "source": _check.label,
        "text": _check.text,
        "occurred_at": _time,
        "replay_key": _optional(_check.text),
        "speaker": _optional(_check.name),
        "muted": _optional(_flag),
    },
    "remark": {"text": _check.text},
    "api_key": {
        "id": _check.name,
        "digest": _check.name,
        "tenant": _optional(_check.label),
        "max_adds": _optional(_check.count),
        "max_retrievals": _optional(_check.count),
        "adds": _check.count,
        "retrievals": _check.count,
        "created_at": _time,
        "revoked_at": _optional(_time),
    },
    "api_usage": {
        "key_id": _check.name,
        "day": _check.count,
        "adds": _check.count,
        "retrievals": _check.count,
    },
    END: {},
}


def read_entry(raw: Entry) -> tuple[str, Entry]:
    """Return an entry's type, and its fields checked and parsed. Flags are 0 or 1."""
    kind = raw.get("type")
    if kind in MEMORY_TYPES:
        parse_entry(raw)
        return kind, raw
    if not isinstance(kind, str) or kind not in FIELDS:
        raise ValidationError(f"the type {kind!r:.40} is unknown")
    return kind, {name: check(raw.get(name), name) for name, check in FIELDS[kind].items()}
