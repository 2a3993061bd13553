"""A chat's list of messages, for frameworks whose storage interface is such a list."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._chunks import batched
from turnkeep._errors import DataError, ValidationError
from turnkeep._keep import User
from turnkeep._parts import TurnPart
from turnkeep._types import ThreadTurn
from turnkeep._undated import undated
from turnkeep.kit.branches import Transcript, follow_conversation
from turnkeep.kit.exchange import Exchange, retry_stale_reads
from turnkeep.kit.listing import Listing
from turnkeep.kit.migration import remainder
from turnkeep.kit.users import UserOption, resolve_user
from turnkeep.threads.chat import UNSEEN_ROLES
from turnkeep.threads.views import Draft, match_in_order, turn_key

M = TypeVar("M")
P = ParamSpec("P")
T = TypeVar("T")
_Key = tuple[str, str, bytes]

_RECEIPT = "receipt"
_RUN_TIME = timedelta(minutes=2)
"""How long after its last message an unanswered exchange may still be running."""
_COPIED_AT_ONCE = 200

# The threads that each `run` has written to.
_written: WeakKeyDictionary[object, set[tuple[User, str, str]]] = WeakKeyDictionary()


def _overridable_twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Like `async_twin`, but it calls a subclass's override of the method."""

    @wraps(method)
    def dispatch(self: object, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method.__name__)(*args, **kwargs)

    return async_twin(cast(Callable[P, T], dispatch))


class MessageLog(ABC, Generic[M]):
    """A list of a framework's messages, on a thread. Subclass it to say how they are stored.

    Each message is one turn, and is stored once. Where the `Keep` batches, a user's message is
    held until its answer, so that a whole exchange is one write. Making a log does no I/O, and any
    number of them, in any process, may share a session.

    Args:
        user: A `User`, or a function that returns one. It is asked once, here.
        session_id: The history session that holds the messages.
        run: The framework's object for its current run or step, which is held weakly. Where the
            `Keep` batches, calls that follow a write of the same run do not ask the store again.
    """

    source: ClassVar[str]
    """The framework's name. Each source has its own threads."""

    def __init__(self, user: UserOption, session_id: str, *, run: object = None) -> None:
        self.user = resolve_user(user)
        self.thread = self.user.thread(session_id, source=self.source)
        self._key = self.user, self.source, session_id
        self._run = run
        try:
            if run is not None:
                _written.get(run)
        except TypeError:
            raise ValidationError(
                "run must be a hashable object that can be held weakly, such as the framework's "
                f"context, not {type(run).__name__}"
            ) from None

    @abstractmethod
    def encode(self, message: M) -> tuple[str, str, dict[str, Any] | None]:
        """Return `(role, content, payload)`. Only the user's own words may have the role `user`."""

    @abstractmethod
    def decode(self, turn: ThreadTurn) -> M:
        """Return a new message that equals the one encoded. Ignore a `"receipt"` in the payload."""

    @abstractmethod
    def is_answer(self, message: M) -> bool:
        """Return whether the message ends an exchange: it is the model's, and calls no tool."""

    def speaker(self, message: M) -> str | None:
        """Return who said a user's message, if it names them. By default it is the log's user."""
        return None

    def parts(self, message: M) -> Iterable[TurnPart]:
        """Return the message's tool calls, tool results and attachments. By default it has none."""
        return ()

    @_check.checks_flags
    def list(self, *, archived: bool | None = False, part: slice = slice(None)) -> builtins.list[M]:
        """Return new copies of the messages, oldest first, or of that `part` of them."""
        listing = self.listing()
        return self.messages(listing, listing.select(archived=archived)[part])

    def list_with_receipts(self) -> builtins.list[tuple[M, Any]]:
        """Return each message of `list` with the receipt that `append` gave it, or None."""
        listing = self.listing()
        turns = [listing.turns[ref] for ref in listing.select()]
        return [(self.decode(turn), (turn.payload or {}).get(_RECEIPT)) for turn in turns]

    @_check.checks_flags
    def append(self, messages: Iterable[M], *, receipt: Any = None, end: bool = True) -> None:
        """Add messages together. If one cannot be stored, none is.

        A user's message at the end opens an exchange, and an answer ends it unless `end` is false.
        `receipt` is JSON about the prompt that they answer, kept with the assistant's first one.
        """
        if not (messages := _check.many(messages, "messages")):
            return
        turns, exchange = [self.encode(message) for message in messages], self._exchange()
        if turns[-1][0] in ("user", "prompt"):
            exchange.hold()
        with exchange.write() as draft:
            for message, (role, content, payload) in zip(messages, turns, strict=True):
                if receipt is not None and role == "assistant":
                    payload, receipt = (payload or {}) | {_RECEIPT: receipt}, None
                # Dated here, so that an edit finds the date on the cached turn.
                now, parts = datetime.now(UTC), self.parts(message)
                speaker = draft.speaker_named(self.speaker(message))
                draft.add(role, content, payload, occurred_at=now, speaker=speaker, parts=parts)
            if self.is_answer(messages[-1]):
                draft.set_waiting([])
        self._note_write()
        if end and self.is_answer(messages[-1]):
            exchange.end()

    @_check.checks_flags
    def replace(self, messages: Iterable[M], *, archived: bool = False) -> None:
        """List exactly these messages. History gains those that are new, and loses nothing.

        Memory follows the change, as in `follow_conversation`. A shorter, answered chat that keeps
        none of the user's messages is a new one, and takes nothing back. Nor does a run whose list
        lacks an exchange that another run has not finished.
        """
        messages = _check.many(messages, "messages")

        def change(draft: Draft, listing: Listing) -> None:
            refs, now = self._add_missing(draft, listing, messages)
            # A summarising buffer clears its list and sets it again, and that is no change.
            cleared = [] if set(listing.cleared or ()).isdisjoint(refs) else listing.cleared or []
            is_stale = self._run is not None and all(ref in listing.turns for ref in refs)
            racing = {*self._running(listing)}.difference(refs) if is_stale else set()
            earlier = [ref for ref in cleared + listing.refs if ref not in racing]
            starts_over = _starts_over(before := listing.transcript(earlier), now)
            if not cleared:
                follow_conversation(draft, [] if starts_over else before, now)
            added = [ref for ref in refs if ref not in listing.turns]
            only_appends = refs == listing.refs + added and (listing.exists or added)
            if not only_appends or archived or listing.archived or listing.cleared is not None:
                is_summary = any(t[0] in UNSEEN_ROLES and t not in before for t in now)
                draft.follow(earlier, refs, rewound=starts_over and not is_summary)
                listing.refs, listing.cleared = refs, None
                listing.archived = set(refs) if archived else set()
                listing.save(draft)

        self.update(change, through=self._run is None)

    def copy_in(
        self,
        messages: Iterable[M],
        *,
        dates: Sequence[datetime | None] | None = None,
        archived: Collection[int] = (),
        retracted: Collection[int] = (),
    ) -> None:
        """For `migrate`: append what the log lacks of another store's chat, and check the copy.

        `dates` says when each message was said, and None that it is `undated`. `archived` and
        `retracted` hold positions: memory does not learn from the second. Raise `DataError` if the
        chat has changed on both sides.
        """
        messages = _check.many(messages, "messages")
        turns = [self.encode(message) for message in messages]
        keys = [turn_key(*turn) for turn in turns]

        def missing() -> range:
            # The check must read what was stored, not what was cached on the way.
            self.thread.invalidate()
            listing = self.listing()
            held = {ref: turn_key(*self.encode(self.decode(t))) for ref, t in listing.turns.items()}
            # By history and not by the list, which may have been trimmed or cleared since.
            if Counter(keys) <= Counter(held.values()):
                return range(0)
            listed = [held[ref] for ref in [*(listing.cleared or ()), *listing.refs]]
            return range(len(keys) - len(remainder(keys, listed)), len(keys))

        def add(positions: Sequence[int], draft: Draft, listing: Listing) -> None:
            if len(listing.refs) != positions[0]:
                raise DataError("its copy has been cleared or written to since it was made")
            for i in positions:
                said_at = (dates and dates[i]) or undated()
                speaker = draft.speaker_named(self.speaker(messages[i]))
                listing.refs.append(
                    draft.add(
                        *turns[i],
                        occurred_at=said_at,
                        speaker=speaker,
                        parts=self.parts(messages[i]),
                    )
                )
            draft.retract(listing.refs[i] for i in positions if i in retracted)
            if archived:
                listing.archived.update(listing.refs[i] for i in archived if i <= positions[-1])
                listing.save(draft)

        if lacking := missing():
            for positions in batched(lacking, _COPIED_AT_ONCE):
                self.update(partial(add, positions))
            if missing():
                raise DataError("it differs from its copy")

    def _running(self, listing: Listing) -> builtins.list[str]:
        """Return the refs of the last exchange, if a run may still be working on it."""
        if not listing.refs:
            return []
        last = listing.turns[listing.refs[-1]]
        is_recent = last.occurred_at and datetime.now(UTC) - last.occurred_at < _RUN_TIME
        if not is_recent or self.is_answer(self.decode(last)):
            return []
        asked = (i for i, ref in enumerate(listing.refs) if listing.turns[ref].role == "user")
        return listing.refs[max(asked, default=len(listing.refs)) :]

    def clear(self) -> builtins.list[M] | None:
        """List nothing, and leave history alone. Return what was listed, or None for no list."""

        def change(draft: Draft, listing: Listing) -> builtins.list[M] | None:
            if not listing.exists:
                return None
            messages = self.messages(listing, listing.select())
            listing.refs, listing.cleared = [], listing.refs
            draft.clear_chat()
            listing.save(draft)
            return messages

        return self.update(change, through=self._run is None)

    @_check.checks_flags
    def remove(self, part: slice, *, archived: bool | None = False) -> builtins.list[M]:
        """Delete a part of the list, from history too, and return it. Its facts stay."""
        return self.update(lambda draft, listing: self._remove(draft, listing, part, archived))

    @_check.checks_flags
    def pop(self, index: int = -1, *, archived: bool | None = False) -> M | None:
        """Like `remove`, for one message. Return it, or None if there is none at `index`.

        Popping a user's message takes its facts back, as a rollback or a redaction. Popping their
        oldest one while later messages remain is trimming, and does not.
        """
        part = slice(index, index + 1 or None)

        def change(draft: Draft, listing: Listing) -> builtins.list[M]:
            popped = listing.select(archived=archived)[part]
            before, is_last = listing.transcript(listing.refs), popped == listing.refs[-1:]
            now = listing.transcript(ref for ref in listing.refs if ref not in popped)
            follow_conversation(draft, before, now, rewound=is_last, redacted=True)
            if is_last:
                # Compared as text, words that were also said earlier would seem to stand.
                draft.retract(ref for ref in popped if listing.turns[ref].role == "user")
            return self._remove(draft, listing, part, archived)

        return next(iter(self.update(change)), None)

    def _remove(
        self, draft: Draft, listing: Listing, part: slice, archived: bool | None
    ) -> builtins.list[M]:
        refs = listing.select(archived=archived)[part]
        draft.delete_turns(refs)
        if refs and listing.cleared is not None:
            listing.cleared = None
            listing.save(draft)
        return self.messages(listing, refs)

    @_check.checks_flags
    def delete(self, *, delete_derived_facts: bool = False) -> None:
        """Delete the session, with its records and working memory. By default its facts stay."""
        self.user.history.delete(
            self.thread.session_id, source=self.source, delete_derived_facts=delete_derived_facts
        )
        if self._run is not None:
            _written.pop(self._run, None)

    def end(self) -> None:
        """Send what is held. Call it when a run stops without an answer, if the framework tells."""
        self.thread.end()

    @retry_stale_reads
    def listing(self) -> Listing:
        """Return the list as refs, which costs no decoding."""
        with self._exchange().read() as view:
            return Listing(view)

    def messages(self, listing: Listing, refs: Iterable[str]) -> builtins.list[M]:
        """Return new copies of the messages with these refs."""
        return [self.decode(listing.turns[ref]) for ref in refs]

    @_check.checks_flags
    def update(self, change: Callable[[Draft, Listing], T], *, through: bool = True) -> T:
        """Run `change`, for an edit that no other method makes, as `Exchange.update` does."""
        # A rival's append does not show as a conflict, so an edit that is sent now reads afresh.
        exchange = Exchange(self.thread) if through else self._exchange()
        result = exchange.update(lambda draft: change(draft, Listing(draft)), through=through)
        self._note_write()
        return result

    alist = _overridable_twin(list)
    alist_with_receipts = _overridable_twin(list_with_receipts)
    aappend = _overridable_twin(append)
    areplace = _overridable_twin(replace)
    acopy_in = _overridable_twin(copy_in)
    aclear = _overridable_twin(clear)
    aremove = _overridable_twin(remove)
    apop = _overridable_twin(pop)
    adelete = _overridable_twin(delete)
    aend = _overridable_twin(end)
    alisting = _overridable_twin(listing)
    aupdate = _overridable_twin(update)

    def _exchange(self) -> Exchange:
        has_written = self._run is not None and self._key in _written.get(self._run, ())
        return Exchange(self.thread, fresh=has_written)

    def _note_write(self) -> None:
        if self._run is not None and self.user.keep.batch:
            _written.setdefault(self._run, set()).add(self._key)

    def _add_missing(
        self, draft: Draft, listing: Listing, messages: Sequence[M]
    ) -> tuple[builtins.list[str], Transcript]:
        """Return each message's ref, and their transcript. Listed turns are reused in order."""
        encoded = [self.encode(message) for message in messages]
        keys = [turn_key(*turn) for turn in encoded]
        stored = self._stored_as(set(keys), listing.turns.values())
        known = [*(listing.cleared or ()), *listing.refs]
        positions = match_in_order(keys, map(stored.get, known))
        originals = {key: listing.turns[ref] for ref, key in stored.items()}
        said = {(t.content, t.speaker) for t in listing.turns.values() if t.role == "user"}
        last_kept = max((i for i, ref in enumerate(known) if ref in stored), default=-1)

        refs, transcript, start = [], [], 0
        for message, key, (role, content, payload) in zip(messages, keys, encoded, strict=True):
            if (position := next(positions)) is not None:
                refs.append(known[position])
                transcript += listing.transcript(refs[-1:])
                start = position + 1
                continue
            if original := originals.get(key):
                # It was moved or brought back. A tool's words must not become the user's.
                role, payload = original.role, original.payload
            # An edit keeps its message's date, or it would outrank what the user has said since.
            is_edit = start < last_kept and known[start] not in stored
            edited = listing.turns[known[start]] if is_edit else None
            said_at = edited.occurred_at if edited and edited.role == role else None
            speaker = draft.speaker_named(self.speaker(message)) if role == "user" else None
            # Words that are extracted again would bring back a fact that has been replaced.
            is_new = (content, speaker) not in said
            refs.append(
                draft.add(
                    role,
                    content,
                    payload,
                    extract=is_new,
                    occurred_at=said_at,
                    speaker=speaker,
                    parts=self.parts(message),
                )
            )
            transcript.append((role, content, speaker))
        return refs, transcript

    def _stored_as(self, wanted: set[_Key], turns: Iterable[ThreadTurn]) -> dict[str, _Key]:
        """Return, by ref, which of the wanted messages each turn holds.

        A turn with other bytes may hold the same message, for it has a receipt or was written by
        an older `encode`. So one with the same text is decoded, and encoded again. So is one
        whose text has a `ValueCodec`'s objects in it, as a tool call's arguments may.
        """
        texts, found = {content for _, content, _ in wanted}, {}
        for turn in turns:
            key = turn.role, turn.content, turn.payload_json
            if key not in wanted and (turn.content in texts or '{"$": ' in turn.content):
                with suppress(DataError, ValidationError):
                    key = turn_key(*self.encode(self.decode(turn)))
            if key in wanted:
                found[turn.ref] = key
        return found

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.user!r}, {self.thread.session_id!r})"


def _starts_over(before: Transcript, now: Transcript) -> bool:
    old, new = ([turn[1] for turn in turns if turn[0] == "user"] for turns in (before, now))
    # A list that ends with the user's words is an edit of them, on its way to a new answer.
    is_answered = not now or now[-1][0] != "user"
    return is_answered and len(new) < len(old) and set(old).isdisjoint(new)
