"""TurnkeepStorage on SQLite against CrewAI's LanceDB store: `python -m benchmarks.crewai_storage`.

Both are warm, and hold the same unit vectors. Every search result is checked against a float64
scan. The target is a top-10 search at least three times as fast. Saves are reported with no target:
Turnkeep syncs each to disk before it returns, and LanceDB does not.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import examples  # noqa: F401  Importing it keeps CrewAI off the network.
import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table

TARGET = 3.0
DIMENSIONS, LIMIT, BATCH = 1536, 10, 1000


def scope_of(row: int) -> str:
    return f"/team/{row % 10}/topic/{row % 1000:03}"


def unit_vectors(count: int, seed: int) -> Any:
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSIONS), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Store:
    def __init__(self, kind: str, folder: str, records: int) -> None:
        from crewai.memory.storage.lancedb_storage import LanceDBStorage

        from turnkeep_crewai import TurnkeepStorage

        self.storage: Any
        if kind == "LanceDB":
            self.storage = LanceDBStorage(Path(folder, "lance"), compact_every=0)
        else:
            keep = turnkeep.connect(str(Path(folder, "turnkeep.db")), embedder=None)
            self.storage = TurnkeepStorage(keep.user("ann"))
        self.vectors = unit_vectors(records, seed=1)
        self.queries = iter(unit_vectors(2000, seed=2).tolist())
        self.searches: list[tuple[list[float], str | None, list[str]]] = []
        self.batch: list[Any] = []
        self.made = 0

    def _records(self, vectors: list[list[float]]) -> list[Any]:
        from crewai.memory.types import MemoryRecord

        first, self.made = self.made, self.made + len(vectors)
        return [
            MemoryRecord(
                id=str(row),
                content=f"Note {row}: what an agent learned in the course of one task.",
                scope=scope_of(row),
                categories=[f"category-{row % 7}"],
                embedding=vector,
            )
            for row, vector in enumerate(vectors, first)
        ]

    def _save(self, vectors: list[list[float]]) -> None:
        self.storage.save(self._records(vectors))

    def make_batch(self, size: int | None = None) -> None:
        """Build the records of the next timed save: `size` of them, or as many as the last."""
        vectors = unit_vectors(size or len(self.batch), seed=self.made)
        self.batch = self._records(vectors.tolist())

    def save_batch(self) -> None:
        self.storage.save(self.batch)

    def fill(self) -> None:
        for start in range(0, len(self.vectors), BATCH):
            self._save(self.vectors[start : start + BATCH].tolist())
        if hasattr(self.storage, "optimize"):
            self.storage.optimize()
        self.search(None)
        self.storage.list_scopes("/")

    def search(self, scope: str | None) -> list[str]:
        query = next(self.queries)
        found = [record.id for record, _ in self.storage.search(query, scope, limit=LIMIT)]
        self.searches.append((query, scope, found))
        return found

    def exact(self) -> str:
        """Return how many searches found the true nearest records, in order."""
        vectors, right = self.vectors.astype(np.float64), 0
        squares = np.einsum("ij,ij->i", vectors, vectors)
        for query, scope, found in self.searches:
            ranked = np.argsort(squares - 2 * (vectors @ query)).tolist()
            inside = [str(row) for row in ranked if scope_of(row).startswith(scope or "")]
            right += inside[:LIMIT] == found
        return f"{right}/{len(self.searches)}"

    def task(self) -> None:
        """Make the calls of one task: a recall over the scopes, then two new memories."""
        self.storage.get_scope_info("/team")
        for scope in self.storage.list_scopes("/team"):
            found = self.search(scope)
        self.storage.touch_records(found[:5])
        for _ in range(2):
            self.search(None)
        self.storage.list_scopes("/team")
        self.storage.list_categories("/team")
        self._save([next(self.queries) for _ in range(2)])


def main() -> None:
    parser = harness.parser(__doc__, records=1000, rounds=3)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=21, choices=range(1, 101), metavar="1-100")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        kinds = {
            kind: partial(Store, kind, folder, args.records) for kind in ("Turnkeep", "LanceDB")
        }
        with Contenders(kinds) as stores:
            stores.call("fill")
            timings = {
                name: stores.time("search", scope, rounds=args.rounds)
                for name, scope in {
                    "Search": None,
                    "Search a tenth": "/team/3",
                    "Search a thousandth": "/team/3/topic/003",
                }.items()
            }
            exact = stores.call("exact")
            timings["One task's calls"] = stores.time("task", rounds=max(3, args.rounds // 4))
            for count in 2, BATCH:
                stores.call("make_batch", count)
                timings[f"Save {count:,} records"] = stores.time(
                    "save_batch", rounds=max(3, args.rounds // 4), then="make_batch"
                )

    print_table(
        f"{args.records:,} records of {DIMENSIONS} dimensions, top {LIMIT}",
        ["", "Turnkeep ms", "LanceDB ms", "Times as fast", "Turnkeep CPU ms", "LanceDB CPU ms"],
        (
            [name, ours.ms, theirs.ms, theirs.ms / ours.ms, ours.cpu_ms, theirs.cpu_ms]
            for name, (ours, theirs) in ((name, row.values()) for name, row in timings.items())
        ),
    )
    print("Exact searches:", ", ".join(f"{name} {share}" for name, share in exact.items()))
    ratio = timings["Search"]["LanceDB"].ms / timings["Search"]["Turnkeep"].ms
    right, total = exact["Turnkeep"].split("/")
    if (ratio < TARGET and not args.quick) or right != total:
        sys.exit(f"Missed the target: exact results, at least {TARGET:g} times as fast.")


if __name__ == "__main__":
    main()
