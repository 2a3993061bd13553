"""Envelopes, which keep what is stored small and within the JSON that any service preserves.

A value that cannot go as it is gets compressed, put in base64 and split into chunks. The first
chunk travels in an envelope inside the turn or item. The others are items of their own, its parts.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from turnkeep import _check, _json
from turnkeep._backend import SHARED_USER, Namespace, Owner
from turnkeep._errors import DataError, ValidationError
from turnkeep._types import Fact
from turnkeep_backends.packed.layout import CLIENT_SOURCE, ENVELOPE
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.wire import parsing

VERSION = 1
ROOM = 60 * 1024
"""For one turn or value. The rest of 64 KiB is left to envelopes and names."""

_PREVIEW_ROOM = 48 * 1024
_PLAIN_DEPTH = 32
_UNSAFE = re.compile("[\0\ud800-\udfff]")


class MissingPartsError(DataError):
    def __init__(self) -> None:
        super().__init__("A large value cannot be read whole, because a part of it was deleted.")


class Chunks(NamedTuple):
    fields: dict[str, Any]
    """What goes in the envelope: the first chunk and, if there are parts, their count and name."""
    parts: list[str]

    def put_parts(
        self, store: PlainStore, owner: Owner, parent: Namespace, of: str | None = None
    ) -> None:
        """Put the parts. Do it before storing the envelope, which makes them visible."""
        for number, part in enumerate(self.parts):
            place = (*parent, self.fields["token"])
            store.put_internal(
                owner, place, str(number), {"data": part} | owned_by(of), is_new=True
            )


def size(value: Any) -> int:
    """Return the length of a value in the widest form that a service might measure."""
    return len(json.dumps(value))


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a JSON value can be trusted to any service's database and parser."""
    if isinstance(value, str):
        return not _UNSAFE.search(value)
    if isinstance(value, dict | list):
        children = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _PLAIN_DEPTH and all(is_plain(child, depth + 1) for child in children)
    return not isinstance(value, int) or abs(value) <= 2**53


def preview(text: str) -> str:
    """Return as much of a text as is safe to send for reading, search and extraction."""
    text = _UNSAFE.sub("\ufffd", text[:_PREVIEW_ROOM])
    while (width := size(text)) > _PREVIEW_ROOM + 2:
        text = text[: len(text) * _PREVIEW_ROOM // width]
    return text


def envelope(value: Any) -> dict[str, Any]:
    """Return the envelope in a payload or a value, which is empty if it has none."""
    found = value.get(ENVELOPE) if isinstance(value, dict) else None
    if not isinstance(found, dict) or "v" not in found:
        return {}
    if found["v"] != VERSION:
        raise DataError("This was stored by a newer version of Turnkeep. Upgrade to read it.")
    return found


def has_envelope(value: Any) -> bool:
    return isinstance(value, dict) and ENVELOPE in value


def wrap(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {ENVELOPE: {"v": VERSION, **fields}}


def owned_by(user: str | None) -> dict[str, Any]:
    """Mark a value of the shared user's, so that Turnkeep's server erases it with `user`."""
    return {} if user is None else wrap({"owner": user})


def owner_of(holder: Owner, value: Mapping[str, Any]) -> str | None:
    """Return the user with whom a value of `holder`'s is to be erased, if it was `owned_by` one."""
    with suppress(LookupError, TypeError, ValidationError):
        user = _check.name(value[ENVELOPE]["owner"], "owner")
        if holder.user == SHARED_USER != user:
            return user
    return None


def split(data: bytes, token: str, room: int = ROOM) -> Chunks:
    """Leave at most `room` characters in the envelope. `token` names the parts, if any."""
    text = base64.b64encode(zlib.compress(data)).decode()
    parts = [text[start : start + ROOM] for start in range(room, len(text), ROOM)]
    where = {"parts": len(parts), "token": token} if parts else {}
    return Chunks({"data": text[:room], **where}, parts)


def join(store: PlainStore, owner: Owner, parent: Namespace, fields: Mapping[str, Any]) -> bytes:
    """Return the data that `split` was given, at one retrieval if it has parts."""
    with parsing("A compressed value"):
        chunks = [fields["data"]]
        if "token" in fields:
            found = {
                p.key: p.value
                for p in store.items(owner, CLIENT_SOURCE, (*parent, fields["token"]))
            }
            if len(found) < fields["parts"]:
                raise MissingPartsError
            chunks += [found[str(number)]["data"] for number in range(fields["parts"])]
        try:
            return zlib.decompress(base64.b64decode("".join(chunks)))
        except zlib.error:
            raise ValueError from None


def pack_metadata(metadata: Mapping[str, Any] | None, **about: str) -> dict[str, Any] | None:
    """Return the scalars that facts will carry, with the unsafe ones and `about` escaped."""
    scalars = {k: v for k, v in (metadata or {}).items() if not isinstance(v, dict | list)}
    packed = {k: v for k, v in scalars.items() if k != ENVELOPE and is_plain([k, v])}
    escaped = {key: value for key, value in scalars.items() if key not in packed}
    if escaped or about:
        packed[ENVELOPE] = base64.b64encode(_json.encode([escaped, about])).decode()
    return packed or None


def unescaped(fact: Fact) -> Fact:
    """Return a fact with its metadata as it was before `pack_metadata`."""
    plain = dict(fact.metadata)
    try:
        escaped, about = _json.decode(base64.b64decode(plain.pop(ENVELOPE)))
        fact, about = replace(fact, metadata=plain | escaped), dict(about)
    except (KeyError, TypeError, ValueError, DataError):
        return fact
    if about:
        # It was drawn from the shadow of a tenant's item.
        return replace(fact, source=about.get("source"), source_ids=(about.get("id", ""),))
    return fact
