"""A logistic regression on the default embedder's vectors: does a clause tell something lasting?

`benchmarks/train_extraction.py` writes its weights, and `head.json` credits its data.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources

import numpy as np

from turnkeep._errors import UnavailableError
from turnkeep._models import Embedder
from turnkeep._types import Vectors


def chances(texts: Sequence[str], embedder: Embedder | None) -> list[float] | None:
    """Return each text's probability, or None without the model that the weights belong to."""
    if embedder is None or not texts:
        return None
    name, weights, bias = _load()
    if embedder.name != name:
        return None
    try:
        vectors = embedder.embed(texts)
    except UnavailableError:
        return None
    return [float(chance) for chance in 1 / (1 + np.exp(-(vectors @ weights + bias)))]


@functools.cache
def _load() -> tuple[str, Vectors, float]:
    model = json.loads(resources.files(__package__).joinpath("head.json").read_text("utf-8"))
    return model["embedder"], np.array(model["weights"], np.float32), model["bias"]
