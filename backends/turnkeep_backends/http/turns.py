"""Turns on the wire, and the appends that carry them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from turnkeep import _json
from turnkeep._backend import RESERVED_PREFIX, Namespace, NewTurn, ThreadKey
from turnkeep._errors import TurnkeepError
from turnkeep._types import ThreadTurn, Turn
from turnkeep_backends.http import sealing
from turnkeep_backends.http.api import MAX_APPEND, Api
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sealing import ROOM, Sealed, envelope, is_plain, size, wrap
from turnkeep_backends.wire import BOOKS, ENVELOPE, SESSIONS, digest

PARTS = "parts"

_APPEND_BYTES = 512 * 1024


class Outgoing(NamedTuple):
    wire: dict[str, Any]
    extract: bool | None = None
    """None for a role that is never extracted."""
    is_new: bool = False
    """Whether its idempotency key was minted for this write."""
    sealed: Sealed | None = None


def home(key: ThreadKey) -> Namespace:
    """Return the namespace under which a session's packs and parts are kept for one source."""
    return SESSIONS, digest(key.session_id), digest(key.source)


def shelf(key: ThreadKey) -> Namespace:
    return *home(key), PARTS


def of_history(turn: NewTurn, idempotency_key: str | None, *, is_new: bool) -> Outgoing:
    """Return a turn of `history.append`, which goes as it is if it safely can."""
    reserved = isinstance(turn.payload, dict) and ENVELOPE in turn.payload
    said = [turn.content, turn.payload]
    if not reserved and is_plain(said) and size(said) <= ROOM:
        return _outgoing(turn, turn.content, turn.payload, idempotency_key, is_new, None)
    name = idempotency_key or f"{turn.seq} {turn.role}"
    content, sealed = _seal(turn.content, _json.encode(turn.payload), name)
    return _outgoing(turn, content, wrap(sealed.fields), idempotency_key, is_new, sealed)


def of_thread(turn: ThreadTurn, key: ThreadKey, scope: str) -> Outgoing:
    """Return a thread's turn. It counts for as long as the commit `scope` is part of the thread."""
    name, about = _key_of(key, scope, turn.ref), {"ref": turn.ref, "in": scope}
    # As text, a payload keeps the order of its keys and the form of its numbers.
    payload = turn.payload_json.decode("utf-8", "surrogatepass")
    if is_plain([turn.content, payload]) and size([turn.content, payload]) <= ROOM:
        return _outgoing(turn, turn.content, wrap(about | {"json": payload}), name, True, None)
    content, sealed = _seal(turn.content, turn.payload_json, name)
    return _outgoing(turn, content, wrap(about | sealed.fields), name, True, sealed)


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


def _seal(content: str, payload_json: bytes, name: str) -> tuple[str, Sealed]:
    shown = sealing.preview(content)
    whole = None if shown == content else content
    if whole is not None:
        # The service tells a repeat by its content, so different ones must not look alike.
        shown += f" [{digest(content)}]"
    data = _json.encode(whole) + b"\n" + payload_json
    return shown, sealing.seal(data, digest(name, content, data), ROOM - size(shown))


def _outgoing(
    turn: NewTurn | ThreadTurn,
    content: str,
    payload: Any,
    idempotency_key: str | None,
    is_new: bool,
    sealed: Sealed | None,
) -> Outgoing:
    optional = {
        "payload": payload,
        "seq": turn.seq if isinstance(turn, NewTurn) else None,
        "occurred_at": turn.occurred_at and turn.occurred_at.isoformat(),
        "idempotency_key": idempotency_key,
    }
    given = {name: value for name, value in optional.items() if value is not None}
    extract = turn.extract if turn.role == "user" else None
    return Outgoing({"role": turn.role, "content": content, **given}, extract, is_new, sealed)


def read(api: Api, key: ThreadKey, turn: Turn) -> tuple[str, bytes]:
    """Return the content and the payload's JSON of a turn that has an envelope."""
    about = envelope(turn.payload)
    with parsing("A turn"):
        if "json" in about:
            return turn.content, about["json"].encode()
        whole, _, payload = sealing.unseal(api, key.owner, shelf(key), about).partition(b"\n")
    content = _json.decode(whole)
    return turn.content if content is None else content, payload


def restore(api: Api, key: ThreadKey, turn: Turn) -> Turn:
    """Return a turn as it was written."""
    if not envelope(turn.payload):
        return turn
    content, payload = read(api, key, turn)
    return replace(turn, content=content, payload=_json.decode(payload))


def delete_parts(api: Api, key: ThreadKey, payloads: Sequence[Any]) -> None:
    for token in filter(None, (envelope(payload).get("token") for payload in payloads)):
        api.delete(key.owner, BOOKS, (*shelf(key), token))


class Sending:
    """One write of turns, in as few appends as the API allows."""

    def __init__(self, api: Api, key: ThreadKey, turns: Sequence[Outgoing]) -> None:
        self._api = api
        self._key = key
        self._turns = turns
        self.stored: list[Turn] = []
        """The service's answer for each turn so far."""

    def send(self, metadata: Mapping[str, Any] | None = None) -> None:
        api, key = self._api, self._key
        for batch, extract in _batches(self._turns):
            for turn in batch:
                if turn.sealed:
                    turn.sealed.store(api, key.owner, shelf(key))
            stored = api.append(
                key.owner,
                key.session_id,
                key.source,
                [turn.wire for turn in batch],
                extract=extract,
                metadata=metadata,
                is_new=any(turn.is_new for turn in batch),
            )
            self.stored += stored
            # A repeat with other content than the stored turn's has no use for its parts.
            sent = (turn.wire.get("payload") for turn in batch)
            unused = [p for p, kept in zip(sent, stored, strict=True) if p != kept.payload]
            delete_parts(api, key, unused)

    def take_back(self) -> None:
        """Delete what was stored, with any facts drawn from it, as far as the service allows."""
        answered = zip(self._turns, self.stored, strict=False)
        own = [t for sent, t in answered if t.created or sent.is_new]
        unanswered = [t.wire.get("payload") for t in self._turns[len(self.stored) :] if t.is_new]
        with suppress(TurnkeepError):
            self._api.delete_turns(self._key.owner, [t.id for t in own], self._key.source, True)
            delete_parts(self._api, self._key, [*(turn.payload for turn in own), *unanswered])


def _batches(turns: Sequence[Outgoing]) -> Iterator[tuple[list[Outgoing], bool]]:
    """Yield runs of turns that fit one append, and agree on `extract`, which is per append."""
    batch: list[Outgoing] = []
    extract, room = None, _APPEND_BYTES
    for turn in turns:
        width = size(turn.wire)
        disagrees = {extract, turn.extract} == {True, False}
        if batch and (disagrees or len(batch) == MAX_APPEND or width > room):
            yield batch, bool(extract)
            batch, extract, room = [], None, _APPEND_BYTES
        batch.append(turn)
        room -= width
        extract = extract if turn.extract is None else turn.extract
    if batch:
        yield batch, bool(extract)
