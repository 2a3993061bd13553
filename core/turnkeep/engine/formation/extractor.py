"""The default extractor: English rules that keep the user's own words."""

import re
from collections.abc import Sequence

from turnkeep._models import Embedder, Statement, Utterance

_PERSONAL = re.compile(r"\b(?:i|my|we|our|me|always|never|from now on)\b", re.IGNORECASE)


class DefaultExtractor:
    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder

    def extract(self, utterances: Sequence[Utterance]) -> Sequence[Statement]:
        return [
            Statement(utterance.id, sentence)
            for utterance in utterances
            for sentence in re.split(r"(?<=[.!?])\s+", utterance.text.strip())
            if _PERSONAL.search(sentence) and not sentence.endswith("?")
        ]
