"""Warm semantic search in `TurnkeepStore`, beside `InMemoryStore`.

    python -m benchmarks.langgraph_store [--items 10000] [--rounds 15]

Vectors are seeded noise, so that the time is the store's and not a model's. The target is at
least 20 times the speed of `InMemoryStore`, with the same results.
"""

import sys
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from langgraph.store.base import BaseStore, IndexConfig, PutOp
from langgraph.store.memory import InMemoryStore

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table
from turnkeep_langgraph import TurnkeepStore

DIMENSIONS = 384
TARGET = 20
STORES = ("InMemoryStore", "TurnkeepStore")
SEARCHES = {"Top 10": None, "Top 10 of the tenth that pass a filter": {"group": 3}}


def embed(texts: Sequence[str]) -> list[list[float]]:
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return [np.random.default_rng(seed).normal(size=DIMENSIONS).tolist() for seed in seeds]


class Searcher:
    def __init__(self, name: str) -> None:
        self._stack = stack = ExitStack()
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/store.db"
        index: IndexConfig = {"dims": DIMENSIONS, "embed": embed, "fields": ["text"]}
        self._store: BaseStore = InMemoryStore(index=index)
        if name == "TurnkeepStore":
            self._store = TurnkeepStore(stack.enter_context(turnkeep.connect(path)), index=index)
        self._searches = 0

    def fill(self, items: int) -> None:
        for start in range(0, items, 500):
            self._store.batch(
                PutOp(("docs",), str(i), {"text": f"document {i}", "group": i % 10})
                for i in range(start, min(start + 500, items))
            )

    def search(self, filter: dict[str, Any] | None) -> list[str]:
        self._searches += 1
        hits = self._store.search(("docs",), query=f"query {self._searches}", filter=filter)
        return [hit.key for hit in hits]

    def close(self) -> None:
        self._stack.close()


def main() -> None:
    parser = harness.parser(__doc__, items=1000, rounds=3)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    rows = []
    with Contenders({name: partial(Searcher, name) for name in STORES}) as stores:
        stores.call("fill", options.items)
        for title, filter in SEARCHES.items():
            found = stores.call("search", filter)
            if found["TurnkeepStore"] != found["InMemoryStore"]:
                sys.exit(f"{title}: the stores found different items")
            timings = stores.time("search", filter, rounds=options.rounds)
            peer = timings["InMemoryStore"]
            rows += [
                (title, name, t.ms, t.cpu_ms, peer.ms / t.ms, peer.cpu_ms / t.cpu_ms)
                for name, t in timings.items()
            ]
    print_table(
        f"Warm search over {options.items:,} × {DIMENSIONS}; target for the top 10: {TARGET}×",
        ["Search", "Store", "ms", "CPU ms", "× InMemoryStore", "× by CPU"],
        rows,
    )


if __name__ == "__main__":
    main()
