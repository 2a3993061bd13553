"""Two linear models on the default embedder's vectors: is a clause lasting, and is it of a place?

`benchmarks/train_extraction.py` writes their weights, and `head.json` credits the data.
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
    name, weights, bias, _ = _load()
    if embedder.name != name:
        return None
    try:
        vectors = embedder.embed(texts)
    except UnavailableError:
        return None
    return [float(chance) for chance in 1 / (1 + np.exp(-(vectors @ weights + bias)))]


def is_about_place(vector: Vectors) -> bool:
    """Whether a move is to somewhere, rather than to a product or a department."""
    return bool(vector @ _load()[3] > 0)


@functools.cache
def _load() -> tuple[str, Vectors, float, Vectors]:
    model = json.loads(resources.files(__package__).joinpath("head.json").read_text("utf-8"))
    weights, place = (np.array(model[key], np.float32) for key in ("weights", "place"))
    return model["embedder"], weights, model["bias"], place
