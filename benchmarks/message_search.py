"""How well and how fast search works, through the public API and with no LLM.

    python benchmarks/message_search.py locomo10.json    # recall and speed
    python benchmarks/message_search.py                  # speed alone

LoCoMo is `data/locomo10.json` in https://github.com/snap-research/locomo (CC BY-NC 4.0). Its
annotators labelled the turns that hold each question's evidence.
"""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import turnkeep
from turnkeep_memory.search.embedder import MiniLM

CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
QUERIES = 100


def sessions(conversation: dict[str, Any]) -> Iterator[tuple[str, list[str], list[dict[str, Any]]]]:
    """Yield each session's name, LoCoMo's ids for its turns, and the turns."""
    for name, said in conversation.items():
        if re.fullmatch(r"session_\d+", name):
            when = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
            turns = [
                {
                    "role": turn["speaker"],
                    "content": f"{turn['text']} {turn.get('blip_caption', '')}".strip(),
                    "occurred_at": when.replace(tzinfo=UTC),
                }
                for turn in said
            ]
            yield name, [turn["dia_id"] for turn in said], turns


def recall(locomo: Path, url: str, tenant: str) -> None:
    """Print the mean share of a question's evidence turns that are among the top ten."""
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with (
        turnkeep.connect(url, tenant=tenant, extractor=None) as keep,
        turnkeep.connect(url, tenant=tenant, extractor=None, embedder=None) as by_words,
    ):
        for sample in json.loads(locomo.read_text(encoding="utf-8")):
            user, turn_ids = sample["sample_id"], {}
            for name, labels, turns in sessions(sample["conversation"]):
                stored = keep.user(user).history.append(name, turns)
                turn_ids.update(zip(labels, (turn.id for turn in stored), strict=True))
            keep.wait()
            for question in sample["qa"]:
                labels = re.findall(r"D\d+:\d+", " ".join(question["evidence"]))
                # A label that names no turn counts as a miss.
                evidence = {turn_ids.get(label, label) for label in labels}
                if question["category"] not in CATEGORIES or not evidence:
                    continue
                for method, store in (("default", keep), ("words alone", by_words)):
                    hits = store.user(user).history.search(question["question"], limit=10)
                    share = len(evidence & {hit.item.id for hit in hits}) / len(evidence)
                    for group in ("all", CATEGORIES[question["category"]], user):
                        shares[group][method].append(share)
    print(f"{'LoCoMo recall@10':20}{'questions':>10}{'default':>10}{'words alone':>13}")
    for group in sorted(shares, key=lambda g: (g != "all", g not in CATEGORIES.values(), g)):
        default, words = (100 * statistics.mean(found) for found in shares[group].values())
        print(f"{group:20}{len(shares[group]['default']):10}{default:10.1f}{words:13.1f}")


def sentences(count: int, length: tuple[int, int], seed: int) -> list[str]:
    """Make up texts from the words of Python's manual, each as common as it is there."""
    vocabulary = re.findall(r"\b[a-z]{2,}\b", " ".join(topics.values()))
    rng = random.Random(seed)
    return [" ".join(rng.choices(vocabulary, k=rng.randint(*length))) for _ in range(count)]


def milliseconds(call: Callable[[Any], object], arguments: Sequence[Any]) -> float:
    """Return the median time of a call."""
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def speed(url: str, tenant: str, rows: int) -> None:
    texts, queries = sentences(rows, (5, 30), seed=1), sentences(QUERIES, (6, 12), seed=2)
    rng, model = np.random.default_rng(0), MiniLM()
    model.embed(queries[:5])
    start = datetime(2024, 1, 1, tzinfo=UTC)

    def report(name: str, search: Callable[[Any], object], arguments: Sequence[Any]) -> float:
        cold, warm = milliseconds(search, arguments[:1]), milliseconds(search, arguments[1:])
        print(f"{name:48}{cold:10.1f}{warm:10.2f}")
        return warm

    print(f"{f'Search over {rows:,} rows, in ms':48}{'cold':>10}{'warm':>10}")
    with turnkeep.connect(url, tenant=tenant, extractor=None) as keep:
        ann = keep.user("ann")
        for first in range(0, rows, 50):
            day = start + timedelta(first // 50)
            turns = [
                {"role": ("user", "assistant")[n % 2], "content": text, "occurred_at": day}
                for n, text in enumerate(texts[first : first + 50])
            ]
            ann.history.append(f"session-{first}", turns)
        keep.wait()
        warm = report("history.search", ann.history.search, queries)
        embedding = milliseconds(lambda query: model.embed([query]), queries)
        print(f"{'  embedding the query':58}{embedding:10.2f}")
        print(f"{'  ratio (target: at most 5)':58}{warm / embedding:10.2f}")

    with turnkeep.connect(url, tenant=tenant, extractor=None, embedder=Instant()) as keep:
        state = keep.user("ann").state
        state.put_many(
            {"namespace": ["notes"], "key": str(n), "value": {"text": text}}
            for n, text in enumerate(texts)
        )
        keep.wait()
        report("state.search, 384 dimensions, model's time aside", state.search, queries)
        state.put_many(
            {"namespace": ["own"], "key": str(n), "value": {"text": text}, "vectors": [vector]}
            for n, (text, vector) in enumerate(
                zip(texts, rng.normal(size=(rows, 1536)), strict=True)
            )
        )
        vectors = list(rng.normal(size=(QUERIES, 1536)))
        report("state.nearest, 1,536 dimensions", lambda v: state.nearest(v, ["own"]), vectors)


class Instant:
    """Stands in for a model, so that the store's share of the time shows."""

    name = "random"

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def embed(self, texts: Sequence[str]) -> Any:
        return self._rng.standard_normal((len(texts), 384), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("locomo", nargs="?", type=Path, help="the path of LoCoMo's JSON file")
    parser.add_argument("--rows", type=int, default=10_000, help="rows to time; 0 to time nothing")
    parser.add_argument("--url", help="a scratch database; by default a temporary SQLite file")
    options = parser.parse_args()
    if options.locomo and not options.locomo.is_file():
        parser.error(f"{options.locomo} is not a file; --help says where to get LoCoMo")
    with tempfile.TemporaryDirectory() as folder:
        url, tenant = options.url or f"{folder}/search.db", f"benchmark-{uuid.uuid4().hex}"
        if options.locomo:
            recall(options.locomo, url, tenant)
        if options.rows:
            speed(url, tenant, options.rows)


if __name__ == "__main__":
    main()
