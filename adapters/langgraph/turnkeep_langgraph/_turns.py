"""Stores each message once, as a turn, however many values hold it.

A value holds a *pointer* in a message's place:

- `ref`: the message that this turn holds.
- `ref:payload`: a message with that turn's text and this payload. The dict in a graph's input and
  the `HumanMessage` made from it share a turn this way.
- `:packed`: something in a list of messages that is not one, such as a `RemoveMessage`.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress, count
from operator import attrgetter, not_
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage
from ormsgpack import unpackb

from turnkeep import DataError, Draft, ThreadTurn, View
from turnkeep.kit import TurnPart, UnstorableError, as_speaker
from turnkeep_langgraph import _payloads
from turnkeep_langgraph._collector import gc_paused
from turnkeep_langgraph._compat import restore_model
from turnkeep_langgraph._shapes import (
    id_of,
    is_message,
    is_pair,
    name_of,
    parts_of,
    role_of,
    text_of,
)
from turnkeep_langgraph._values import SerdeOptions, Values, pack_plain

_INLINE_POINTERS = 3
_ANCHORS = 4
# From this length on, MessagePack starts a list with 3 bytes, or with 5.
_LONG = 16
_STOCK = frozenset(_payloads.STOCK_CLASSES.values())
_extra_of = attrgetter("__pydantic_extra__")


@dataclass(slots=True)
class Authorship:
    """Tells the user's own words from what a node put in a human message."""

    typed: Literal["all", "first", "none"] = "none"
    """Which of the new human messages the user typed."""
    answers: Collection[str] = ()
    """What the user answered to interrupts."""
    input_of: str | None = None
    """The id of the checkpoint whose input this is."""
    extract: bool = True
    said_at: str | None = None
    """When the messages were said, if that was not now."""
    speaker: str | None = None
    """The user whom the run named."""
    examples: set[str] = field(default_factory=set)
    """The texts of the few-shot examples."""
    given: list[str] = field(default_factory=list)
    """The user's texts in an input that is not saved, until each has been met."""

    def take(self, text: str) -> bool:
        """Whether a text was given. After the last of those, new messages are the nodes'."""
        if is_given := text in self.given:
            position = self.given.index(text)
            if position == len(self.given) - 1:
                self.typed = "none"
            del self.given[position]
        return is_given

    def wrapped_in(self, text: str) -> str | None:
        """Return the given words that a node has put other text around."""
        if self.typed != "first" or text in self.given or text in self.examples:
            return None
        return next((words for words in self.given[-1:] if words in text), None)

    def is_users(self, text: str) -> bool:
        """Whether the user typed the next new human message, which has this text."""
        if text in self.examples:
            return text in self.answers
        if self.take(text):
            return True
        is_users = self.typed != "none" or text in self.answers
        if self.typed == "first":
            self.typed = "none"
        return is_users


class UserTurn(NamedTuple):
    text: str
    said_at: datetime | str | None
    speaker: str | None


@dataclass(slots=True)
class Input:
    """A run's input. It arrives twice, in a checkpoint and as writes, and in either order."""

    checkpoint_id: str = ""
    lone: set[bytes] = field(default_factory=set)
    """The fingerprints of the messages that were alone in their channel."""
    added: set[str] = field(default_factory=set)
    """The refs of the turns that it added."""


@dataclass(slots=True)
class MessageIndex:
    """What this process has seen of a thread's messages.

    A message's fingerprint is all its fields, packed. Comparing the objects would be wrong: nodes
    edit them in place, and `1 == True == 1.0`.
    """

    pointers: dict[bytes, str] = field(default_factory=dict)
    """By fingerprint, for what has an id or is no message."""
    without_id: dict[bytes, list[str]] = field(default_factory=dict)
    """By fingerprint, for messages with no id: a list's nth equal message has the nth pointer."""
    restorable: dict[str, tuple[type | None, bytes]] = field(default_factory=dict)
    """By pointer, the class and fingerprint from which a message is rebuilt without its turn."""
    loaded: set[str] = field(default_factory=set)
    """The pointers that have been decoded and indexed."""
    by_id: dict[str, dict[str, str]] = field(default_factory=dict)
    """By message id, the ref of each text that it has had. An edit may overtake a checkpoint."""
    user_turns: dict[str, UserTurn] = field(default_factory=dict)
    """By ref, the turns that hold the user's own words."""
    maybe_aside: set[str] = field(default_factory=set)
    """The pointers whose turns may have yet to join the current chat."""
    awaiting_id: dict[tuple[str, str], str] = field(default_factory=dict)
    """By role and text, the new turns that a reducer may yet give an id."""
    last_input: Input = field(default_factory=Input)
    last_list: tuple[bytes, list[str]] = (b"", [])
    """The joined fingerprints and the pointers of the long list that was saved last."""
    anchors: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By pointer, the length and handle of a stored list that has it near one end."""

    def input_at(self, checkpoint_id: str) -> Input:
        if self.last_input.checkpoint_id != checkpoint_id:
            self.last_input = Input(checkpoint_id)
        return self.last_input


class MessageTurns:
    """Saves and loads messages within one block. Saving needs a `Draft`."""

    def __init__(self, view: View, index: MessageIndex, codec: SerdeOptions) -> None:
        self._view = view
        self._index = index
        self._codec = codec
        self.authorship = Authorship()
        self.aside = False
        """Whether what is being saved is outside the conversation."""
        self.saved: list[str] | None = None
        """The pointers of the list that was saved last."""

    @property
    def _draft(self) -> Draft:
        assert isinstance(self._view, Draft)
        return self._view

    def save(self, message: Any) -> str:
        try:
            return self.point_at([message])[0]
        except UnstorableError as fault:
            del fault.steps[-1]
            raise

    def save_all(self, items: Sequence[Any]) -> str | list[str]:
        """Return the pointers of a short list, or the handle of a long one."""
        pointers = self.saved = self.point_at(items)
        return pointers if len(pointers) <= _INLINE_POINTERS else self.save_list(pointers)

    def point_at(self, items: Sequence[Any]) -> list[str]:
        """Return a pointer for each item, adding the turns that are new."""
        items, alone = list(items), len(items) == 1
        whole = _list_fingerprint(items)
        # Most often the list has only grown, which one comparison shows.
        earlier, shared = self._index.last_list
        if whole is None or not whole.startswith(earlier):
            shared = []
        items = items[len(shared) :]
        fingerprints = _fingerprints(items)
        pointers: list[Any] = list(map(self._index.pointers.get, fingerprints))  # type: ignore[arg-type]
        seen: dict[bytes, int] = {}
        for i in _missing(pointers):
            try:
                pointers[i] = self._find_or_add(items[i], fingerprints[i], seen, alone)
            except UnstorableError as fault:
                raise fault.under(len(shared) + i) from None
        # Messages with no id are told apart by counting them from the start of the list.
        if whole is not None and all(map(id_of, items)):
            self._index.last_list = whole, shared + pointers
        pointers, unsure = shared + pointers, self._index.maybe_aside
        if unsure and not self.aside and (joined := unsure.intersection(pointers)):
            unsure -= joined
            self._draft.reveal(pointer.partition(":")[0] for pointer in joined)
        return pointers

    def refs_in(self, items: Sequence[Any]) -> list[str]:
        """Return the turns of those of the items that are messages, and were saved or loaded."""
        index, refs, seen = self._index, [], Counter[bytes]()
        items = [item for item in items if is_message(item) or is_pair(item)]
        for item, plain in zip(items, _fingerprints(items), strict=True):
            key = plain or self._slow_fingerprint(item)
            equals = index.without_id.get(key, [])[: seen[key] + 1] or [""]
            seen[key] += 1
            refs.append(index.pointers.get(key, equals[-1]).partition(":")[0])
        return [ref for ref in refs if ref]

    def were_stored_before(self, messages: Sequence[Any], checkpoint_id: str) -> bool:
        """Whether any of the messages in a checkpoint's input has a turn from an earlier run."""
        return not self._index.input_at(checkpoint_id).added.issuperset(self.refs_in(messages))

    def was_edited(self, message: Any) -> bool:
        return len(self._index.by_id.get(id_of(message) or "", ())) > 1

    def _find_or_add(
        self, item: Any, plain: bytes | None, seen: dict[bytes, int], alone: bool
    ) -> str:
        index, key = self._index, plain or self._slow_fingerprint(item)
        if key in index.pointers:
            return index.pointers[key]
        if not (is_message(item) or is_pair(item)):
            index.pointers[key] = ":" + _payloads.to_text(item, self._codec)
            return index.pointers[key]
        equals, nth = index.without_id.get(key, []), seen.get(key, 0)
        seen[key] = nth + 1
        if alone and (checkpoint_id := self.authorship.input_of):
            # The user may be saying the same again.
            arrived = index.input_at(checkpoint_id).lone
            nth = len(equals) - (bool(equals) and key in arrived)
            arrived.add(key)
        if nth < len(equals):
            return equals[nth]
        if plain:
            # The turn must match the fingerprint, even if a node is editing the message right now.
            item = _restore(_class_of(item), plain)
        pointer = self._add(item)
        self._remember(item, key, pointer)
        if self.aside or pointer.partition(":")[0] in index.maybe_aside:
            index.maybe_aside.add(pointer)
        # What a serde makes of a message is known only once it has loaded it.
        if plain and self._codec.serde is None:
            index.restorable[pointer] = _class_of(item), plain
        return pointer

    def _add(self, message: Any) -> str:
        index, codec = self._index, self._codec
        name, role, text = id_of(message), role_of(message), text_of(message)
        is_unseen = role == "user" and name and text not in index.by_id.get(name, ())
        if is_unseen and (words := self.authorship.wrapped_in(text)):
            # History gets the message that the run would have saved before the node changed it.
            aside, self.aside = self.aside, True
            self.save(HumanMessage(words, id=name, name=name_of(message)))
            self.aside = aside
        earlier = index.by_id.get(name or "", {})
        ref, is_edit = earlier.get(text), bool(earlier)
        if name and not is_edit:
            ref = index.awaiting_id.pop((role, text), None)
        if ref and text and not self._has_other_calls(message, ref):
            return f"{ref}:{self._as_text(_payloads.encode(message, codec)[1])}"

        authorship, replaced = self.authorship, self._user_turns_of(name)
        edited = index.user_turns[replaced[0]] if replaced else None
        if role == "user" and edited:
            # A node that wraps the user's words, as in retrieved context, takes none of them back.
            is_typed = authorship.typed == "all" or authorship.take(text)
            if not is_typed and any(index.user_turns[r].text in text for r in replaced):
                role = "prompt"
        elif role == "user" and not authorship.is_users(text):
            role = "prompt"
        if codec.serde is None:
            content, payload = _payloads.encode(message, codec)
        else:
            content, payload = "", {"sealed": _payloads.to_text(message, codec)}
        if role == "user":
            ref = self._add_user_turn(message, content, payload, edited, is_edit)
            self._draft.retract(replaced)
        else:
            ref = self._draft.add(
                role,
                content,
                payload,
                occurred_at=authorship.said_at,
                parts=self._parts(message),
                aside=self.aside,
            )
        if authorship.input_of:
            index.input_at(authorship.input_of).added.add(ref)
        if name is None:
            index.awaiting_id[role_of(message), text] = ref
        return ref

    def _parts(self, message: Any) -> list[TurnPart]:
        # Nothing is stored outside a serializer of the user's own, which may encrypt.
        return parts_of(message) if self._codec.serde is None else []

    def _has_other_calls(self, message: Any, ref: str) -> bool:
        """Whether a message's tool calls were edited, as a person may do before approving them."""
        if getattr(message, "tool_calls", None):
            # The turn is not readable yet if this commit adds it.
            with suppress(DataError):
                stored = self._view.turns([ref])[0].parts
                return bool(stored) and stored != self._parts(message)
        return False

    def _add_user_turn(
        self, message: Any, content: str, payload: Any, edited: UserTurn | None, is_edit: bool
    ) -> str:
        authorship, index = self.authorship, self._index
        if edited:
            # An edit keeps its message's date, or it would outrank what the user has said since.
            turn = edited._replace(text=content)
        else:
            speaker = authorship.speaker
            # The owner may be a team, whose members the messages name.
            if speaker in (None, self._draft.owner_id):
                speaker = self._draft.speaker_named(as_speaker(name_of(message)))
            turn = UserTurn(content, authorship.said_at or datetime.now(UTC), speaker)
        # A node's message does not become the user's words by being edited.
        teaches = bool(content) and (edited is not None or not is_edit)
        ref = self._draft.add(
            "user",
            content,
            payload,
            extract=authorship.extract and teaches,
            occurred_at=turn.said_at,
            speaker=turn.speaker,
            parts=self._parts(message),
            aside=self.aside,
        )
        if content:
            index.user_turns[ref] = turn
        return ref

    def _user_turns_of(self, message_id: str | None) -> list[str]:
        """Return the ref of each of the user's wordings of a message."""
        refs = self._index.by_id.get(message_id or "", {}).values()
        return [ref for ref in refs if ref in self._index.user_turns]

    def is_unsaved_edit(self, message: Any) -> bool:
        """Whether this is a user's message in a wording that no turn holds yet."""
        wordings = self._index.by_id.get((name := id_of(message)) or "", {})
        return text_of(message) not in wordings and bool(self._user_turns_of(name))

    def reinstate(self, message: Any) -> None:
        """Make a saved message's wording the one that stands, for an edit that was undone."""
        refs = self._user_turns_of(id_of(message))
        standing = [ref for ref in refs if self._index.user_turns[ref].text == text_of(message)]
        if standing and len(refs) > 1:
            self._draft.retract(refs)
            self._draft.restore(standing)

    def said_by(self, message_id: str | None) -> str | None:
        """Return who said a saved message, or None if that is the thread's owner or no user."""
        refs = self._user_turns_of(message_id)
        speaker = self._index.user_turns[refs[0]].speaker if refs else None
        return None if speaker == self._draft.owner_id else speaker

    def refs_of(self, message_id: str | None, text: str) -> list[str]:
        """Return the turn that holds a user's message. With no id, it is the last with the text.

        If a node has put text around the user's words, it is the turn of those words.
        """
        turns = self._index.user_turns
        refs = self._user_turns_of(message_id) if message_id else turns
        same = [ref for ref in refs if turns[ref].text == text]
        return (same or [ref for ref in refs if message_id and turns[ref].text in text])[-1:]

    def _as_text(self, payload: dict[str, Any]) -> str:
        if self._codec.serde is None and pack_plain(payload):
            return json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
        return _payloads.to_text(payload, self._codec)

    def _remember(self, item: Any, key: bytes, pointer: str) -> None:
        index = self._index
        if pointer.startswith(":"):
            index.pointers[key] = pointer
        elif name := id_of(item):
            index.pointers[key] = pointer
            index.by_id.setdefault(name, {})[text_of(item)] = pointer.partition(":")[0]
        elif pointer not in (equals := index.without_id.setdefault(key, [])):
            equals.append(pointer)

    def _slow_fingerprint(self, item: Any) -> bytes:
        # An encrypting serializer gives other bytes each time; the one inside it does not.
        serde = getattr(self._codec.serde, "serde", self._codec.serde)
        codec = SerdeOptions(serde, verify=False)
        if serde is None and isinstance(item, BaseMessage):
            return Values(codec).pack_part(_payloads.encode(item, codec)) + b"m"
        return Values(codec).pack_part(item) + b"o"

    def save_list(self, pointers: list[str]) -> str:
        """Store a list as its difference from the known list that shares the most with it."""
        anchors, shared, base = self._index.anchors, 0, None
        for position in range(len(pointers), 0, -1):
            if position <= shared:
                break
            length, handle = anchors.get(pointers[position - 1], (0, None))
            if min(length, position) > shared:
                shared, base = min(length, position), handle
        handle = self._draft.save_list(pointers, base=base)
        self._anchor(pointers, handle)
        return handle

    def load_list(self, handle: str) -> list[str]:
        pointers = self._view.load_list(handle)
        self._anchor(pointers, handle)
        return pointers

    def _anchor(self, pointers: list[str], handle: str) -> None:
        anchors, anchor = self._index.anchors, (len(pointers), handle)
        for pointer in pointers[:1] + pointers[-_ANCHORS:]:
            if anchors.get(pointer, anchor)[0] <= len(pointers):
                anchors[pointer] = anchor

    def load(self, pointer: str) -> Any:
        return self.load_all([pointer])[0]

    def load_all(self, saved: str | list[str]) -> list[Any]:
        """Return new objects, which the caller may change."""
        pointers = self.load_list(saved) if isinstance(saved, str) else saved
        restorable = list(map(self._index.restorable.get, pointers))
        with gc_paused(len(pointers)):
            items = [entry and _restore(*entry) for entry in restorable]
        if cold := _missing(restorable):
            refs = [ref for i in cold if (ref := pointers[i].partition(":")[0])]
            turns = dict(zip(refs, self._view.turns(refs), strict=True))
            with gc_paused(len(cold)):
                for i in cold:
                    items[i] = self._decode(pointers[i], turns)
                    self._learn(items[i], pointers[i])
        return items

    def _decode(self, pointer: str, turns: Mapping[str, ThreadTurn]) -> Any:
        ref, _, own = pointer.partition(":")
        if not ref:
            return _payloads.from_text(own, self._codec)
        turn = turns[ref]
        text, payload = turn.content, turn.payload
        if turn.role == "user" and text:
            self._index.user_turns[ref] = UserTurn(text, turn.occurred_at, turn.speaker)
        if "sealed" in payload:
            message = _payloads.from_text(payload["sealed"], self._codec)
            if not own:
                return message
            text = text_of(message)
        if own:
            payload = json.loads(own) if own[0] == "{" else _payloads.from_text(own, self._codec)
        return _payloads.decode(text, payload, self._codec)

    def _learn(self, item: Any, pointer: str) -> None:
        index = self._index
        if pointer in index.loaded:
            return
        index.loaded.add(pointer)
        index.maybe_aside.add(pointer)
        # A serde may give back something other than what it was given.
        if not (pointer.startswith(":") or is_message(item) or is_pair(item)):
            return
        if plain := _fingerprints([item])[0]:
            index.restorable[pointer] = _class_of(item), plain
        self._remember(item, plain or self._slow_fingerprint(item), pointer)


def _missing(found: list[Any]) -> list[int]:
    return list(compress(count(), map(not_, found)))


def _fingerprints(items: list[Any]) -> list[bytes | None]:
    """Return the fingerprint of each item that is built-in data throughout, else None."""
    return [
        pack_plain(item.__dict__)
        if type(item) in _STOCK and not item.__pydantic_extra__
        # In a list, so that a message's dump is not taken for the message.
        else pack_plain([item])
        for item in items
    ]


def _list_fingerprint(items: list[Any]) -> bytes | None:
    """Return the joined fingerprints of a long list of stock messages, packed in one call."""
    if len(items) < _LONG or not _STOCK.issuperset(map(type, items)) or any(map(_extra_of, items)):
        return None
    packed = pack_plain(list(map(vars, items)))
    return packed and packed[3 if len(items) < 2**16 else 5 :]


def _class_of(item: Any) -> type | None:
    return type(item) if type(item) in _STOCK else None


def _restore(cls: type | None, fingerprint: bytes) -> Any:
    fields = unpackb(fingerprint)
    return fields[0] if cls is None else restore_model(cls, fields)
