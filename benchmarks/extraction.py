"""Measures how many personal statements, and how many task requests, become a memory.

    python -m benchmarks.extraction PERSONAS REQUESTS [--prompts PROMPTS] [--ablate]

PERSONAS is a CSV file from the `data` folder of github.com/google-research-datasets/
Synthetic-Persona-Chat (CC BY 4.0), or a text file with one statement on each line.
REQUESTS is `data/data_full.json` from github.com/clinc/oos-eval (CC BY 3.0), whose validation
split is used, or a tab-separated file with a header and the request in its first column.
PROMPTS is `data/arena-hard-v2.0/question.jsonl` from github.com/lmarena/arena-hard-auto
(Apache-2.0), or a gzipped JSON list of prompts.

Each text is one turn of a user of its own. The default extractor was tuned and trained on the
odd-numbered rows, so the even ones are measured; `--all` measures every row.
`--ablate` repeats the count of facts with each group of rules switched off.
"""

import argparse
import csv
import gzip
import json
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

import turnkeep
from turnkeep._models import Utterance
from turnkeep._types import Vectors
from turnkeep_memory.extraction.authorship import own_words
from turnkeep_memory.extraction.extractor import DefaultExtractor
from turnkeep_memory.search.embedder import MiniLM

DATA = Path(__file__).parent / "data"
LEAST_STATEMENTS = 0.90
MOST_REQUESTS = 0.08
MOST_PROMPTS = 0.02
NEVER = re.compile("(?!)")
# What stands in for each part of a group while the group is off.
GROUPS: dict[str, dict[str, object]] = {
    "Nothing": {},
    "Pasted text": {"authorship.blank_pastes": str},
    "The rest of the turn": {"extractor._in_context": lambda read, _: [c.strength for c in read]},
    "Clauses": {"clauses._BOUNDARY": NEVER},
    "Questions and commands": {"rules._REQUEST": NEVER},
    "Wishes": {"rules._WANTS": NEVER},
    "Musings and moods": {"rules._MUSES": NEVER},
    "Tense": {"rules._HAPPENED": NEVER, "rules._UNDER_WAY": NEVER},
    "Faults and task objects": {"rules._TASK": NEVER},
    "Pointing words": {"rules._POINTING": NEVER, "rules._YOU": NEVER},
    "Lasting verbs and traits": {
        f"rules.{name}": NEVER for name in ("_LASTS", "_UNDERTAKES", "_ATTRIBUTE", "_KIN", "_HABIT")
    },
    "The regression": {"head.chances": lambda texts, embedder: None},
}


def read_personas(path: Path) -> list[str]:
    if path.suffix != ".csv":
        return [line for line in path.read_text("utf-8").splitlines() if line.strip()]
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    profiles = [cell for row in rows for column, cell in row.items() if "persona" in column.lower()]
    return sorted({line.strip() for profile in profiles for line in profile.splitlines()} - {""})


def read_requests(path: Path) -> list[str]:
    content = path.read_text("utf-8")
    if path.suffix == ".json":
        return [text for text, _intent in json.loads(content)["val"]]
    return [line.partition("\t")[0] for line in content.splitlines()[1:] if line.strip()]


def read_prompts(path: Path) -> list[str]:
    if path.suffix == ".gz":
        return list(json.loads(gzip.decompress(path.read_bytes())))
    with path.open(encoding="utf-8") as file:
        return [json.loads(line)["prompt"] for line in file if line.strip()]


def read_labelled(path: Path) -> list[tuple[bool, str, str]]:
    """Return whether each of our own examples should be kept, its kind and its text."""
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines()[1:])
    return [(label == "keep", kind, text.replace("\\n", "\n")) for label, kind, text in rows]


def shares_kept(texts: Sequence[str], *, embedder: bool) -> tuple[float, float]:
    """Return the share of texts that yield a fact, and the share that yield an instruction."""
    with turnkeep.connect(":memory:", embedder="default" if embedder else None) as keep:
        users = [keep.user(f"user-{number}") for number in range(len(texts))]
        for user, text in zip(users, texts, strict=True):
            user.history.append("chat", [{"role": "user", "content": text}])
        keep.wait()
        kinds = [{fact.category for fact in user.memory.list()} for user in users]
    return sum(map(bool, kinds)) / len(users), sum("instruction" in k for k in kinds) / len(users)


def ablate(sets: dict[str, Sequence[str]]) -> None:
    """Print how many texts of each set yield a fact without each group of rules."""
    model, policy, now = MiniLM(), turnkeep.Policy(), datetime.now(UTC)
    vector = cache(lambda text: model.embed([text])[0])

    class Cached:
        name = model.name

        def embed(self, texts: Sequence[str]) -> Vectors:
            return np.array([vector(text) for text in texts])

    def count(texts: Sequence[str]) -> int:
        turns = [Utterance(str(n), own_words(text, policy), now) for n, text in enumerate(texts)]
        return len({found.utterance_id for found in DefaultExtractor(Cached()).extract(turns)})

    print(f"\n{'Without':<26}" + "".join(f"{name:>26}" for name in sets))
    for group, parts in GROUPS.items():
        with ExitStack() as stack:
            for name, stand_in in parts.items():
                stack.enter_context(patch(f"turnkeep_memory.extraction.{name}", stand_in))
            print(f"{group:<26}" + "".join(f"{count(texts):>26}" for texts in sets.values()))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("personas", type=Path)
    parser.add_argument("requests", type=Path)
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--all", action="store_true", help="measure the odd-numbered rows too")
    arguments = parser.parse_args()
    rows = slice(None) if arguments.all else slice(1, None, 2)
    checks = read_labelled(DATA / "extraction-check.tsv")
    sets = [
        ("Persona statements", read_personas(arguments.personas)[rows], LEAST_STATEMENTS, 1.0),
        ("Task requests", read_requests(arguments.requests)[rows], 0.0, MOST_REQUESTS),
        ("Model-labelled, to keep", [text for keep, _, text in checks if keep], 0.0, 1.0),
        ("Model-labelled, to skip", [text for keep, _, text in checks if not keep], 0.0, 1.0),
    ]
    if arguments.prompts:
        sets.insert(2, ("Task prompts", read_prompts(arguments.prompts)[rows], 0.0, MOST_PROMPTS))
    heading = f"{'Rows':>6}{'Default':>10}{'No embedder':>13}{'An instruction':>16}"
    print(f"{'Share that yields a fact':<26}{heading}")
    met = True
    for name, texts, least, most in sets:
        (default, orders), (without, _) = (shares_kept(texts, embedder=e) for e in (True, False))
        missed = not (least <= default <= most and least <= without <= most)
        met &= not missed
        shares = f"{default:>10.1%}{without:>13.1%}{orders:>16.1%}"
        print(f"{name:<26}{len(texts):>6}{shares}{'  MISSED' * missed}")
    if arguments.ablate:
        ablate({name: texts for name, texts, _, _ in sets})
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
