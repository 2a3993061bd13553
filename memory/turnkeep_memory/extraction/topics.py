"""Tells whether a text is about a topic, with any embedder."""

import re
from collections.abc import Sequence

import numpy as np

from turnkeep._models import Embedder
from turnkeep._types import Vectors
from turnkeep_memory.search.embedder import EVERYDAY, normalise

# A topic's bar is set by how the model scores everyday sentences.
_DEVIATIONS = 2.7
_LEAST_MARGIN = 0.02
# A broad word is far from its instances ("health", "I take sertraline"), so these stand in too.
_FACETS = {
    r"health|medic|illness": (
        "medical conditions|disease diagnosis|prescription medication|antidepressants|surgery"
        "|mental illness therapy|allergy|pregnancy|disability|injury and pain|cancer"
        "|diabetes|heart disease and blood pressure"
    ),
    r"financ|money": "salary|debt and loans|savings and investments|bankruptcy|credit score",
    r"religio|faith": (
        "christianity|islam|judaism|hinduism and buddhism|atheism|prayer|going to church"
        "|kosher or halal"
    ),
    r"politic": "voting in elections|republican or democrat|liberal or conservative|socialism",
    r"sexual": "gay or lesbian|bisexual|transgender",
}
_FACET_DEVIATIONS = 3.5


class Topics:
    """Some topics, as one embedder sees them."""

    def __init__(self, topics: Sequence[str], embedder: Embedder, threshold: float | None) -> None:
        facets = [
            facet
            for pattern, names in _FACETS.items()
            if any(re.search(pattern, topic, re.IGNORECASE) for topic in topics)
            for facet in names.split("|")
        ]
        self._vectors = _embed([*topics, *facets], embedder)
        if threshold is not None:
            self._bars = np.full(len(self._vectors), threshold)
            return
        everyday = _embed(EVERYDAY, embedder)
        # Medians, because a topic may be what one of the everyday sentences is about.
        unrelated = (everyday @ everyday.T)[np.triu_indices(len(everyday), 1)]
        typical = (np.median(everyday @ self._vectors.T, axis=0) + np.median(unrelated)) / 2
        deviation = np.median(np.abs(unrelated - np.median(unrelated)))
        deviations = np.array([_DEVIATIONS] * len(topics) + [_FACET_DEVIATIONS] * len(facets))
        self._bars = typical + np.maximum(deviations * deviation, _LEAST_MARGIN)

    def cover(self, texts: Sequence[str], embedder: Embedder) -> list[bool]:
        """Return whether each text is about any of the topics."""
        scores = _embed(texts, embedder) @ self._vectors.T
        return [bool(row.any()) for row in scores >= self._bars]


def _embed(texts: Sequence[str], embedder: Embedder) -> Vectors:
    return normalise(np.asarray(embedder.embed(texts), np.float32))
