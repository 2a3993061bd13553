"""The one way to an embedder, and the form in which its vectors are stored."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

import numpy as np
from cachetools import LRUCache

from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._models import Embedder
from turnkeep._process import ProcessAware
from turnkeep._types import Vectors
from turnkeep_memory.search.onnx import DEFAULT_MODEL, MiniLM, OnnxEmbedder
from turnkeep_memory.search.words import is_latin

__all__ = [
    "EVERYDAY",
    "Embedding",
    "MiniLM",
    "QueryVector",
    "normalise",
    "pack",
    "unpack",
    "unpack_all",
]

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


_CACHED_VECTORS = 1024
_CHANCE = 0.1
"""What the default model gives unrelated texts."""
_NARROWEST = 0.1

C = TypeVar("C", bound=float | Vectors)


class QueryVector(NamedTuple):
    """A query's embedding, if a model can read it, and what that model gives it by chance."""

    vector: Vectors | None = None
    chance: float = 0.0

    def rescale(self, cosines: C) -> C:
        """Bring any model's cosines to the default model's range, so that one threshold serves."""
        if self.chance <= _CHANCE:
            return cosines
        scale = (1 - _CHANCE) / max(1 - self.chance, _NARROWEST)
        return cast(C, _CHANCE + scale * (cosines - self.chance))

    def similarity(self, a: Vectors | None, b: Vectors | None) -> float | None:
        """Return the rescaled cosine of two texts, or None where words must decide."""
        if self.vector is None or a is None or b is None or a.shape != b.shape:
            return None
        return self.rescale(float(a @ b))


class CachedEmbedder(ProcessAware):
    """Checks an embedder's output, and embeds a recent text only once.

    One short message is a query, a turn, a sentence and a fact, each asked for by its own thread.
    """

    def __init__(self, embedder: Embedder) -> None:
        self.name = embedder.name
        self._embedder = embedder
        self.after_fork_in_child()
        self.watch_process()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text."""
        futures: list[Future[Vectors]] = []
        missing: dict[str, Future[Vectors]] = {}
        with self._lock:
            for text in texts:
                # The cache holds no words. Python's hash has 64 bits and a secret seed.
                future = missing.get(text) or self._recent.get(hash(text))
                if future is None:
                    future = missing[text] = self._recent[hash(text)] = Future()
                futures.append(future)
        try:
            vectors = self._checked([*missing]) if missing else ()
        except BaseException as error:
            for text, future in missing.items():
                with self._lock:
                    self._recent.pop(hash(text), None)
                future.set_exception(error)
            raise
        for future, vector in zip(missing.values(), vectors, strict=True):
            future.set_result(vector)
        return np.array([future.result() for future in futures], np.float32, ndmin=2)[: len(texts)]

    def _checked(self, texts: Sequence[str]) -> Vectors:
        output = self._embedder.embed(texts)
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

    def clear(self) -> None:
        self._recent: LRUCache[int, Future[Vectors]] = LRUCache(_CACHED_VECTORS)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self.clear()


class Embedding:
    """An embedder that may be absent or out of reach."""

    def __init__(self, embedder: Embedder | None) -> None:
        self.given = embedder
        self.embedder = None if embedder is None else CachedEmbedder(embedder)
        self.name = "" if embedder is None else embedder.name
        self.is_default = isinstance(embedder, OnnxEmbedder) and self.name == DEFAULT_MODEL
        self._warned = False
        self._everyday: Vectors | None = None

    def ready(self) -> bool:
        """Whether there is a model. This loads a local one, and may wait for its download."""
        if self.given is None:
            self._warn("There is no embedder.")
            return False
        if isinstance(self.given, OnnxEmbedder):
            try:
                self.given.embed([])
            except UnavailableError as error:
                self._warn(str(error))
                return False
        return True

    def embed(self, texts: Sequence[str]) -> Vectors | None:
        """Return a unit vector for each text, or None if there is no model.

        What a custom embedder raises is passed on, so that a job is tried again.
        """
        return self.embedder.embed(texts) if self.ready() and self.embedder else None

    def drop_cache(self) -> None:
        if self.embedder:
            self.embedder.clear()

    def query(self, text: str) -> Vectors | None:
        """Return a query's vector, or None if no model can read it, so that words decide."""
        if self.is_default and not is_latin(text):
            return None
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

    def query_vector(self, text: str) -> QueryVector:
        vector = self.query(text) if text.strip() else None
        return QueryVector() if vector is None else QueryVector(vector, self._chance(vector))

    def _chance(self, query: Vectors) -> float:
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
