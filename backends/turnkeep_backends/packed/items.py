"""Items with a TTL, vectors or an owner, which go in an envelope, and items too large for one.

An item can have two kinds of dependent, which must be deleted when its value is:

- its parts, if it was split;
- its shadow, a copy of a tenant's item that is put under its owner, so that they get its facts.

Each dependent is listed in a note, written once the item is stored, and the item then has a flag.
Deleting the flag is free and tells whether it was there, so a plain overwrite pays for no read.
"""

import json
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from turnkeep import _json
from turnkeep._backend import Namespace, NewItem, Owner
from turnkeep._errors import QuotaError, ValidationError
from turnkeep._types import Item
from turnkeep_backends.packed import envelopes
from turnkeep_backends.packed.envelopes import ROOM, envelope, has_envelope, is_plain, size
from turnkeep_backends.packed.layout import CLIENT_SOURCE, ENVELOPE, PARTS, digest, touches_of
from turnkeep_backends.packed.registry import Registry
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.wire import parsing, read_vectors, write_vectors
from turnkeep_memory.search.words import json_words

_PARTS = (PARTS,)
_FLAGS, _NOTES, _SHADOWS = "flags", "notes", "shadows"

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
    """Return the text for an item whose stored value is not the one that was put."""
    if item.extract and item.text is None:
        return "\n".join(_json.strings(item.value))
    return searched_text(item)


class PackedItems:
    def __init__(self, store: PlainStore, registry: Registry) -> None:
        self._store = store
        self._registry = registry

    def put(self, owner: Owner, item: NewItem) -> Item:
        """Store an item, and return it as it is stored."""
        self._registry.add_source(owner, item.source, expiring=item.ttl is not None)
        shadowed = item.extract and item.belongs_to is not None
        value, text, chunks = _encode(item, shadowed)
        token = envelope(value).get("token")
        if chunks and token:
            # Parts are named at random, so the service cannot tell that this is a repeat.
            old = self._store.get(owner, item.source, item.namespace, item.key)
            if old and envelope(old.value).get("digest") == envelope(value)["digest"]:
                return old
        try:
            if chunks:
                chunks.put_parts(self._store, owner, _PARTS, item.belongs_to)
            stored = self._store.put(
                owner,
                item.source,
                item.namespace,
                item.key,
                value,
                text=text,
                index=item.index and item.vectors is None,
                extract=item.extract and not shadowed,
                replace_derived_facts=item.replace_derived_facts,
                metadata=envelopes.pack_metadata(item.metadata),
            )
        except (QuotaError, ValidationError):
            if token:
                self._store.delete(owner, CLIENT_SOURCE, (*_PARTS, token))
            raise
        if token:
            self._note(owner, stored, "token", token)
        if shadowed and item.belongs_to is not None:
            self._note(owner, stored, "shadow", item.belongs_to)
            self._put_shadow(Owner(owner.tenant, item.belongs_to), item, stored)
        # An item with parts may have been replaced before its own note was written.
        if token or (stored.created and stored.updated_at != stored.created_at):
            self.delete_dependents(
                owner, item.source, item.namespace, [item.key], item.replace_derived_facts
            )
        return stored

    def _note(self, owner: Owner, stored: Item, kind: str, name: str) -> None:
        folder = digest(stored.source, *stored.namespace)
        value = {"key": stored.key, "kind": kind, "name": name}
        value |= envelopes.owned_by(envelope(stored.value).get("owner"))
        self._store.put_internal(
            owner, (_NOTES, folder, address(stored)), digest(kind, name), value
        )
        self._store.put_internal(owner, (_FLAGS, folder), address(stored), {"v": 1})

    def _put_shadow(self, owner: Owner, item: NewItem, stored: Item) -> None:
        self._registry.add_user(owner)
        self._store.put(
            owner,
            CLIENT_SOURCE,
            (_SHADOWS,),
            address(item),
            {"of": digest(_json.encode(item.value))},
            text=envelopes.preview(_sent_text(item)),
            index=False,
            extract=True,
            replace_derived_facts=item.replace_derived_facts,
            metadata=envelopes.pack_metadata(item.metadata, source=item.source, id=stored.id),
        )

    def delete_dependents(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        facts: bool,
    ) -> list[str]:
        """Delete the dependents of earlier values of these keys. Return deleted facts' ids."""
        store, folder = self._store, digest(source, *namespace)
        names = None if keys is None else [digest(source, *namespace, key) for key in keys]
        if not store.delete(owner, CLIENT_SOURCE, (_FLAGS, folder), names).ids:
            return []
        prefix = (_NOTES, folder, *(names if names and len(names) == 1 else ()))
        fact_ids = []
        # A noted value was stored once, so if it is not the one there now, it is gone for good.
        for note in store.items(owner, CLIENT_SOURCE, prefix):
            if names is not None and note.namespace[2] not in names:
                continue
            with parsing("A note about an item"):
                key, kind, name = note.value["key"], note.value["kind"], note.value["name"]
            current = store.get(owner, source, namespace, key)
            if current and envelope(current.value).get(kind) == name:
                store.put_internal(owner, (_FLAGS, folder), note.namespace[2], {"v": 1})
                continue
            if kind == "token":
                store.delete(owner, CLIENT_SOURCE, (*_PARTS, name))
            else:
                holder, shadow = Owner(owner.tenant, name), [note.namespace[2]]
                fact_ids += store.delete(
                    holder, CLIENT_SOURCE, (_SHADOWS,), shadow, facts=facts
                ).fact_ids
            store.delete(owner, CLIENT_SOURCE, note.namespace, [note.key])
        return fact_ids

    def restore(self, owner: Owner, stored: Item) -> Item | None:
        """Return an item as it was put, or None if it was deleted while its parts were read."""
        if not (about := envelope(stored.value)):
            return replace(stored, text=None) if _is_default_text(stored) else stored
        try:
            with parsing("An item"):
                if "data" in about:
                    data = envelopes.join(self._store, owner, _PARTS, about)
                    value, text, vectors = _json.decode(data)
                else:
                    value = {key: field for key, field in stored.value.items() if key != ENVELOPE}
                    text, vectors = stored.text if about["text"] else None, about.get("vectors")
                return replace(stored, value=value, text=text, vectors=read_vectors(vectors))
        except envelopes.MissingPartsError:
            newer = self._store.get(owner, stored.source, stored.namespace, stored.key)
            if newer and newer.value == stored.value:
                raise
            return newer and self.restore(owner, newer)

    def touch(self, owner: Owner, stored: Item) -> datetime:
        """Start a TTL again, with a note: putting the item could overwrite a newer value."""
        place = touches_of(stored.source, stored.namespace)
        value = {"nonce": secrets.token_urlsafe(6)}
        return self._store.put_internal(
            owner, place, address(stored), value, is_new=True
        ).updated_at

    def touches(self, owner: Owner, expiring: Sequence[Item]) -> Touches:
        """Return the touches of some items of one source, in one read."""
        if not expiring:
            return {}
        first = expiring[0]
        place = touches_of(first.source, first.namespace)
        if len(expiring) == 1:
            found = (
                [note]
                if (note := self._store.get(owner, CLIENT_SOURCE, place, address(first)))
                else []
            )
        else:
            is_one_namespace = all(item.namespace == first.namespace for item in expiring)
            found = self._store.items(
                owner, CLIENT_SOURCE, place if is_one_namespace else place[:-1]
            )
        return {note.key: note.updated_at for note in found}

    def delete_touches(
        self, owner: Owner, source: str, namespace: Namespace, keys: Iterable[str] | None
    ) -> None:
        names = None if keys is None else [digest(source, *namespace, key) for key in keys]
        self._store.delete(owner, CLIENT_SOURCE, touches_of(source, namespace), names)


def _encode(
    item: NewItem, shadowed: bool
) -> tuple[dict[str, Any], str | None, envelopes.Chunks | None]:
    """Return the value and the text to send, and its chunks if it was compressed."""
    extras = {"ttl": item.ttl, "owner": item.belongs_to, "shadow": shadowed and item.belongs_to}
    about: dict[str, Any] = {
        name: v for name, v in extras.items() if v is not None and v is not False
    }
    vectors = write_vectors(item.vectors)
    fits = size([item.value, vectors]) <= ROOM and size(item.text) <= ROOM
    goes_plain = fits and ENVELOPE not in item.value and is_plain([item.value, item.text])
    if goes_plain and not about and not vectors:
        return item.value, item.text, None
    about["index"] = item.index and not vectors
    text = _sent_text(item)
    if goes_plain and size(text) <= ROOM:
        about |= {"text": item.text is not None} | ({"vectors": vectors} if vectors else {})
        return item.value | envelopes.wrap(about), text, None
    data = _json.encode([item.value, item.text, vectors])
    chunks = envelopes.split(data, secrets.token_urlsafe(12))
    about |= {"digest": digest(_json.encode(about), data), **chunks.fields}
    return envelopes.wrap(about), envelopes.preview(text), chunks


def as_packed(item: Item) -> Item:
    """Return a row's item with its TTL and vectors where a reader of the packed form looks."""
    if item.vectors is None and item.expires_at is None:
        return item
    vectors = write_vectors(item.vectors)
    about: dict[str, Any] = {"index": vectors is None}
    if item.expires_at is not None:
        about["ttl"] = (item.expires_at - item.updated_at).total_seconds()
    if has_envelope(item.value):
        data = _json.encode([item.value, item.text, vectors])
        value = envelopes.wrap(about | envelopes.split(data, "", sys.maxsize).fields)
    else:
        about |= {"text": item.text is not None, "vectors": vectors}
        value = item.value | envelopes.wrap(about)
    return replace(item, value=value)


def _is_default_text(stored: Item) -> bool:
    """Whether the service filled in the value's JSON for a text that was not given."""
    if stored.text and stored.text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return bool(json.loads(stored.text) == stored.value)
    return False
