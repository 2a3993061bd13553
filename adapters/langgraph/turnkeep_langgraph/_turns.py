"""Stores each message once, as a turn, however many values hold it.

A value holds a *pointer* in a message's place:

- `ref`: the message that this turn holds.
- `ref:payload`: a message with that turn's text and this payload. The dict in a graph's input and
  the `HumanMessage` made from it share a turn this way.
- `:packed`: something in a list of messages that is not one, such as a `RemoveMessage`.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter, not_
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from ormsgpack import unpackb
from pydantic import BaseModel

from turnkeep import Draft, View
from turnkeep_langgraph import _payloads
from turnkeep_langgraph._shapes import id_of, is_message, is_pair, speaker_of, text_of
from turnkeep_langgraph._values import Codec, Unstorable, Values, pack_plain

_INLINE_POINTERS = 3
_ANCHORS = 4
# From this length on, MessagePack starts a list with 3 bytes, or with 5.
_LONG = 16
_STOCK = frozenset(_payloads.STOCK_CLASSES.values())
_extra_of = attrgetter("__pydantic_extra__")
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


@dataclass(slots=True)
class Voice:
    """Tells the user's own words from what a node put in a human message."""

    users: Literal["all", "first", "none"] = "none"
    """Which of the new human messages are the user's."""
    answers: Collection[str] = ()
    """What the user answered to interrupts."""
    input_of: str | None = None
    """The id of the checkpoint whose input this is."""
    extract: bool = True
    said_at: str | None = None
    """When the messages were said, if that was not now."""

    def claims(self, text: str) -> bool:
        claimed = self.users != "none" or text in self.answers
        if self.users == "first":
            self.users = "none"
        return claimed


@dataclass(slots=True)
class Known:
    """What this process has seen of a thread's messages.

    A *print* is a message's exact bytes. Objects cannot be compared in its stead: nodes edit them
    in place, and `1 == True == 1.0`.
    """

    pointers: dict[bytes, str] = field(default_factory=dict)
    """By print, for what has an id or is no message."""
    nameless: dict[bytes, list[str]] = field(default_factory=dict)
    """By print, for messages with no id: a list's nth equal message is the nth of these."""
    frozen: dict[str, tuple[type | None, bytes]] = field(default_factory=dict)
    """By pointer, the class and print that rebuild a plain message without decoding its turn."""
    loaded: set[str] = field(default_factory=set)
    by_id: dict[str, dict[str, str]] = field(default_factory=dict)
    """By message id, the ref of each text that it has had. An edit may overtake a checkpoint."""
    unnamed: dict[tuple[str, str], str] = field(default_factory=dict)
    """By speaker and text, the new turns that a reducer may yet give an id."""
    last_input: tuple[str, bytes] | None = None
    last_list: tuple[bytes, list[str]] = (b"", [])
    """The joined prints and the pointers of the long list that was saved last."""
    anchors: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By pointer, the length and handle of a stored list that has it near one end."""


class Turns:
    """Saves and loads messages within one block. Saving needs a `Draft`."""

    def __init__(self, view: View, known: Known, codec: Codec) -> None:
        self._view = view
        self._known = known
        self._codec = codec
        self.voice = Voice()

    @property
    def _draft(self) -> Draft:
        assert isinstance(self._view, Draft)
        return self._view

    def save(self, message: Any) -> str:
        try:
            return self.point_at([message])[0]
        except Unstorable as fault:
            del fault.steps[-1]
            raise

    def save_all(self, items: Sequence[Any]) -> str | list[str]:
        """Return the pointers of a short list, or the handle of a long one."""
        pointers = self.point_at(items)
        return pointers if len(pointers) <= _INLINE_POINTERS else self.save_list(pointers)

    def point_at(self, items: Sequence[Any]) -> list[str]:
        """Return a pointer for each item, adding the turns that are new."""
        items, alone = list(items), len(items) == 1
        whole = _list_print(items)
        # Most often the list has only grown, which one comparison shows.
        earlier, shared = self._known.last_list
        if whole is None or not whole.startswith(earlier):
            shared = []
        items = items[len(shared) :]
        prints = _plain_prints(items)
        pointers: list[Any] = list(map(self._known.pointers.get, prints))  # type: ignore[arg-type]
        seen: dict[bytes, int] = {}
        for i in _gaps(pointers):
            try:
                pointers[i] = self._find_or_add(items[i], prints[i], seen, alone)
            except Unstorable as fault:
                raise fault.under(len(shared) + i) from None
        # Messages with no id are told apart by counting them from the start of the list.
        if whole is not None and all(map(id_of, items)):
            self._known.last_list = whole, shared + pointers
        return shared + pointers

    def _find_or_add(
        self, item: Any, plain: bytes | None, seen: dict[bytes, int], alone: bool
    ) -> str:
        known, key = self._known, plain or self._slow_print(item)
        if key in known.pointers:
            return known.pointers[key]
        if not (is_message(item) or is_pair(item)):
            known.pointers[key] = ":" + _payloads.to_text(item, self._codec)
            return known.pointers[key]
        equals, nth = known.nameless.get(key, []), seen.get(key, 0)
        seen[key] = nth + 1
        if alone and (checkpoint_id := self.voice.input_of):
            # The user may be saying the same again. An input arrives twice, in either order.
            nth = len(equals) - (bool(equals) and known.last_input == (checkpoint_id, key))
            known.last_input = checkpoint_id, key
        if nth < len(equals):
            return equals[nth]
        if plain:
            # The turn must match the print, even if a node is editing the message right now.
            [item] = _thaw([(_class_of(item), plain)])
        pointer = self._add(item)
        self._index(item, key, pointer)
        # What a serde makes of a message is known only once it has loaded it.
        if plain and self._codec.serde is None:
            known.frozen[pointer] = _class_of(item), plain
        return pointer

    def _add(self, message: Any) -> str:
        known, codec = self._known, self._codec
        name, speaker, text = id_of(message), speaker_of(message), text_of(message)
        earlier = known.by_id.get(name or "", {})
        ref, is_edit = earlier.get(text), bool(earlier)
        if name and not is_edit:
            ref = known.unnamed.pop((speaker, text), None)
        if ref and text:
            return f"{ref}:{self._as_text(_payloads.encode(message, codec)[1])}"

        if speaker == "user" and not self.voice.claims(text):
            speaker = "prompt"
        if codec.serde is None:
            content, payload = _payloads.encode(message, codec)
        else:
            content, payload = "", {"sealed": _payloads.to_text(message, codec)}
        extract = self.voice.extract and bool(content) and not is_edit
        ref = self._draft.add(
            speaker, content, payload, extract=extract, occurred_at=self.voice.said_at
        )
        if name is None:
            known.unnamed[speaker_of(message), text] = ref
        return ref

    def _as_text(self, payload: dict[str, Any]) -> str:
        if self._codec.serde is None and pack_plain(payload):
            return json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
        return _payloads.to_text(payload, self._codec)

    def _index(self, item: Any, key: bytes, pointer: str) -> None:
        known = self._known
        if pointer.startswith(":"):
            known.pointers[key] = pointer
        elif name := id_of(item):
            known.pointers[key] = pointer
            known.by_id.setdefault(name, {})[text_of(item)] = pointer.partition(":")[0]
        elif pointer not in (equals := known.nameless.setdefault(key, [])):
            equals.append(pointer)

    def _slow_print(self, item: Any) -> bytes:
        # An encrypting serializer gives other bytes each time; the one inside it does not.
        serde = getattr(self._codec.serde, "serde", self._codec.serde)
        if serde is None and isinstance(item, BaseMessage):
            return Values(Codec()).pack_part(_payloads.encode(item, Codec())) + b"m"
        return Values(Codec(serde)).pack_part(item) + b"o"

    def save_list(self, pointers: list[str]) -> str:
        """Store a list as its difference from the known list that shares the most with it."""
        anchors, shared, base = self._known.anchors, 0, None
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
        anchors, anchor = self._known.anchors, (len(pointers), handle)
        for pointer in pointers[:1] + pointers[-_ANCHORS:]:
            if anchors.get(pointer, anchor)[0] <= len(pointers):
                anchors[pointer] = anchor

    def load(self, pointer: str) -> Any:
        return self.load_all([pointer])[0]

    def load_all(self, saved: str | list[str]) -> list[Any]:
        """Return new objects, which the caller may change."""
        pointers = self.load_list(saved) if isinstance(saved, str) else saved
        frozen = list(map(self._known.frozen.get, pointers))
        items = _thaw(frozen)
        if cold := _gaps(frozen):
            refs = [ref for i in cold if (ref := pointers[i].partition(":")[0])]
            self._view.turns(refs)  # One read for all of them.
            for i in cold:
                items[i] = self._decode(pointers[i])
                self._learn(items[i], pointers[i])
        return items

    def _decode(self, pointer: str) -> Any:
        ref, _, own = pointer.partition(":")
        if not ref:
            return _payloads.from_text(own, self._codec)
        [turn] = self._view.turns([ref])
        text, payload = turn.content, turn.payload
        if "sealed" in payload:
            message = _payloads.from_text(payload["sealed"], self._codec)
            if not own:
                return message
            text = text_of(message)
        if own:
            payload = json.loads(own) if own[0] == "{" else _payloads.from_text(own, self._codec)
        return _payloads.decode(text, payload, self._codec)

    def _learn(self, item: Any, pointer: str) -> None:
        known = self._known
        if pointer in known.loaded:
            return
        known.loaded.add(pointer)
        # A serde may give back something other than what it was given.
        if not (pointer.startswith(":") or is_message(item) or is_pair(item)):
            return
        if plain := _plain_prints([item])[0]:
            known.frozen[pointer] = _class_of(item), plain
        self._index(item, plain or self._slow_print(item), pointer)


def _gaps(found: list[Any]) -> list[int]:
    return list(compress(count(), map(not_, found)))


def _plain_prints(items: list[Any]) -> list[bytes | None]:
    """Return the print of each item that is built-in data throughout, and None for the others."""
    return [
        pack_plain(item.__dict__)
        if type(item) in _STOCK and not item.__pydantic_extra__
        # In a list, so that a message's dump is not taken for the message.
        else pack_plain([item])
        for item in items
    ]


def _list_print(items: list[Any]) -> bytes | None:
    """Return the joined prints of a long list of stock messages, from one call to the packer."""
    if len(items) < _LONG or not _STOCK.issuperset(map(type, items)) or any(map(_extra_of, items)):
        return None
    packed = pack_plain(list(map(vars, items)))
    return packed and packed[3 if len(items) < 2**16 else 5 :]


def _class_of(item: Any) -> type | None:
    return type(item) if type(item) in _STOCK else None


def _thaw(frozen: Sequence[tuple[type | None, bytes] | None]) -> list[Any]:
    """Rebuild messages from their prints as unpickling would, a few times faster than pydantic."""
    items: list[Any] = []
    for entry in frozen:
        if entry is None:
            item = None
        elif entry[0] is None:
            item = unpackb(entry[1])[0]
        else:
            item, fields = object.__new__(entry[0]), unpackb(entry[1])
            _set_fields(item, fields)
            _set_given(item, set(fields))
            _set_extra(item, {})
            _set_private(item, None)
        items.append(item)
    return items
