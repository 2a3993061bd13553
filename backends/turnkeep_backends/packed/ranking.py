"""Ranks in this process what the service's search cannot."""

import logging
from collections.abc import Sequence

from turnkeep._chunks import batched
from turnkeep._types import Vectors
from turnkeep_memory.search.embedder import Embedding
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.matches import Query

logger = logging.getLogger("turnkeep")

_BATCH = 64


def embed_all(embedding: Embedding, texts: Sequence[str]) -> list[Vectors | None]:
    """Return a vector for each text, or None where there is no model or it fails."""
    vectors: list[Vectors | None] = []
    try:
        for batch in batched(texts, _BATCH):
            if (embedded := embedding.embed(batch)) is None:
                break
            vectors.extend(embedded)
    except Exception as error:
        # Only the type: a provider's message may quote the text.
        logger.warning("The embedder raised %s, so search uses words.", type(error).__name__)
    return vectors + [None] * (len(texts) - len(vectors))


def similar(
    embedding: Embedding, query: str, texts: Sequence[tuple[str, bool]]
) -> list[tuple[int, float]]:
    """Rank `(text, whether to embed it)` pairs, given newest first, as state's search does."""
    wanted = [i for i, (_, embeds) in enumerate(texts) if embeds]
    vectors = dict(zip(wanted, embed_all(embedding, [texts[i][0] for i in wanted]), strict=True))
    index: Index[int] = Index()
    for i in reversed(range(len(texts))):
        index.put(i, texts[i][0], vectors.get(i))
    matches = index.match(Query(query, embedding.query(query) if wanted else None))
    return list(matches.ranked(matches.similarity()))
