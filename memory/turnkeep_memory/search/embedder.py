"""The one way to an embedder, and the form in which its vectors are stored."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._models import Embedder
from turnkeep._types import Vectors
from turnkeep_memory.search.minilm import MiniLM

__all__ = ["EVERYDAY", "Embedding", "MiniLM", "normalise", "pack", "unpack", "unpack_all"]

logger = logging.getLogger("turnkeep")

# Each model has its own range of cosines. How it scores these shows what it gives to chance.
EVERYDAY = (
    *("I take the bus to town.", "My favourite colour is green.", "I have two brothers."),
    *("I play the piano.", "I live near a park.", "I work in an office."),
    *("I like reading novels.", "My car is old.", "I love pasta.", "I get up early."),
    *("We went to the beach.", "I speak a little Dutch.", "My cat sleeps all day."),
    *("I prefer short answers.", "I am thirty years old.", "I watch football.", "My name is Jo."),
    *("I studied history.", "I use a laptop.", "I grow tomatoes.", "I hate the rain."),
    *("I am a carpenter.", "My wife paints.", "I listen to jazz.", "I moved last year."),
    *("I wear a hat.", "Send it by email.", "I collect stamps.", "We travel in summer."),
    *("I enjoy board games.", "My flat is small.", "I am tall."),
)


class Embedding:
    """An embedder that may be absent or out of reach, with its output checked."""

    def __init__(self, embedder: Embedder | None) -> None:
        self.embedder = embedder
        self.name = "" if embedder is None else embedder.name
        self.is_default = isinstance(embedder, MiniLM)
        self._warned = False
        self._everyday: Vectors | None = None

    def ready(self) -> bool:
        """Whether there is a model. This loads the default one, and may wait for its download."""
        if self.embedder is None:
            self._warn("There is no embedder.")
            return False
        if self.is_default:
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

    def chance(self, query: Vectors) -> float:
        """Return the cosine that another model than the default gives `query` with any text."""
        if self.is_default:
            return 0.0
        if self._everyday is None:
            # If it fails now, the search goes on without this, and the next one tries again.
            with suppress(Exception):
                self._everyday = self.embed(EVERYDAY)
        known = self._everyday
        if known is None or known.shape[1:] != query.shape:
            return 0.0
        return float(np.median(known @ query))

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
