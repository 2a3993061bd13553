"""Stores other products' chats: in one named session, or each in a session of its own."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import IO, Any

from turnkeep import _check, _json
from turnkeep._backend import WORKING_SOURCE, NewTurn, Owner
from turnkeep._errors import ValidationError
from turnkeep._keep import User
from turnkeep._messages import read_turn, speaker_of
from turnkeep._transfer import Entry, Loaded
from turnkeep._undated import is_undated, undated
from turnkeep.threads.marks import DETAILS
from turnkeep_backends.transfer.disk_map import DiskMap
from turnkeep_backends.transfer.entries import record_entry
from turnkeep_tools.transfer.files import at, read_objects
from turnkeep_tools.transfer.shapes import (
    Conversation,
    conversations,
    message_id,
    owner_of,
    read_message,
)
from turnkeep_tools.transfer.times import read_time

_BATCH = 100
_ROLES = ("user", "assistant", "system", "developer", "tool", "function")
_NO_TEXT = "have no text, as with a tool call or an image. What they hold is in their payload"
_NO_DATE = "have no date, so they count as older than all that is dated"
_OTHER_ROLE = "have a role that is neither the user's nor the assistant's, and teach nothing"
_PRIVATE = "are in a chat that is marked as not to be remembered, and teach nothing"
_ABANDONED = "had been imported before from a branch that is now abandoned, and were deleted"

Progress = Callable[[Loaded], object]


class Transcripts:
    """The chats in a file. Nothing is stored until all of it has been checked."""

    def __init__(
        self, file: IO[bytes], *, digest: Callable[[str], str], day_first: bool | None
    ) -> None:
        self._file = file
        self._digest = digest
        self._day_first = day_first
        self._counts: Counter[str] = Counter()
        self._owner: str | None = None
        self._abandoned: dict[str, set[str]] = {}
        """By session, the ids of the messages that are off its current branch."""
        self._title: str | None = None

    @property
    def notes(self) -> list[str]:
        """What a reader should know of the messages, once they have been stored."""
        counts = (+self._counts).items()
        return [f"{count:,} of the messages {remark}." for remark, count in counts]

    def append(self, user: User, session_id: str, rate: float | None, progress: Progress) -> Loaded:
        """Add all the messages to one session, at up to `rate` a second."""
        loaded = Loaded(remaining=sum(1 for _ in self._as_one_session(session_id)))
        messages, started = self._as_one_session(session_id), time.monotonic()
        size = _BATCH if rate is None else max(1, int(min(_BATCH, rate / 4)))
        while batch := list(islice(messages, size)):
            _pace(started, loaded, rate)
            stored = 0
            for is_private, run in groupby(batch, lambda pair: pair[1]):
                turns = [message for message, _ in run]
                appended = user.history.append(session_id, turns, extract=not is_private)
                stored += sum(turn.created for turn in appended)
            loaded = Loaded(
                stored=loaded.stored + stored,
                present=loaded.present + len(batch) - stored,
                remaining=loaded.remaining - len(batch),
            )
            progress(loaded)
        if self._title and not ((held := user.history.session(session_id)) and held.title):
            user.history.update(session_id, title=self._title)
        self._delete_abandoned(user)
        return loaded

    def load(self, user: User, rate: float | None, progress: Progress) -> Loaded:
        """Store each conversation as a session, with its own id, title and dates."""
        started = time.monotonic()

        def paced(loaded: Loaded) -> None:
            progress(loaded)
            if loaded.remaining:
                _pace(started, loaded, rate)

        entries = self._entries(Owner(user.tenant, user.id))
        loaded = user.keep.load(entries, tenant=user.tenant, progress=paced)
        if loaded.present:
            self._delete_abandoned(user)
        return loaded

    def _delete_abandoned(self, user: User) -> None:
        """Delete what an earlier import stored of the branches that the user has left since."""
        for session_id, abandoned in self._abandoned.items():
            turns = user.history.list(session_id, source="api")
            if ids := [turn.id for turn in turns if message_id(turn.payload) in abandoned]:
                user.history.delete(ids=ids, delete_derived_facts=True)
                self._counts[_ABANDONED] += len(ids)

    def _check_owner(self, owner: str | None) -> None:
        self._owner = self._owner or owner
        if owner not in (None, self._owner):
            raise ValidationError(
                f"the file has the chats of several users, {self._owner!r:.60} and {owner!r:.60}. "
                "Split it, and import each part with its own --user."
            )

    def _conversations(self) -> Iterator[tuple[str, Conversation]]:
        self._counts, is_empty = Counter(), True
        for place, value in read_objects(self._file):
            with at(place):
                found = list(conversations(value))
            for conversation in found:
                self._counts += conversation.left_out
                if conversation.messages:
                    is_empty = False
                    yield place, conversation
        if is_empty:
            raise ValidationError("The file holds no messages")

    def _as_one_session(self, session_id: str) -> Iterator[tuple[dict[str, Any], bool]]:
        """Yield each message, and whether it is private."""
        wholes = 0
        with DiskMap() as keys:
            sequence = _Sequence(self._digest, keys)
            for place, conversation in self._conversations():
                if (wholes := wholes + (not (conversation.is_loose or conversation.is_plain))) > 1:
                    raise ValidationError(
                        "The file has several conversations. Leave out --session, and each "
                        "becomes a session of its own."
                    )
                self._title = self._title or conversation.title
                if conversation.abandoned:
                    self._abandoned[session_id] = conversation.abandoned
                for message, turn in self._turns(place, conversation, sequence):
                    named: dict[str, Any] = {"occurred_at": turn.occurred_at}
                    named |= {"idempotency_key": turn.idempotency_key}
                    yield message | named, conversation.is_private

    def _turns(
        self, place: str, conversation: Conversation, sequence: "_Sequence"
    ) -> Iterator[tuple[dict[str, Any], NewTurn]]:
        with at(place):
            started = read_time(conversation.started, day_first=self._day_first)
            self._check_owner(conversation.owner)
        sequence.latest = started or sequence.latest
        for number, fields in enumerate(conversation.messages, 1):
            with at(place if conversation.is_loose else f"{place}, message {number}"):
                message, written = read_message(fields)
                message["occurred_at"] = read_time(written, day_first=self._day_first)
                turn = read_turn(message, "message", extract=not conversation.is_private)
                turn = sequence.add(turn)
                if turn.role == "user" and not speaker_of(turn.payload):
                    self._check_owner(owner_of(fields))
            # A service's own id outlasts the changes that it makes to its other fields.
            # It reveals no text, so its hash needs no secret and is the same in every database.
            is_from_service = not (conversation.is_loose or conversation.is_plain)
            if is_from_service and (name := message_id(fields)):
                key = hashlib.sha256(_json.encode(name)).hexdigest()[:32]
                turn = replace(turn, idempotency_key=f"import:{key}")
            self._counts[_PRIVATE] += conversation.is_private
            self._counts[_NO_TEXT] += not turn.content.strip()
            self._counts[_NO_DATE] += is_undated(turn.occurred_at)
            self._counts[_OTHER_ROLE] += turn.role not in _ROLES
            yield message, turn

    def _entries(self, owner: Owner) -> Iterator[Entry]:
        yield {"type": "user", "tenant": owner.tenant, "user": owner.user}
        openings: dict[str, str | None] = {}
        for place, conversation in self._conversations():
            if conversation.is_loose:
                raise ValidationError(f"{place} is a message on its own, which needs --session")
            with DiskMap() as keys:
                sequence = _Sequence(self._digest, keys)
                turns = [turn for _, turn in self._turns(place, conversation, sequence)]
            with at(place):
                name = _check.name(conversation.id or _name(turns, openings), "its id")
                opening = turns[0].idempotency_key
                if openings.setdefault(name, opening) != opening:
                    raise ValidationError(f"another conversation has its id, {name!r:.60}")
            if conversation.abandoned:
                self._abandoned[name] = conversation.abandoned
            if conversation.is_private:
                yield {"type": "settings", "session": name, "remember": False}
            yield from _session(owner, name, conversation.title, turns)


class _Sequence:
    """Gives each turn of a session a key and a time.

    The key is a hash chain over the turns that share its timestamp, or have none. So a file that
    has grown adds only its new turns, while "yes" said twice stays two.
    """

    def __init__(self, digest: Callable[[str], str], last_keys: DiskMap) -> None:
        self._digest = digest
        self._last_keys = last_keys
        self._key = self._time = ""
        self.latest: datetime | None = None
        """The time for a turn that has none."""

    def add(self, turn: NewTurn) -> NewTurn:
        its_time = turn.occurred_at and turn.occurred_at.astimezone(UTC).isoformat()
        if its_time and its_time != self._time:
            self._last_keys.add([self._time], self._key)
            self._key = self._last_keys.first([its_time], remove=True) or its_time
            self._time = its_time
        self._key = self._digest(_json.text([self._key, turn.role, turn.content, turn.payload]))
        self.latest = turn.occurred_at or self.latest
        key = turn.idempotency_key or f"import:{self._key}"
        return replace(turn, idempotency_key=key, occurred_at=self.latest or undated())


def _name(turns: list[NewTurn], taken: Container[str]) -> str | None:
    """Name a conversation that has no id, so that it keeps its name as it grows if it can."""
    first = next((turn for turn in turns if turn.role == "user"), turns[0])
    # Many chats open with the same words, but hardly at the same time of day.
    if (when := first.occurred_at) and not is_undated(when) and (when.hour or when.minute):
        stamp = f"{first.idempotency_key}@{when.timestamp():.0f}"
        if stamp not in taken:
            return stamp
    return turns[-1].idempotency_key


def _session(owner: Owner, name: str, title: str | None, turns: list[NewTurn]) -> Iterator[Entry]:
    now = datetime.now(UTC)
    times = [now if is_undated(turn.occurred_at) else turn.occurred_at or now for turn in turns]
    session = {"type": "session", "session": name, "pinned": False, "claimed": False}
    session |= {"created_at": min(times).isoformat(), "updated_at": max(times).isoformat()}
    yield session | {"source": "api"}
    if title:
        yield session | {"source": WORKING_SOURCE, "revision": "import"}
        details = _json.encode({"title": title, "metadata": {}})
        yield record_entry(name, WORKING_SOURCE, DETAILS, details)
    for turn, created_at in zip(turns, times, strict=True):
        yield {
            "type": "turn",
            "id": f"{name:.200} {turn.idempotency_key}",
            "session": name,
            "source": "api",
            **{field: getattr(turn, field) for field in _TURN_FIELDS},
            "speaker": owner.speaker_named(speaker_of(turn.payload)),
            "occurred_at": turn.occurred_at and turn.occurred_at.isoformat(),
            "created_at": created_at.isoformat(),
        }


_TURN_FIELDS = ("role", "content", "payload", "seq", "idempotency_key", "extract")


def _pace(started: float, loaded: Loaded, rate: float | None) -> None:
    if rate is not None:
        time.sleep(max(0, started + loaded.stored / rate - time.monotonic()))
