"""A Keep's embedder, in the form that CrewAI takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from crewai.rag.embeddings.providers.custom.embedding_callable import CustomEmbeddingFunction

from turnkeep import Embedder, Keep, ValidationError
from turnkeep.kit import SharedCache, check_keep

# CrewAI gives a storage vectors alone. This tells it which model made a recent one.
_makers: SharedCache[int, Embedder] = SharedCache(1024)


def embedder_config(keep: Keep) -> dict[str, Any]:
    """Return the `embedder=` of a `Memory`, `Crew` or `Agent` that shares this Keep's model."""
    if (embedder := check_keep(keep).embedder) is None:
        raise ValidationError("This Keep was opened with no embedder, so it has none to share.")

    def embed(texts: Sequence[str]) -> list[Any]:
        vectors = list(embedder.embed(texts))
        for vector in vectors:
            _makers.put(_key(vector), embedder)
        return vectors

    # A crew takes only a class, which it instantiates itself.
    class TurnkeepEmbedding(CustomEmbeddingFunction):
        def __call__(self, input: Any) -> Any:
            return embed(input)

    return {"provider": "custom", "config": {"embedding_callable": TurnkeepEmbedding}}


def maker_of(vector: Sequence[float]) -> Embedder | None:
    """Return the model behind a vector that an `embedder_config` has just made."""
    try:
        return _makers.get(_key(vector))
    except (TypeError, ValueError):
        return None  # The store refuses it, with a better message.


def _key(vector: Sequence[float]) -> int:
    return hash(np.asarray(vector, np.float32).tobytes())
