"""Items on the wire, and the bookkeeping that some of them need beside them.

An item goes as it is unless it has a TTL, vectors or an owner, which go in an envelope among its
fields, or has to be sealed. Two things can hang on an item and must go when it does: its parts,
and its shadow, a copy of a tenant's item that is put as its owner's so that they get its facts.
Each has a note, written once the item is stored, and the item has a flag. Deleting the flag is free
and tells whether it was there, so a plain overwrite or delete pays for no read.
"""

import base64
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from turnkeep import _json
from turnkeep._backend import Namespace, NewItem, Owner
from turnkeep._errors import QuotaError, ValidationError
from turnkeep._types import Item, Vectors
from turnkeep_backends.http import sealing
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.catalog import Catalog
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sealing import ROOM, envelope, is_plain, size
from turnkeep_backends.wire import BOOKS, ENVELOPE, digest
from turnkeep_memory.search.words import json_words

_SHELF = ("parts",)
_FLAGS, _NOTES, _SHADOWS, _TOUCHES = "flags", "notes", "shadows", "touches"

Touches = Mapping[str, datetime]
"""When each item's TTL was last started again, by the item's `address`."""


def address(item: Item | NewItem) -> str:
    return digest(item.source, *item.namespace, item.key)


def ttl_of(stored: Item) -> float | None:
    return envelope(stored.value).get("ttl")


def expiry(stored: Item, ttl: float | None, touches: Touches) -> datetime | None:
    if ttl is None:
        return None
    start = max(stored.updated_at, touches.get(address(stored), stored.updated_at))
    return start + timedelta(seconds=ttl)


def searched_text(item: Item | NewItem) -> str:
    return json_words(_json.text(item.value)) if item.text is None else item.text


def _sent_text(item: NewItem) -> str:
    """Return the text for an item whose value on the wire is not its own."""
    if item.extract and item.text is None:
        return "\n".join(_json.strings(item.value))
    return searched_text(item)


class Items:
    def __init__(self, api: Api, catalog: Catalog) -> None:
        self._api = api
        self._catalog = catalog

    def put(self, owner: Owner, item: NewItem) -> Item:
        """Store an item, and return it as it is on the wire."""
        self._catalog.register(owner, item.source, expiring=item.ttl is not None)
        shadowed = item.extract and item.belongs_to is not None
        value, text, sealed = _encode(item, shadowed)
        token = envelope(value).get("token")
        if sealed and token:
            # Parts are named at random, so the service cannot tell that this is a repeat.
            old = self._api.get(owner, item.source, item.namespace, item.key)
            if old and envelope(old.value).get("digest") == envelope(value)["digest"]:
                return old
        try:
            if sealed:
                sealed.store(self._api, owner, _SHELF, item.belongs_to)
            stored = self._api.put(
                owner,
                item.source,
                item.namespace,
                item.key,
                value,
                text=text,
                index=item.index and item.vectors is None,
                extract=item.extract and not shadowed,
                replace_derived_facts=item.replace_derived_facts,
                metadata=sealing.pack_metadata(item.metadata),
            )
        except (QuotaError, ValidationError):
            if token:
                self._api.delete(owner, BOOKS, (*_SHELF, token))
            raise
        if token:
            self._note(owner, stored, "token", token)
        if shadowed and item.belongs_to is not None:
            self._note(owner, stored, "shadow", item.belongs_to)
            self._put_shadow(Owner(owner.tenant, item.belongs_to), item, stored)
        # One with parts tidies too, in case it was replaced before it had been noted.
        if token or (stored.created and stored.updated_at != stored.created_at):
            self.tidy(owner, item.source, item.namespace, [item.key], item.replace_derived_facts)
        return stored

    def _note(self, owner: Owner, stored: Item, kind: str, name: str) -> None:
        folder = digest(stored.source, *stored.namespace)
        value = {"key": stored.key, "kind": kind, "name": name}
        value |= sealing.owned_by(envelope(stored.value).get("owner"))
        self._api.note(owner, (_NOTES, folder, address(stored)), digest(kind, name), value)
        self._api.note(owner, (_FLAGS, folder), address(stored), {"v": 1})

    def _put_shadow(self, owner: Owner, item: NewItem, stored: Item) -> None:
        self._catalog.remember(owner)
        self._api.put(
            owner,
            BOOKS,
            (_SHADOWS,),
            address(item),
            {"of": digest(_json.encode(item.value))},
            text=sealing.preview(_sent_text(item)),
            index=False,
            extract=True,
            replace_derived_facts=item.replace_derived_facts,
            metadata=sealing.pack_metadata(item.metadata, source=item.source, id=stored.id),
        )

    def tidy(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        facts: bool,
    ) -> list[str]:
        """Delete what hung on earlier values of these keys. Return the ids of deleted facts."""
        api, folder = self._api, digest(source, *namespace)
        names = None if keys is None else [digest(source, *namespace, key) for key in keys]
        if not api.delete(owner, BOOKS, (_FLAGS, folder), names).ids:
            return []
        prefix = (_NOTES, folder, *(names if names and len(names) == 1 else ()))
        fact_ids = []
        # A noted value was stored once, so if it is not the one there now, it is gone for good.
        for note in api.items(owner, BOOKS, prefix):
            if names is not None and note.namespace[2] not in names:
                continue
            with parsing("A note about an item"):
                key, kind, name = note.value["key"], note.value["kind"], note.value["name"]
            current = api.get(owner, source, namespace, key)
            if current and envelope(current.value).get(kind) == name:
                api.note(owner, (_FLAGS, folder), note.namespace[2], {"v": 1})
                continue
            if kind == "token":
                api.delete(owner, BOOKS, (*_SHELF, name))
            else:
                holder, shadow = Owner(owner.tenant, name), [note.namespace[2]]
                fact_ids += api.delete(holder, BOOKS, (_SHADOWS,), shadow, facts=facts).fact_ids
            api.delete(owner, BOOKS, note.namespace, [note.key])
        return fact_ids

    def restore(self, owner: Owner, stored: Item) -> Item | None:
        """Return an item as it was put, or None if it was deleted while its parts were read."""
        if not (about := envelope(stored.value)):
            return replace(stored, text=None) if _is_default_text(stored) else stored
        try:
            with parsing("An item"):
                if "data" in about:
                    data = sealing.unseal(self._api, owner, _SHELF, about)
                    value, text, vectors = _json.decode(data)
                else:
                    value = {key: field for key, field in stored.value.items() if key != ENVELOPE}
                    text, vectors = stored.text if about["text"] else None, about.get("vectors")
                return replace(stored, value=value, text=text, vectors=_unpack(vectors))
        except sealing.MissingPartsError:
            newer = self._api.get(owner, stored.source, stored.namespace, stored.key)
            if newer and newer.value == stored.value:
                raise
            return newer and self.restore(owner, newer)

    def touch(self, owner: Owner, stored: Item) -> datetime:
        """Start a TTL again, with a note: putting the item could overwrite a newer value."""
        place = _touch_place(stored.source, stored.namespace)
        value = {"nonce": secrets.token_urlsafe(6)}
        return self._api.note(owner, place, address(stored), value, is_new=True).updated_at

    def touches(self, owner: Owner, expiring: Sequence[Item]) -> Touches:
        """Return the touches of some items of one source, in one read."""
        if not expiring:
            return {}
        first = expiring[0]
        place = _touch_place(first.source, first.namespace)
        if len(expiring) == 1:
            found = [note] if (note := self._api.get(owner, BOOKS, place, address(first))) else []
        else:
            is_one_namespace = all(item.namespace == first.namespace for item in expiring)
            found = self._api.items(owner, BOOKS, place if is_one_namespace else place[:-1])
        return {note.key: note.updated_at for note in found}

    def delete_touches(
        self, owner: Owner, source: str, namespace: Namespace, keys: Iterable[str] | None
    ) -> None:
        names = None if keys is None else [digest(source, *namespace, key) for key in keys]
        self._api.delete(owner, BOOKS, _touch_place(source, namespace), names)


def _touch_place(source: str, namespace: Namespace) -> Namespace:
    return _TOUCHES, digest(source), digest(*namespace)


def _encode(
    item: NewItem, shadowed: bool
) -> tuple[dict[str, Any], str | None, sealing.Sealed | None]:
    """Return the value and the text to send, and what was sealed."""
    extras = {"ttl": item.ttl, "owner": item.belongs_to, "shadow": shadowed and item.belongs_to}
    about: dict[str, Any] = {
        name: v for name, v in extras.items() if v is not None and v is not False
    }
    vectors = _pack(item.vectors)
    fits = size([item.value, vectors]) <= ROOM and size(item.text) <= ROOM
    goes_plain = fits and ENVELOPE not in item.value and is_plain([item.value, item.text])
    if goes_plain and not about and not vectors:
        return item.value, item.text, None
    about["index"] = item.index and not vectors
    text = _sent_text(item)
    if goes_plain and size(text) <= ROOM:
        about |= {"text": item.text is not None} | ({"vectors": vectors} if vectors else {})
        return item.value | sealing.wrap(about), text, None
    data = _json.encode([item.value, item.text, vectors])
    sealed = sealing.seal(data, secrets.token_urlsafe(12))
    about |= {"digest": digest(_json.encode(about), data), **sealed.fields}
    return sealing.wrap(about), sealing.preview(text), sealed


def _pack(vectors: Vectors | None) -> list[Any] | None:
    if vectors is None:
        return None
    return [vectors.shape[1], base64.b64encode(vectors.astype("<f4").tobytes()).decode()]


def _unpack(packed: Sequence[Any] | None) -> Vectors | None:
    if packed is None:
        return None
    width, data = packed
    return np.frombuffer(base64.b64decode(data), "<f4").astype(np.float32).reshape(-1, width)


def _is_default_text(stored: Item) -> bool:
    """Whether the service filled in the value's JSON for a text that was not given."""
    if stored.text and stored.text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return bool(json.loads(stored.text) == stored.value)
    return False
