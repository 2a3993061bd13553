"""Turns in envelopes, and the appends that store them."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from turnkeep import _json, _messages
from turnkeep._backend import RESERVED_PREFIX, NewTurn, Owner, ThreadKey
from turnkeep._errors import TurnkeepError
from turnkeep._types import ThreadTurn, Turn
from turnkeep_backends.packed import envelopes
from turnkeep_backends.packed.envelopes import (
    ROOM,
    Chunks,
    envelope,
    has_envelope,
    is_plain,
    size,
    wrap,
)
from turnkeep_backends.packed.layout import CLIENT_SOURCE, digest, parts_of
from turnkeep_backends.packed.store import MAX_APPEND, PlainStore
from turnkeep_backends.wire import parsing

_APPEND_BYTES = 512 * 1024
# In an envelope. More tool calls or attachments than fit there follow the payload, on a new line.
_PARTS_ROOM = 2048


class Outgoing(NamedTuple):
    """A turn ready for `PlainStore.append`."""

    fields: dict[str, Any]
    extract: bool | None = None
    """None for a role that is never extracted."""
    is_new: bool = False
    """Whether its idempotency key was minted for this write."""
    chunks: Chunks | None = None


def of_history(turn: NewTurn, idempotency_key: str | None, *, is_new: bool) -> Outgoing:
    """Return a turn of `history.append`, which goes as it is if it safely can."""
    said = [turn.content, turn.payload]
    if not has_envelope(turn.payload) and is_plain(said) and size(said) <= ROOM:
        return _outgoing(turn, turn.content, turn.payload, idempotency_key, is_new, None)
    name = idempotency_key or f"{turn.seq} {turn.role}"
    content, chunks = _split(turn.content, _json.encode(turn.payload), name)
    return _outgoing(turn, content, wrap(chunks.fields), idempotency_key, is_new, chunks)


def as_it_is(turn: NewTurn) -> Outgoing:
    """Return a turn that is in its envelope already."""
    return _outgoing(turn, turn.content, turn.payload, turn.idempotency_key, False, None)


def of_thread(turn: ThreadTurn, key: ThreadKey, scope: str) -> Outgoing:
    """Return a thread's turn. It counts for as long as the commit `scope` is part of the thread."""
    name, about = _key_of(key, scope, turn.ref), {"ref": turn.ref, "in": scope}
    about |= {"speaker": turn.speaker} if turn.speaker else {}
    # As text, a payload keeps the order of its keys and the form of its numbers.
    payload = turn.payload_json.decode("utf-8", "surrogatepass")
    said, data = [turn.content, payload], turn.payload_json
    if (parts := turn.parts_json) and is_plain(parts) and size(parts) <= _PARTS_ROOM:
        about, parts = about | {"parts_json": parts}, None
    if parts:
        data += b"\n" + parts.encode("utf-8", "surrogatepass")
    elif is_plain(said) and size(said) <= ROOM:
        return _outgoing(turn, turn.content, wrap(about | {"json": payload}), name, True, None)
    content, chunks = _split(turn.content, data, name)
    return _outgoing(turn, content, wrap(about | chunks.fields), name, True, chunks)


def speaker_in(payload: Any, owner: Owner) -> str | None:
    """Return the speaker in a stored payload's envelope or whole message, if not the owner."""
    named = {"role": "user", "name": envelope(payload).get("speaker")}
    speaker = _messages.speaker_of(named) or owner.speaker_named(_messages.speaker_of(payload))
    return owner.other(speaker)


def probe(key: ThreadKey, stored: Turn) -> Outgoing:
    """Return a repeat of a thread's turn. If that turn is still there, it is the reply, free."""
    about = envelope(stored.payload)
    name = _key_of(key, about["in"], about["ref"])
    payload = wrap({"probe": True})
    return Outgoing({"role": "probe", "content": "-", "payload": payload, "idempotency_key": name})


def _key_of(key: ThreadKey, scope: str, ref: str) -> str:
    return scoped_key([*key.owner, key.source, key.session_id, scope], ref)


def scoped_key(scope: Sequence[str], name: str | None) -> str:
    """Return a key that collides only within `scope`.

    Its last part is what the writer called the turn, or empty. By that alone Turnkeep's server
    knows a replay, which must not bring back a forgotten fact.
    """
    return f"{RESERVED_PREFIX}{digest(*scope)}:{digest(name) if name else ''}"


def fresh_key() -> str:
    """Return a key for a turn that its writer did not name, so that a retry does not double it."""
    return scoped_key([secrets.token_hex()], None)


def _split(content: str, payload_json: bytes, name: str) -> tuple[str, Chunks]:
    shown = envelopes.preview(content)
    whole = None if shown == content else content
    if whole is not None:
        # The service tells a repeat by its content, so different ones must not look alike.
        shown += f" [{digest(content)}]"
    data = _json.encode(whole) + b"\n" + payload_json
    return shown, envelopes.split(data, digest(name, content, data), ROOM - size(shown))


def _outgoing(
    turn: NewTurn | ThreadTurn,
    content: str,
    payload: Any,
    idempotency_key: str | None,
    is_new: bool,
    chunks: Chunks | None,
) -> Outgoing:
    optional = {
        "payload": payload,
        "seq": turn.seq if isinstance(turn, NewTurn) else None,
        "occurred_at": turn.occurred_at and turn.occurred_at.isoformat(),
        "idempotency_key": idempotency_key,
    }
    given = {name: value for name, value in optional.items() if value is not None}
    extract = turn.extract if turn.role == "user" else None
    return Outgoing({"role": turn.role, "content": content, **given}, extract, is_new, chunks)


def read(store: PlainStore, key: ThreadKey, turn: Turn) -> tuple[str, bytes, str | None]:
    """Return the content, payload's JSON and `parts_json` of a turn that has an envelope."""
    about = envelope(turn.payload)
    with parsing("A turn"):
        if "json" in about:
            return turn.content, about["json"].encode(), about.get("parts_json")
        whole, payload, *rest = envelopes.join(store, key.owner, parts_of(key), about).split(b"\n")
        parts = rest[0].decode("utf-8", "surrogatepass") if rest else about.get("parts_json")
    content = _json.decode(whole)
    return turn.content if content is None else content, payload, parts


def restore(store: PlainStore, key: ThreadKey, turn: Turn) -> Turn:
    """Return a turn as it was written."""
    if not envelope(turn.payload):
        return turn
    content, payload, parts = read(store, key, turn)
    return replace(
        turn,
        content=content,
        payload=_json.decode(payload),
        speaker=speaker_in(turn.payload, key.owner),
        parts_json=parts,
    )


def delete_parts(store: PlainStore, key: ThreadKey, payloads: Sequence[Any]) -> None:
    for token in filter(None, (envelope(payload).get("token") for payload in payloads)):
        store.delete(key.owner, CLIENT_SOURCE, (*parts_of(key), token))


class Upload:
    """One write of turns, in as few appends as the API allows."""

    def __init__(self, store: PlainStore, key: ThreadKey, turns: Sequence[Outgoing]) -> None:
        self._store = store
        self._key = key
        self._turns = turns
        self.stored: list[Turn] = []
        """The service's answer for each turn so far."""

    def send(self, metadata: dict[str, Any] | None = None) -> None:
        store, key = self._store, self._key
        speakers = (
            speaker_in(t.fields.get("payload"), key.owner) for t in self._turns if t.extract
        )
        if any(speakers) and not store.tracks_words():
            store.warn_once(
                "A turn names another speaker than its thread's owner. This service cannot keep "
                "their facts apart from the owner's, nor erase them with the speaker."
            )
        for batch, extract in _batches(self._turns):
            for turn in batch:
                if turn.chunks:
                    turn.chunks.put_parts(store, key.owner, parts_of(key))
            stored = store.append(
                key.owner,
                key.session_id,
                key.source,
                [turn.fields for turn in batch],
                extract=extract,
                metadata=metadata,
                is_new=any(turn.is_new for turn in batch),
            )
            self.stored += stored
            # A repeat with other content than the stored turn's has no use for its parts.
            sent = (turn.fields.get("payload") for turn in batch)
            unused = [p for p, kept in zip(sent, stored, strict=True) if p != kept.payload]
            delete_parts(store, key, unused)

    def roll_back(self) -> None:
        """Delete what was stored, with any facts drawn from it, as far as the service allows."""
        answered = zip(self._turns, self.stored, strict=False)
        own = [t for sent, t in answered if t.created or sent.is_new]
        unanswered = [t.fields.get("payload") for t in self._turns[len(self.stored) :] if t.is_new]
        with suppress(TurnkeepError):
            self._store.delete_turns(self._key.owner, [t.id for t in own], self._key.source, True)
            delete_parts(self._store, self._key, [*(turn.payload for turn in own), *unanswered])


def _batches(turns: Sequence[Outgoing]) -> Iterator[tuple[list[Outgoing], bool]]:
    """Yield runs of turns that fit one append, and agree on `extract`, which is per append."""
    batch: list[Outgoing] = []
    extract, room = None, _APPEND_BYTES
    for turn in turns:
        width = size(turn.fields)
        disagrees = {extract, turn.extract} == {True, False}
        if batch and (disagrees or len(batch) == MAX_APPEND or width > room):
            yield batch, bool(extract)
            batch, extract, room = [], None, _APPEND_BYTES
        batch.append(turn)
        room -= width
        extract = extract if turn.extract is None else turn.extract
    if batch:
        yield batch, bool(extract)
