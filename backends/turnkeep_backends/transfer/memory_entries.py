"""The entries that hold a user's memory. docs/format.md describes them."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter

from turnkeep._errors import ValidationError
from turnkeep._types import Category, RelationKind

# `InstanceOf[str]` stands for any text: `str` would refuse a lone surrogate.


class SayingEntry(BaseModel):
    type: Literal["saying"]
    text: pydantic.InstanceOf[str]
    said_at: AwareDatetime
    created_at: AwareDatetime | None = None
    source_id: str | None = None
    category: Category = "fact"
    session_id: pydantic.InstanceOf[str] | None = None
    source: pydantic.InstanceOf[str] | None = None
    metadata: dict[Any, Any] = {}
    tags: list[pydantic.InstanceOf[str]] = []
    importance: pydantic.FiniteFloat | None = None
    votes: int = 0
    favourite: bool = False
    origins: list[str] = []
    message: str | None = None
    speaker: str | None = None


class VerdictEntry(BaseModel):
    type: Literal["verdict"]
    earlier: pydantic.InstanceOf[str]
    later: pydantic.InstanceOf[str]
    kind: RelationKind
    reason: pydantic.InstanceOf[str] = ""


class TombstoneEntry(BaseModel):
    type: Literal["tombstone"]
    fingerprint: str
    said_at: AwareDatetime
    source_id: str | None = None


_Position = Annotated[int, Field(ge=0, lt=2**31)]


class _Question(BaseModel):
    source_id: str
    span: tuple[_Position, _Position]


class _Sentence(BaseModel):
    span: tuple[_Position, _Position]
    question: _Question | None = None


class UtteranceEntry(BaseModel):
    type: Literal["utterance"]
    source_id: str
    said_at: AwareDatetime
    sentences: list[_Sentence]


_Entry = SayingEntry | VerdictEntry | TombstoneEntry | UtteranceEntry
_ENTRY: TypeAdapter[_Entry] = TypeAdapter(Annotated[_Entry, Field(discriminator="type")])


def cited_ids(entry: Mapping[str, Any]) -> Iterator[str | None]:
    """Yield the ids of the turns and items that a valid entry refers to."""
    yield entry.get("source_id")
    for sentence in entry["sentences"] if entry["type"] == "utterance" else ():
        yield (sentence.get("question") or {}).get("source_id")


def parse_entry(entry: Mapping[str, Any]) -> _Entry:
    try:
        return _ENTRY.validate_python(entry)
    except pydantic.ValidationError as error:
        # Pydantic's message would quote the entry.
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:2])) or "type"
        raise ValidationError(f"A memory entry is malformed at {where}: {first['type']}") from None
