"""The default classifier: rules and a lexicon for English, with an embedder as support."""

from collections.abc import Sequence

from turnkeep._models import Verdict
from turnkeep._search.embedder import Embedding
from turnkeep.engine.formation.relations.changes import SIMILAR
from turnkeep.engine.formation.relations.claims import Reading
from turnkeep.engine.formation.relations.judging import judge
from turnkeep.engine.formation.relations.lexicon import lexicon
from turnkeep.engine.formation.relations.reading import read

__all__ = ["SIMILAR", "DefaultClassifier", "Reading", "judge", "read", "themes"]

_SLOT_WORDS = {
    "@home": "live home city",
    "@employer": "work employer company job",
    "@field": "work job",
    "job": "work job",
    "@age": "age old",
    "@birth year": "born age old",
    "@origin": "from hometown",
    "@visit": "travel visit",
    "@weight": "weigh weight",
}


def themes(text: str, reading: Reading | None = None) -> list[str]:
    """Return what `text` is about, for search: "=pet" and "#animals" for one about a beagle.

    Given a statement's reading, this includes the kinds and attributes that it leaves unsaid.
    """
    lex = lexicon()
    named = set(lex.concepts(text[:2000].lower()))
    for claim in reading.stated if reading else ():
        for slot in claim.slot & _SLOT_WORDS.keys():
            named.update(lex.concepts(_SLOT_WORDS[slot]))
    broad = named | lex.above(named)
    labels = [f"={concept}" for concept in (broad if reading else named)]
    return sorted(
        label.replace(" ", "_") for label in labels + [f"#{t}" for t in lex.topics(broad)]
    )


class DefaultClassifier:
    """A `Classifier` that needs no model. When it is unsure, it keeps both statements."""

    def __init__(self, embedding: Embedding | None = None) -> None:
        self._embedding = embedding

    def classify(self, later: str, earlier: Sequence[str]) -> list[Verdict]:
        vectors = self._embedding.embed([later, *earlier]) if self._embedding else None
        cosines = [0.0] * len(earlier) if vectors is None else (vectors[1:] @ vectors[0]).tolist()
        reading = read(later)
        return [judge(read(text), reading, c) for text, c in zip(earlier, cosines, strict=True)]
