"""A channel's value as MessagePack, with the messages in it replaced by pointers to turns.

It accepts what LangGraph's serializer accepts and, like it, turns tuples into lists and exceptions
into text. Unlike it, it keeps lone surrogates, and loading imports nothing.
"""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple, Protocol

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from ormsgpack import Ext

from turnkeep import DataError, TurnkeepError, ValidationError
from turnkeep_langgraph import _objects
from turnkeep_langgraph._shapes import is_message, is_pair

# The extension codes are a stored format.
_TEXT, _INTEGER, _PAIRS, _OBJECT, _MESSAGE, _MESSAGES, _SEALED, _SEALED_TREE = range(8)

_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_AS_IS = frozenset({type(None), bool, float, bytes})


class Codec(NamedTuple):
    serde: SerializerProtocol | None = None
    """The user's own serializer. Nothing that a graph wrote is stored outside it."""
    allowed: Collection[tuple[str, ...]] | None = None
    """The classes that may be rebuilt, or None for any that is imported."""


class MessageStore(Protocol):
    def save(self, message: Any) -> str: ...

    def save_all(self, items: Sequence[Any]) -> str | list[str]: ...

    def load(self, pointer: str) -> Any: ...

    def load_all(self, saved: str | list[str]) -> list[Any]: ...


class Unstorable(Exception):
    """Gathers the path to a value on its way out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.steps: list[Any] = []

    def under(self, step: Any) -> "Unstorable":
        self.steps.append(step)
        return self

    def at(self, name: str) -> ValidationError:
        path = "".join(f"[{step!r:.60}]" for step in self.steps[::-1][:20])
        return ValidationError(f"{name}{path} {self.problem}")


def pack_plain(value: Any) -> bytes | None:
    """Pack a value that is made of built-in data alone. Return None for any other."""
    try:
        return ormsgpack.packb(value, option=_PLAIN)
    except ormsgpack.MsgpackEncodeError:
        return None


class Values:
    """Packs and unpacks values. With no `messages`, a message is an object like any other."""

    def __init__(self, codec: Codec, messages: MessageStore | None = None) -> None:
        self._codec = codec
        self._messages = messages
        self._failure: Exception | None = None

    def pack(self, value: Any, name: str) -> bytes:
        """Raise `ValidationError`, with its path from `name`, for what cannot be stored."""
        try:
            return self.pack_part(value, name)
        except Unstorable as fault:
            raise fault.at(name) from None

    def pack_part(self, value: Any, name: str = "") -> bytes:
        """Like `pack`, but raise `Unstorable`, for a caller that knows more of the path."""
        serde = self._codec.serde
        data = pack_plain(value) if serde is None else None
        if data and (self._messages is None or not _may_hold_message(data, name)):
            return data
        try:
            tree = self._lower(value, name)
            if serde is not None and self._holds_message(value):
                # The keys and class names on the way to a message are the graph's data too.
                tree = _ext(_SEALED_TREE, serde.dumps_typed(ormsgpack.packb(tree)))
            return ormsgpack.packb(tree)
        except (RecursionError, ormsgpack.MsgpackEncodeError):
            raise Unstorable("is nested too deeply, or contains itself") from None

    def _lower(self, value: Any, name: Any = "") -> Any:
        """Return `value` as what MessagePack holds. `name` is the key that it is under."""
        cls = type(value)
        if self._codec.serde is not None and not self._holds_message(value):
            return self._seal(value)
        if cls is str:
            return value if _is_utf8(value) else Ext(_TEXT, value.encode("utf-8", "surrogatepass"))
        if cls in _AS_IS:
            return value
        if cls is int:
            return value if -(2**63) <= value < 2**64 else Ext(_INTEGER, hex(value).encode())
        if self._messages is not None and is_message(value):
            return _ext(_MESSAGE, self._messages.save(value))
        if cls is dict:
            return self._lower_dict(value)
        if cls is list or cls is tuple:
            if self._messages is not None and _is_conversation(value, name):
                return _ext(_MESSAGES, self._messages.save_all(value))
            return self._lower_each(enumerate(value))
        return self._lower_object(value, name)

    def _lower_dict(self, value: dict[Any, Any]) -> Any:
        # A copy, because a node may change the dict while its checkpoint is saved.
        items = list(value.items())
        keys, lowered = [key for key, _ in items], self._lower_each(items)
        if all(type(key) is str and _is_utf8(key) for key in keys):
            return dict(zip(keys, lowered, strict=True))
        return _ext(_PAIRS, [Values(self._codec)._lower(keys), lowered])

    def _lower_each(self, children: Iterable[tuple[Any, Any]]) -> list[Any]:
        lowered = []
        for step, child in children:
            try:
                lowered.append(self._lower(child, step))
            except Unstorable as fault:
                raise fault.under(step) from None
        return lowered

    def _lower_object(self, value: Any, name: Any) -> Any:
        if not isinstance(value, Enum):
            for base, plain in _SUBCLASSES:
                if isinstance(value, base):
                    return self._lower(plain(value), name)
        try:
            found = _objects.take_apart(value)
        except (ValueError, TypeError):
            found = None
        if found is not None:
            kind, class_name, parts = found
            return _ext(_OBJECT, [kind, class_name, self._lower(parts, name)])
        if isinstance(value, BaseException):
            return self._lower(repr(value))
        if isinstance(value, tuple):
            return self._lower(list(value), name)
        raise Unstorable(f"is of type {type(value).__name__}, which a checkpoint cannot hold")

    def _holds_message(self, value: Any) -> bool:
        return self._messages is not None and _objects.holds_message(value, is_message)

    def _seal(self, value: Any) -> Ext:
        assert self._codec.serde is not None
        try:
            return _ext(_SEALED, self._codec.serde.dumps_typed(value))
        except TypeError as error:
            cause = f"is of type {type(value).__name__}, and the saver's serde refused it ({error})"
            raise Unstorable(cause) from None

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
        parts = self.unpack(data)
        if code == _MESSAGE and self._messages is not None:
            return self._messages.load(parts)
        if code == _MESSAGES and self._messages is not None:
            return self._messages.load_all(parts)
        if code == _PAIRS:
            return dict(zip(map(_objects.hashable, parts[0]), parts[1], strict=True))
        if code == _OBJECT:
            return _objects.rebuild(parts[0], parts[1], parts[2], self._codec.allowed)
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
