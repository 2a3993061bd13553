"""The one way to an embedder, and the form in which its vectors are stored."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._models import Embedder
from turnkeep._search.minilm import MiniLM
from turnkeep._types import Vectors

__all__ = ["Embedding", "MiniLM", "normalise", "pack", "unpack", "unpack_all"]

logger = logging.getLogger("turnkeep")


class Embedding:
    """An embedder that may be absent or out of reach, with its output checked."""

    def __init__(self, embedder: Embedder | None) -> None:
        self.embedder = embedder
        self.name = "" if embedder is None else embedder.name
        self._warned = False

    def ready(self) -> bool:
        """Whether there is a model. This loads the default one, and may wait for its download."""
        if self.embedder is None:
            self._warn("There is no embedder.")
            return False
        if isinstance(self.embedder, MiniLM):
            try:
                self.embedder.embed([])
            except UnavailableError as error:
                self._warn(str(error))
                return False
        return True

    def embed(self, texts: Sequence[str]) -> Vectors | None:
        """Return a unit vector for each text, or None if there is no model.

        What a custom embedder raises is passed on, so that a job is tried again.
        """
        if not self.ready() or self.embedder is None:
            return None
        if not texts:
            return np.empty((0, 0), np.float32)
        output = self.embedder.embed(texts)
        try:
            vectors = np.asarray(output, np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            raise ValidationError(
                f"The embedder {self.name!r} must return one row of numbers for each text, "
                "all of one length."
            )
        if not np.isfinite(vectors).all():
            raise ValidationError(f"The embedder {self.name!r} returned NaN or infinity.")
        return normalise(vectors)

    def query(self, text: str) -> Vectors | None:
        """Return a query's vector, or None if there is no model or it fails: words will do."""
        try:
            vectors = self.embed([text])
        except Exception as error:
            # Only the type: a provider's message may quote the text.
            logger.warning(
                "The embedder %r raised %s, so this search uses words alone.",
                self.name,
                type(error).__name__,
            )
            return None
        return None if vectors is None else vectors[0]

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("%s Search uses words alone, not meaning.", cause)


def normalise(vectors: Vectors) -> Vectors:
    """Return one vector, or each row, at unit length. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...i,...i", vectors, vectors, dtype=np.float64))[..., None]
    unit: Vectors = (vectors / np.where(norms, norms, 1)).astype(np.float32)
    return unit


def pack(vector: Vectors) -> bytes:
    """Return a vector's direction at one byte a dimension. Cosines move by about 0.001."""
    peak = float(np.abs(vector).max()) or 1.0
    return bytes(np.rint(vector * (127 / peak)).astype(np.int8).tobytes())


def unpack(data: bytes) -> Vectors:
    """Return the unit vector that `pack` stored."""
    return normalise(np.frombuffer(data, np.int8).astype(np.float32))


def unpack_all(packed: Sequence[bytes]) -> Vectors:
    """Unpack one or more vectors of the same length into a matrix."""
    rows = np.frombuffer(b"".join(packed), np.int8).reshape(len(packed), -1)
    return normalise(rows.astype(np.float32))
