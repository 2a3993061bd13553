"""Linear models on the default embedder's vectors: is a clause lasting, and what does it name?

`benchmarks/train_extraction.py` writes their weights, and `head.json` credits the data.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Literal

import numpy as np

from turnkeep._errors import UnavailableError
from turnkeep._models import Embedder
from turnkeep._types import Vectors


def chances(texts: Sequence[str], embedder: Embedder | None) -> list[float] | None:
    """Return each text's probability, or None without the model that the weights belong to."""
    if embedder is None or not texts:
        return None
    name, weights, bias, _ = _load()
    if embedder.name != name:
        return None
    try:
        vectors = embedder.embed(texts)
    except UnavailableError:
        return None
    return [float(chance) for chance in 1 / (1 + np.exp(-(vectors @ weights + bias)))]


def names(kind: Literal["place", "district", "region"], vector: Vectors) -> bool:
    """Whether a statement about a home or a move names such a thing. It is a guess."""
    weights = _load()[3][kind]
    return bool(vector @ weights[:-1] + weights[-1] > 0)


@functools.cache
def _load() -> tuple[str, Vectors, float, dict[str, Vectors]]:
    model = json.loads(resources.files(__package__).joinpath("head.json").read_text("utf-8"))
    kinds = {kind: np.array(weights, np.float32) for kind, weights in model["names"].items()}
    return model["embedder"], np.array(model["weights"], np.float32), model["bias"], kinds
