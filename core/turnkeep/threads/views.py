"""What the blocks of `Thread.read` and `Thread.write` work with."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from turnkeep import _check, _json, _parts
from turnkeep._backend import Commit, KeyRange, Owner
from turnkeep._errors import ValidationError
from turnkeep._types import ThreadTurn
from turnkeep.threads import chat, marks
from turnkeep.threads.lists import KEY_PREFIX, mint
from turnkeep.threads.replica import Replica

MAX_REF_BYTES = 100

_FIRST_KEY = chr(ord(KEY_PREFIX) + 1)
_LAST_CHARACTER = "\U0010ffff"
_BYTES, _JSON = b"b", b"j"


class _RawRecords:
    """Reads the records that hold lists, whose keys a `View` refuses."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.get = replica.get

    def under(self, prefix: str) -> list[tuple[str, bytes]]:
        return self._replica.scan(KeyRange(prefix, prefix + _LAST_CHARACTER))


class View:
    """A thread's records and turns, with those of the open exchange. Valid only in its block.

    A record is bytes or a JSON value. Every read returns objects that the caller may change.
    """

    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    @property
    def revision(self) -> str | None:
        """A token that changes whenever the records do, or None if there is no such thread."""
        return self._replica.revision

    @property
    def memo(self) -> dict[Any, Any]:
        """A place for what an adapter works out from this thread, such as decoded messages.

        It lasts while the thread is cached, and is emptied when a turn or a record is removed or
        a write fails. It is not emptied when another process adds or replaces one, so keep only
        what cannot change, and no more than a small multiple of the turns.
        """
        return self._replica.memo

    @property
    def waiting(self) -> list[Any]:
        """What the thread waits for a person to answer. A draft shows its own `set_waiting`."""
        return list(self._mark(marks.WAITING) or ())

    @property
    def details(self) -> dict[str, Any]:
        """The session's `title` and `metadata`, if set. Only `History.details_thread` has them."""
        return dict(self._mark(marks.DETAILS) or {})

    def _mark(self, key: str) -> Any:
        return _json.decode(self._replica.get([key]).get(key, b"null"))

    def get(self, key: str) -> Any:
        """Return a record, or None."""
        value = self._replica.get([_key(key)]).get(key)
        return None if value is None else _decode(value)

    def get_many(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return those of the records that exist."""
        found = self._replica.get([_key(key) for key in keys])
        return {key: _decode(value) for key, value in found.items()}

    @_check.checks_flags
    def records(
        self,
        prefix: str = "",
        *,
        since: str | None = None,
        before: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> list[tuple[str, Any]]:
        """Return records under `prefix` in key order, from `since` up to but not `before`."""
        start = max(prefix, _FIRST_KEY if since is None else _key(since))
        stop = (prefix and _key(prefix)) + _LAST_CHARACTER
        stop = stop if before is None else min(stop, _key(before))
        keys = KeyRange(start, stop, reverse, _check.limit(limit))
        return [(key, _decode(value)) for key, value in self._replica.scan(keys)]

    def turns(self, refs: Sequence[str]) -> list[ThreadTurn]:
        """Return the turns with these refs. Raise `DataError` if any is gone."""
        return self._replica.turns(refs)

    def log(self) -> list[ThreadTurn]:
        """Return all of the thread's turns, in the order they were stored."""
        return self._replica.log()

    def load_list(self, handle: str) -> list[str]:
        """Return the refs that `Draft.save_list` stored."""
        return self._replica.lists.load(handle, _RawRecords(self._replica)).copy()


class Draft(View):
    """A view that also gathers one commit. Its reads do not show what it has gathered."""

    def __init__(self, replica: Replica, commit: Commit, owner: Owner) -> None:
        super().__init__(replica)
        self._owner = owner
        self._commit = commit

    @property
    def owner_id(self) -> str:
        """The id of the user whose thread this is."""
        return self._owner.user

    def speaker_named(self, name: str | None) -> str | None:
        """Return the `speaker` for a message's display name: None if it is the owner's.

        "Ann Lee" and "Ann" are names of the user `ann`. Do not pass a user's id, which is exact.
        """
        return self._owner.speaker_named(name)

    @_check.checks_flags
    def add(
        self,
        role: str,
        content: str,
        payload: Any = None,
        *,
        extract: bool = True,
        ref: str | None = None,
        occurred_at: _check.When | None = None,
        speaker: str | None = None,
        parts: Iterable[_parts.TurnPart] = (),
        aside: bool = False,
    ) -> str:
        """Add a turn and return its ref. One under a `ref` that is taken is not stored again.

        Only the user's own words may have the role `user`, because that role is extracted. Pass
        `extract=False` for a copy or a replay. `speaker` says whose words they are: the id of the
        user that the run named, or else what `speaker_named` returns. None is the thread's owner.

        `parts` are its tool calls, results and attachments. A long value in them that is also in
        `content` or `payload` is not stored again. `aside` keeps a turn out of the current chat,
        as for a sub-agent's, and writes a record.
        """
        role = _check.role(role, "role")
        speaker = None if speaker is None else _check.name(speaker, "speaker")
        turn = ThreadTurn(
            mint() if ref is None else _check.name(ref, "ref", MAX_REF_BYTES),
            role,
            _check.text(content, "content"),
            _json.encode_checked(payload, "payload"),
            _check.when(occurred_at, "occurred_at"),
            extract and role == "user",
            self._owner.other(speaker) if role == "user" else None,
            _parts.pack(parts, content, payload),
        )
        self._commit.turns.append(turn)
        if aside:
            self._put_places({turn.ref: {"aside": True}})
        return turn.ref

    @_check.checks_flags
    def add_missing(
        self,
        messages: Iterable[tuple[str, str, Any]],
        known: Sequence[str],
        *,
        extract: bool = True,
    ) -> list[str]:
        """Return a ref for each `(role, content, payload)`, adding those that `match` lacks."""
        messages = list(messages)
        found = zip(self.match(messages, known), messages, strict=True)
        return [ref or self.add(*message, extract=extract) for ref, message in found]

    def match(
        self, messages: Iterable[tuple[str, str, Any]], known: Sequence[str]
    ) -> list[str | None]:
        """Return the ref among `known` of each `(role, content, payload)`, or None if it is new.

        Messages are matched with the known turns in order, each turn once, so equal words at two
        positions stay two turns.
        """
        stored = ((turn.role, turn.content, turn.payload_json) for turn in self.turns(known))
        found = match_in_order((turn_key(*message) for message in messages), stored)
        return [None if position is None else known[position] for position in found]

    def save_list(self, refs: Iterable[str], *, base: str | None = None) -> str:
        """Store a list of refs, and return a short handle for a record to hold.

        Only its difference from the list `base` takes space. Lists last as long as the thread.
        """
        records, put = _RawRecords(self._replica), self._commit.records.__setitem__
        return self._replica.lists.save(list(refs), base, records, put)

    def put(self, key: str, value: Any) -> None:
        """Set a record to bytes or to a JSON value."""
        if isinstance(value, bytes):
            _json.check_size(len(value), "A record")
            self._commit.records[_key(key)] = _BYTES + value
        else:
            self._commit.records[_key(key)] = _JSON + _json.encode_checked(value, "record")

    def delete(self, keys: Iterable[str]) -> None:
        """Delete records. A commit that deletes is never held."""
        self._commit.records |= dict.fromkeys(map(_key, _check.many(keys, "keys")))

    def delete_turns(self, refs: Iterable[str]) -> None:
        """Delete turns from history. Their facts stay, unless the turns were retracted."""
        self._commit.removed_turns += _check.names(refs, "refs")

    def set_waiting(self, questions: Iterable[Any]) -> None:
        """Say what the thread waits for a person to answer, as small JSON values; `[]` for nothing.

        It writes a record, unless the thread was not waiting and still is not.
        """
        if (questions := _check.many(questions, "questions")) or self.waiting:
            self._commit.records[marks.WAITING] = _json.encode_checked(questions, "questions")

    def update_details(self, changes: Mapping[str, Any]) -> None:
        """In the thread `History.details_thread`, set the session's `title` or `metadata`."""
        details = self.details | _check.json_object(changes, "details")
        if not _json.same(details, self.details):
            self._commit.records[marks.DETAILS] = _json.encode(details)

    def _mark(self, key: str) -> Any:
        gathered = self._commit.records.get(key)
        return super()._mark(key) if gathered is None else _json.decode(gathered)

    @_check.checks_flags
    def follow(self, before: Sequence[str], now: Sequence[str], *, rewound: bool = False) -> None:
        """Make the current chat follow a change in the refs that the conversation lists.

        Turns leave the chat if others stand in their place, or if the conversation goes on from a
        point before them. Turns that only make room, for later ones or for a summary, stay.
        `rewound` says that the application chose an earlier point or another branch.

        It reads the whole log, and an append does not need it.
        """
        roles = {turn.ref: turn.role for turn in (*self.log(), *self._commit.turns)}
        self._put_places(chat.follow(roles, self._places(), before, now, rewound))

    def reveal(self, refs: Iterable[str]) -> None:
        """Bring into the current chat those of these turns that were added `aside`."""
        places = self._places()
        self._put_places({ref: {} for ref in refs if "aside" in places.get(ref, ())})

    def clear_chat(self) -> None:
        """Start the current chat afresh. A `follow` from the turns before it undoes that."""
        for last in self.log()[-1:]:
            place = self._mark(marks.PLACES + last.ref) or {}
            self._put_places({last.ref: place | {"cleared": True}})

    def _places(self) -> chat.Places:
        gathered = self._commit.records.items()
        records = dict(_RawRecords(self._replica).under(marks.PLACES))
        records |= {key: value for key, value in gathered if value and key.startswith(marks.PLACES)}
        return chat.read_places(records)

    def _put_places(self, places: chat.Places) -> None:
        for ref, place in places.items():
            self._commit.records[marks.PLACES + ref] = _json.encode(place)

    def retract(self, refs: Iterable[str]) -> None:
        """Take turns back: they stay in history, but no fact or quote rests on them.

        For an edit, a redaction, a fork or a blocked message. An unknown ref is ignored.
        """
        self._commit.retracted |= dict.fromkeys(_check.names(refs, "refs"), True)

    def restore(self, refs: Iterable[str]) -> None:
        """Undo `retract`. What the turns taught comes back, unless it has been forgotten."""
        self._commit.retracted |= dict.fromkeys(_check.names(refs, "refs"), False)


def turn_key(role: str, content: str, payload: Any) -> tuple[str, str, bytes]:
    """Return what a message has in common with the turn that stores it."""
    return _check.role(role, "role"), content, _json.encode_checked(payload, "payload")


def match_in_order(wanted: Iterable[Hashable], known: Iterable[Hashable]) -> Iterator[int | None]:
    """Yield the position of each wanted key among the known ones after the last match, or None."""
    positions = defaultdict(list)
    for position, key in enumerate(known):
        positions[key].append(position)
    start = 0
    for key in wanted:
        if (at := bisect_left(positions[key], start)) < len(positions[key]):
            start = positions[key][at] + 1
            yield start - 1
        else:
            yield None


def _key(key: str) -> str:
    if _check.name(key, "A record's key", _check.MAX_RECORD_KEY_BYTES) < _FIRST_KEY:
        raise ValidationError("A record's key must not start with '!', a space or a control code")
    return key


def _decode(value: bytes) -> Any:
    return value[1:] if value[:1] == _BYTES else _json.decode(value[1:])
