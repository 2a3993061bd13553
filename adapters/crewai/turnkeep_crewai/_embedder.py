"""A Keep's embedder, in the form that CrewAI takes."""

from typing import Any

from crewai.rag.embeddings.providers.custom.embedding_callable import CustomEmbeddingFunction

from turnkeep import Keep, ValidationError


def embedder_config(keep: Keep) -> dict[str, Any]:
    """Return the `embedder=` of a `Memory`, `Crew` or `Agent` that shares this Keep's model."""
    if not isinstance(keep, Keep):
        raise ValidationError(f"keep must be a Keep, not {type(keep).__name__}")
    if (embedder := keep.embedder) is None:
        raise ValidationError("This Keep was opened with no embedder, so it has none to share.")
    embed = embedder.embed

    # A crew takes only a class, which it instantiates itself.
    class TurnkeepEmbedding(CustomEmbeddingFunction):
        def __call__(self, input: Any) -> Any:
            return list(embed(input))

    return {"provider": "custom", "config": {"embedding_callable": TurnkeepEmbedding}}
