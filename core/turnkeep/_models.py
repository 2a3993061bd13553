"""What an embedder and an extractor must provide to replace the default ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from turnkeep._types import Category, RelationKind, Turn, Vectors


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. It is called from any thread."""

    @property
    def name(self) -> str:
        """Stored with each vector: under another name, stored text is embedded again."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one row for each text."""


@dataclass(frozen=True, slots=True)
class Utterance:
    """A user's own words, and when they were said."""

    id: str
    text: str = field(repr=False)
    occurred_at: datetime
    question: str | None = field(default=None, repr=False, kw_only=True)
    """What the assistant had just asked, if `text` is a short answer. It is never a fact."""


@dataclass(frozen=True, slots=True)
class Statement:
    """A lasting fact that an extractor found in the utterance with `utterance_id`."""

    utterance_id: str
    text: str = field(repr=False)
    category: Category = "fact"


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a later statement relates to an earlier one."""

    kind: RelationKind
    reason: str = field(default="", repr=False)


@runtime_checkable
class Extractor(Protocol):
    """Finds the lasting facts in one user's words. It runs in the background.

    If it raises, the job is tried again later.
    """

    def extract(self, utterances: Sequence[Utterance]) -> Sequence[Statement]: ...


@runtime_checkable
class Classifier(Protocol):
    """An extractor that also has this method decides how facts relate."""

    def classify(self, later: str, earlier: Sequence[str]) -> Sequence[Verdict]:
        """Return one verdict for each earlier statement; `"new"` where they are unrelated."""


@runtime_checkable
class Summariser(Protocol):
    """An extractor that also has this method writes the summaries of sessions.

    It is given each turn without its payload, and without the sentences that the policy excludes.
    """

    def summarise(self, turns: Sequence[Turn]) -> str: ...
