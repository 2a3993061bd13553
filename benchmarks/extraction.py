"""Measures how many personal statements, and how many task requests, become a memory.

    python -m benchmarks.extraction PERSONAS REQUESTS

PERSONAS is a CSV file from the `data` folder of github.com/google-research-datasets/
Synthetic-Persona-Chat (CC BY 4.0), or a text file with one statement on each line.
REQUESTS is `data/data_full.json` from github.com/clinc/oos-eval (CC BY 3.0), whose validation
split is used, or a tab-separated file with a header and the request in its first column.

Each text is one turn of a user of its own. The default extractor was tuned and trained on the
odd-numbered rows, so the even ones are measured; `--all` measures every row.
"""

import argparse
import csv
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import turnkeep

DATA = Path(__file__).parent / "data"
LEAST_STATEMENTS = 0.90
MOST_REQUESTS = 0.08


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


def read_labelled(path: Path) -> list[tuple[bool, str, str]]:
    """Return whether each of our own examples should be kept, its kind and its text."""
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines()[1:])
    return [(label == "keep", kind, text.replace("\\n", "\n")) for label, kind, text in rows]


def share_kept(texts: Sequence[str], *, embedder: bool) -> float:
    with turnkeep.connect(":memory:", **({} if embedder else {"embedder": None})) as keep:
        users = [keep.user(f"user-{number}") for number in range(len(texts))]
        for user, text in zip(users, texts, strict=True):
            user.history.append("chat", [{"role": "user", "content": text}])
        keep.wait()
        return sum(bool(user.memory.list()) for user in users) / len(users)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("personas", type=Path)
    parser.add_argument("requests", type=Path)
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
    print(f"{'Share that yields a fact':<26}{'Rows':>6}{'Default':>10}{'No embedder':>13}")
    met = True
    for name, texts, least, most in sets:
        default, without = (share_kept(texts, embedder=embedder) for embedder in (True, False))
        missed = not (least <= default <= most and least <= without <= most)
        met &= not missed
        print(f"{name:<26}{len(texts):>6}{default:>10.1%}{without:>13.1%}{'  MISSED' * missed}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
