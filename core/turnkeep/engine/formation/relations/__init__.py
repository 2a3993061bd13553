"""The default classifier: rules and a lexicon for English, with an embedder as support."""

from collections.abc import Sequence

from turnkeep._models import Verdict
from turnkeep._search.embedder import Embedding
from turnkeep.engine.formation.relations.changes import SIMILAR
from turnkeep.engine.formation.relations.claims import Reading
from turnkeep.engine.formation.relations.judging import judge
from turnkeep.engine.formation.relations.reading import read

__all__ = ["SIMILAR", "DefaultClassifier", "Reading", "judge", "read"]


class DefaultClassifier:
    """A `Classifier` that needs no model. When it is unsure, it keeps both statements."""

    def __init__(self, embedding: Embedding | None = None) -> None:
        self._embedding = embedding

    def classify(self, later: str, earlier: Sequence[str]) -> list[Verdict]:
        vectors = self._embedding.embed([later, *earlier]) if self._embedding else None
        cosines = [0.0] * len(earlier) if vectors is None else (vectors[1:] @ vectors[0]).tolist()
        reading = read(later)
        return [judge(read(text), reading, c) for text, c in zip(earlier, cosines, strict=True)]
