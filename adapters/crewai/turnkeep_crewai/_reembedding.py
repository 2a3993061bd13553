"""Embeds a user's records again when `embedder_config` brings another model."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from turnkeep import Embedder, Item, User
from turnkeep_crewai._records import RECORDS, SOURCE

_UNFINISHED = ("reembedding",)
"""Holds an item while the stored vectors are of two models."""
_BATCH = 64


def adopt(user: User, embedder: Embedder, max_age: float) -> None:
    """Make every stored vector `embedder`'s. After an interruption, the next call finishes.

    Records do not name their model, so the newest is embedded to see whether its vector changes.
    """
    state = user.state
    embedded = partial(state.list, RECORDS, source=SOURCE, filter={"embedded": True})
    if not state.list(_UNFINISHED, source=SOURCE, max_age=max_age):
        if not any(_changed(embedded(limit=1, max_age=max_age), embedder)):
            return
        state.put(_UNFINISHED, "records", {}, source=SOURCE, index=False)
    items = embedded(limit=None)[::-1]
    for start in range(0, len(items), _BATCH):
        state.put_many(
            {"namespace": RECORDS, "key": item.key, "value": item.value, "vectors": [vector]}
            | {"source": SOURCE, "index": False}
            for item, vector in _changed(items[start : start + _BATCH], embedder)
        )
    state.delete(_UNFINISHED, source=SOURCE)


def _changed(
    items: Sequence[Item], embedder: Embedder
) -> Iterator[tuple[Item, NDArray[np.float32]]]:
    contents = [item.value["content"] for item in items]
    vectors = np.asarray(embedder.embed(contents) if contents else [], np.float32)
    for item, new in zip(items, vectors, strict=True):
        old = np.ravel(item.vectors if item.vectors is not None else [])
        # One model's vectors vary a little between processors, and between calls to a service.
        if old.shape != new.shape or np.linalg.norm(old - new) > 0.2 * np.linalg.norm(new):
            yield item, new
