"""Vectors from an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pydantic

from turnkeep._chunks import batched
from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._retry import TransientError
from turnkeep._types import Vectors
from turnkeep_memory.extraction.endpoint import Endpoint, check_limits, encodable, with_retries
from turnkeep_memory.search.embedder import normalise

# Within the limits of OpenAI's API and the default batch size of text-embeddings-inference.
_BATCH = 32
_MAX_CHARS = 6_000


class _Row(pydantic.BaseModel):
    index: int = 0
    """Gemini leaves out an index of 0."""
    embedding: list[pydantic.FiniteFloat] = pydantic.Field(min_length=1)


class _Rows(pydantic.BaseModel):
    data: list[_Row]


class OpenAIEmbedder:
    """An embedder on any OpenAI-compatible endpoint. There is no default host.

    `dimensions` asks a model that supports it for shorter vectors. Time limits, retries and errors
    are those of `LLMExtractor`.
    """

    def __init__(
        self,
        *,
        base_url: str,
        model: str,
        api_key: str | None = None,
        dimensions: int | None = None,
        timeout: float = 30.0,
        retries: int = 2,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ValidationError("model must be the name of an embedding model")
        if dimensions is not None and (not isinstance(dimensions, int) or dimensions < 1):
            raise ValidationError("dimensions must be a positive whole number")
        check_limits(timeout=timeout, retries=retries)
        self._retries = retries
        self._endpoint = Endpoint(base_url, api_key=api_key, timeout=timeout)
        self._options = {"model": model} | ({"dimensions": dimensions} if dimensions else {})
        self._name = f"{model}@{dimensions}" if dimensions else model

    def __repr__(self) -> str:
        return f"OpenAIEmbedder(name={self._name!r})"

    @property
    def name(self) -> str:
        """The model and any `dimensions`. Moving it to another host keeps stored vectors valid."""
        return self._name

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, made from its first 6,000 characters."""
        # OpenAI refuses an empty string.
        inputs = [encodable(text[:_MAX_CHARS]) or " " for text in texts]
        rows: list[list[float]] = []
        for batch in batched(inputs, _BATCH):
            rows += with_retries(partial(self._request, batch), self._retries)
        if not rows:
            return np.zeros((0, 0), np.float32)
        if len({len(row) for row in rows}) > 1:
            raise UnavailableError("The model returned vectors of different lengths")
        return normalise(np.array(rows))

    def _request(self, inputs: Sequence[str]) -> list[list[float]]:
        reply = self._endpoint.post("embeddings", {**self._options, "input": inputs}, _Rows)
        rows = sorted(reply.data, key=lambda row: row.index)
        if [row.index for row in rows] != list(range(len(inputs))):
            raise TransientError("the reply does not hold one vector for each text")
        return [row.embedding for row in rows]
