"""A channel's value as MessagePack, with the messages in it replaced by pointers to turns.

It accepts what LangGraph's serializer accepts and, like it, turns tuples into lists and exceptions
into text. Unlike it, it keeps lone surrogates, and loading imports nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol

import ormsgpack
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send
from ormsgpack import Ext

from turnkeep import DataError, TurnkeepError
from turnkeep.kit import Kind, UnstorableError, ValueCodec
from turnkeep_langgraph import _objects
from turnkeep_langgraph._compat import SAFE_TYPES
from turnkeep_langgraph._shapes import as_list, is_message, is_pair

# The extension codes are a stored format.
_TEXT, _INTEGER, _PAIRS, _OBJECT, _MESSAGE, _MESSAGES, _SEALED, _SEALED_TREE, _SHORTHAND = range(9)

_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_AS_IS = frozenset({type(None), bool, float, bytes})


class SerdeOptions(NamedTuple):
    serde: SerializerProtocol | None = None
    """The user's own serializer. Nothing that a graph wrote is stored outside it."""
    allowed: Collection[tuple[str, ...]] | None = None
    """The classes that may be rebuilt, or None for any that is imported."""
    verify: bool = True
    """Whether to read back each object that is packed. A fingerprint has no need."""


@dataclass(frozen=True)
class Shorthand:
    """Input for a list of messages that has bare strings in it, or is one string or one pair.

    It is stored as the messages that it stands for, and loads as it was given.
    """

    value: Any


class MessageStore(Protocol):
    def save(self, message: Any) -> str: ...

    def save_all(self, items: Sequence[Any]) -> str | list[str]: ...

    def load(self, pointer: str) -> Any: ...

    def load_all(self, saved: str | list[str]) -> list[Any]: ...


def pack_plain(value: Any) -> bytes | None:
    """Pack a value that is made of built-in data alone. Return None for any other."""
    try:
        return ormsgpack.packb(value, option=_PLAIN)
    except ormsgpack.MsgpackEncodeError:
        return None


class Values(ValueCodec):
    """Packs and unpacks values. With no `messages`, a message is an object like any other."""

    kinds: ClassVar[dict[str, Kind]] = _objects.KINDS
    _failure: Exception | None = None
    _keeps_tuples = False

    def __init__(self, codec: SerdeOptions, messages: MessageStore | None = None) -> None:
        self._codec = codec
        self._messages = messages
        self._saved: dict[bytes, Any] = {}
        """The messages inside the object that is being packed, whose turns cannot be read yet."""

    def pack(self, value: Any, name: str) -> bytes:
        """Raise `ValidationError`, with its path from `name`, for what cannot be stored."""
        try:
            return self.pack_part(value, name)
        except UnstorableError as fault:
            raise fault.at(name) from None

    def pack_part(self, value: Any, name: str = "") -> bytes:
        """Like `pack`, but raise `UnstorableError`, for a caller that knows more of the path."""
        serde = self._codec.serde
        data = pack_plain(value) if serde is None else None
        if data and (self._messages is None or not _may_hold_message(data, name)):
            return data
        try:
            tree = self.lower(value, name)
            if serde is not None and self._holds_message(value):
                # The keys and class names on the way to a message are the graph's data too.
                tree = _ext(_SEALED_TREE, serde.dumps_typed(ormsgpack.packb(tree)))
            return ormsgpack.packb(tree)
        except (RecursionError, ormsgpack.MsgpackEncodeError):
            raise UnstorableError("is nested too deeply, or contains itself") from None

    def lower(self, value: Any, key: Any = "") -> Any:
        cls = type(value)
        if self._codec.serde is not None and not self._holds_message(value):
            return self._seal(value)
        if cls is str:
            return value if _is_utf8(value) else Ext(_TEXT, value.encode("utf-8", "surrogatepass"))
        if cls in _AS_IS:
            return value
        if cls is int:
            return value if -(2**63) <= value < 2**64 else Ext(_INTEGER, hex(value).encode())
        if cls is not list and self._messages is not None and is_message(value):
            return self._pointer(_MESSAGE, self._messages.save(value), value)
        if cls is dict:
            return self._lower_dict(value)
        if cls is Shorthand:
            items = as_list(value.value)
            bare = [i for i, item in enumerate(items) if type(item) is str]
            messages = [
                HumanMessage(item, id=None) if type(item) is str else item for item in items
            ]
            is_lone = items[0] is value.value
            return _ext(_SHORTHAND, [self.lower(messages, "messages"), bare, is_lone])
        if cls is list or (cls is tuple and not self._keeps_tuples):
            if self._messages is not None and _is_conversation(value, key):
                return self._pointer(_MESSAGES, self._messages.save_all(value), value)
            return self.lower_each(enumerate(value))
        if cls is Send:
            # Every tool call makes one, and it cannot fail to load.
            return _ext(_OBJECT, ["send", None, self.lower(self.kinds["send"].parts(value), key)])
        if isinstance(value, set | frozenset) and not self._keeps_tuples:
            return self._lower_hashed(value)
        if not isinstance(value, Enum):
            for base, plain in _SUBCLASSES:
                if isinstance(value, base):
                    return self.lower(plain(value), key)
        return self.lower_object(value, key)

    def _lower_dict(self, value: dict[Any, Any]) -> Any:
        # A copy, because a node may change the dict while its checkpoint is saved.
        items = list(value.items())
        keys, lowered = [key for key, _ in items], self.lower_each(items)
        if all(type(key) is str and _is_utf8(key) for key in keys):
            return dict(zip(keys, lowered, strict=True))
        return _ext(_PAIRS, [self._lower_hashed(keys), lowered])

    def _lower_hashed(self, members: Any) -> Any:
        """Lower a set or a dict's keys, in which a tuple must not become a list."""
        values = Values(self._codec)
        values._keeps_tuples = True
        return values.lower(members)

    def _pointer(self, code: int, saved: str | list[str], value: Any) -> Ext:
        data = ormsgpack.packb(saved)
        if self.open_objects:
            self._saved[data] = value
        return Ext(code, data)

    def substitute(self, value: Any) -> Any:
        return repr(value) if isinstance(value, BaseException) else super().substitute(value)

    def stores_class(self, name: str) -> bool:
        return True

    def write_object(self, kind: str, name: str | None, parts: Any) -> Any:
        return _ext(_OBJECT, [kind, name, parts])

    def read_back(self, stored: Any) -> None:
        saved, self._saved = self._saved, {}
        if self._codec.verify and self._codec.serde is None:
            # With no allowlist, since a reader can widen that.
            reader = Values(SerdeOptions())
            reader._saved = saved
            reader.unpack(ormsgpack.packb(stored))

    def check_class(self, cls: Any) -> None:
        allowed = self._codec.allowed
        if allowed is not None and any(k.named and k.includes(cls) for k in self.kinds.values()):
            key = cls.__module__, cls.__name__
            if key not in allowed and key not in SAFE_TYPES:
                name = ":".join(key)
                raise DataError(
                    f"A checkpoint holds a {name!r}, which LangGraph's allowlist leaves out."
                )

    def _holds_message(self, value: Any) -> bool:
        return self._messages is not None and _objects.holds_message(value, is_message)

    def _seal(self, value: Any) -> Ext:
        assert self._codec.serde is not None
        try:
            return _ext(_SEALED, self._codec.serde.dumps_typed(value))
        except TypeError as error:
            cause = f"is of type {type(value).__name__}, and the saver's serde refused it ({error})"
            raise UnstorableError(cause) from None

    def unpack(self, data: bytes) -> Any:
        try:
            return ormsgpack.unpackb(data, ext_hook=self._on_extension)
        except ormsgpack.MsgpackDecodeError:
            # ormsgpack replaces whatever a hook raises.
            failure, self._failure = self._failure, None
            if isinstance(failure, TurnkeepError):
                raise failure from failure.__cause__
            raise DataError("A stored checkpoint is damaged.") from None

    def _on_extension(self, code: int, data: bytes) -> Any:
        try:
            return self._extension(code, data)
        except Exception as error:
            self._failure = error
            raise

    def _extension(self, code: int, data: bytes) -> Any:
        if code == _TEXT:
            return data.decode("utf-8", "surrogatepass")
        if code == _INTEGER:
            return int(data, 16)
        if code in (_MESSAGE, _MESSAGES) and self._messages is None and data in self._saved:
            return self._saved[data]
        parts = self.unpack(data)
        if code == _MESSAGE and self._messages is not None:
            return self._messages.load(parts)
        if code == _MESSAGES and self._messages is not None:
            return self._messages.load_all(parts)
        if code == _SHORTHAND:
            items, bare, is_lone = parts
            for i in bare:
                items[i] = items[i].content
            return items[0] if is_lone else items
        if code == _PAIRS:
            return self.build("pairs", None, [*map(list, zip(*parts, strict=True))])
        if code == _OBJECT:
            return self.build(*parts)
        if code == _SEALED:
            return self._unseal(*parts)
        if code == _SEALED_TREE:
            return self.unpack(self._unseal(*parts))
        raise DataError("A checkpoint is damaged, or was written by a newer Turnkeep.")

    def _unseal(self, kind: str, data: bytes) -> Any:
        if self._codec.serde is None:
            raise DataError("This thread was written with a serde=. Give the saver the same one.")
        try:
            return self._codec.serde.loads_typed((kind, data))
        except Exception as error:
            raise DataError("The saver's serde could not read a stored value.") from error


_SUBCLASSES: tuple[tuple[type, Any], ...] = (
    (str, str.__str__),
    (int, int),
    (float, float),
    (bytes, bytes),
    (memoryview, bytes),
    (dict, dict),
    (list, list),
)


def _ext(code: int, parts: Any) -> Ext:
    return Ext(code, ormsgpack.packb(parts))


def _is_utf8(text: str) -> bool:
    return text.isascii() or pack_plain(text) is not None


def _names_messages(name: Any) -> bool:
    return isinstance(name, str) and ("message" in name or name == "__start__")


def _may_hold_message(data: bytes, name: str) -> bool:
    """Tell from plain MessagePack whether it is worth walking the value to look for messages."""
    if b"\xa7content" in data and (b"\xa4role" in data or b"\xa4type" in data):
        return True
    return _names_messages(name) or b"message" in data


def _is_conversation(items: Sequence[Any], name: Any) -> bool:
    """Whether a list, going by its two ends, is mostly messages."""
    if items and is_message(items[0]) and is_message(items[-1]):
        return True
    sample = items if len(items) <= 8 else [*items[:4], *items[-4:]]
    # Elsewhere, ("user", "ann") is more likely a namespace than something said.
    pairs = _names_messages(name)
    found = sum(is_message(item) or (pairs and is_pair(item)) for item in sample)
    return 0 < 2 * found >= len(sample)
