"""The values that Turnkeep returns. Their reprs leave out what users wrote."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from turnkeep import _json, _parts
from turnkeep._message_parts import message_parts
from turnkeep._parts import Attachment, ToolCall, ToolResult, TurnPart

T = TypeVar("T", covariant=True)

Vectors: TypeAlias = NDArray[np.float32]
"""A matrix with one vector in each row."""

Category: TypeAlias = Literal["fact", "preference", "instruction", "event"]
RelationKind: TypeAlias = Literal[
    "duplicate", "replaces", "extends", "contradicts", "related", "new"
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One message of a session, as it was written."""

    id: str
    session_id: str
    source: str
    role: str
    content: str = field(repr=False)
    payload: Any = field(default=None, repr=False)
    seq: int | None = None
    occurred_at: datetime | None = None
    created_at: datetime
    created: bool = field(default=False, compare=False)
    """Whether the `append` that returned this turn stored it, rather than found it stored."""
    speaker: str | None = None
    """Who said a user turn: whoever its writer named, or else the session's owner."""
    parts_json: str | None = field(default=None, repr=False, compare=False)
    """The stored form of the tool calls, results and attachments that its writer named."""

    @property
    def parts(self) -> list[TurnPart]:
        """Its tool calls, tool results and attachments, in order."""
        packed, message = self.parts_json, self.payload
        # `History.append` keeps a provider's message whole, and that is then its own description.
        if packed is None and isinstance(message, dict) and isinstance(message.get("role"), str):
            packed = _parts.pack(message_parts(message), self.content, message)
        return [] if packed is None else _parts.unpack(packed, self.content, self.payload)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolResult))

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(part for part in self.parts if isinstance(part, Attachment))


def with_names(turns: Iterable[Turn]) -> list[Turn]:
    """Return turns in which each result that names no tool has the name of its call before it."""
    names, named = {}, []
    for turn in turns:
        parts, found = turn.parts, False
        for i, part in enumerate(parts):
            if isinstance(part, ToolCall) and isinstance(part.id, str):
                names[part.id] = part.name
            elif isinstance(part, ToolResult) and not part.name and str(part.call_id) in names:
                parts[i], found = replace(part, name=names[str(part.call_id)]), True
        if found:
            turn = replace(turn, parts_json=_parts.pack(parts, turn.content, turn.payload))
        named.append(turn)
    return named


@dataclass(frozen=True, slots=True)
class ThreadTurn:
    """A turn as a `Thread` holds it, named by the `ref` that records point at."""

    ref: str
    role: str
    content: str = field(repr=False)
    payload_json: bytes = field(repr=False)
    """The payload as UTF-8 JSON, with any lone surrogate encoded like another character."""
    occurred_at: datetime | None = None
    extract: bool = field(default=False, compare=False)
    """Whether it goes to extraction when it is committed."""
    speaker: str | None = None
    """Who said a user turn, if it was not the thread's owner."""
    parts_json: str | None = field(default=None, repr=False, compare=False)
    """As `Turn.parts_json`."""

    @property
    def payload(self) -> Any:
        """A new copy of the payload, which the caller may change."""
        return _json.decode(self.payload_json)

    @property
    def parts(self) -> list[TurnPart]:
        """The tool calls, tool results and attachments that it was added with."""
        return _parts.unpack(self.parts_json, self.content, self.payload) if self.parts_json else []


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionInfo:
    """A session, over all the sources that wrote to it."""

    id: str
    sources: tuple[str, ...]
    turns: int | None
    """How many turns it holds, or None where the back end cannot tell without reading them."""
    created_at: datetime
    updated_at: datetime
    pinned: bool = False
    remember: bool = True
    """False for a temporary chat, which memory does not rest on."""
    title: str | None = field(default=None, repr=False)
    metadata: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)
    waiting: bool = False
    """Whether a thread of it is paused until a person answers."""
    waiting_on: tuple[Any, ...] = field(default=(), repr=False, hash=False)
    """What is to be answered, as plain JSON. Each adapter has its own fields."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A value in state."""

    id: str
    namespace: tuple[str, ...]
    key: str
    source: str
    value: dict[str, Any] = field(repr=False)
    text: str | None = field(default=None, repr=False)
    """What search ranks, or None when that is the value's JSON."""
    vectors: Vectors | None = field(default=None, repr=False, compare=False)
    """The caller's own vectors, if the put gave any."""
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
    created: bool = field(default=False, compare=False)
    """Whether the `put` that returned this item changed anything."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fact:
    """Something lasting that a user said. Fields that a service does not report keep defaults."""

    id: str
    text: str = field(repr=False)
    category: Category = "fact"
    occurred_at: datetime | None = None
    """When it was said."""
    created_at: datetime | None = None
    session_id: str | None = None
    source: str | None = None
    source_ids: tuple[str, ...] = ()
    """The ids of the turns and state items that it rests on."""
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
    current: bool = True
    """False once a later statement has replaced it."""
    classified_as: RelationKind = "new"
    reason: str = field(default="", repr=False)
    """Why it was classified so."""
    favourite: bool = False
    tags: tuple[str, ...] = field(default=(), repr=False)
    importance: float | None = None
    speaker: str | None = None
    """Who said it, if it was not the user whose memory holds it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Relation:
    """How a fact is linked to another."""

    kind: RelationKind
    other: Fact
    reason: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Hit(Generic[T]):
    """A search result. A higher score is a better match."""

    item: T
    score: float


@dataclass(frozen=True, slots=True)
class Deleted:
    """What a delete removed: turns or items, and the facts that rested on them alone."""

    ids: list[str] = field(default_factory=list)
    fact_ids: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Removed:
    """How much an erasure or a sweep removed."""

    sessions: int = 0
    turns: int = 0
    records: int = 0
    items: int = 0
    facts: int = 0
    jobs: int = 0
    not_removed: tuple[str, ...] = ()
    """What may be left, and why, in words. Empty when the removal was complete."""

    def __add__(self, other: "Removed") -> "Removed":
        return Removed(
            **{name: getattr(self, name) + value for name, value in asdict(other).items()}
        )


@dataclass(frozen=True, slots=True)
class Usage:
    """Calls as a metered service counts them."""

    adds: int = 0
    retrievals: int = 0
