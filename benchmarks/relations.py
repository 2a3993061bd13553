"""How often a later statement leaves memory right, through the public API and with no LLM.

    python -m benchmarks.relations [PAIRS.tsv ...] [--locomo LOCOMO.json] [--no-embedder] [--misses]

A file has the columns label, earlier and later. The label is duplicate, replaces, contradicts or
both-hold. Each pair is fed to a new user as two turns a month apart, so a statement that the
extractor passes over counts as a miss too. The default files are model-labelled.

LOCOMO.json is `data/locomo10.json` from github.com/snap-research/locomo (CC BY-NC 4.0). Each
speaker is a user, and every fact that contradicts or replaces another is printed.
"""

import argparse
import csv
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import turnkeep

DATA = Path(__file__).parent / "data"
DATES = datetime(2025, 3, 3, tzinfo=UTC), datetime(2025, 4, 3, tzinfo=UTC)
LABELS = ("duplicate", "replaces", "contradicts", "both-hold")


def outcome(user: turnkeep.User, earlier: str, later: str) -> str:
    """Return the label that describes the user's memory, or "not extracted"."""
    held = user.memory.list(wait=60)
    of_earlier = [fact for fact in held if earlier in fact.source_ids]
    of_later = [fact for fact in held if later in fact.source_ids]
    before = user.memory.list(as_of=DATES[0])
    if not before or not of_later:
        return "not extracted"
    if any(earlier in fact.source_ids for fact in of_later):
        return "duplicate"
    if len(of_earlier) < len(before):
        return "replaces"
    links = [relation for fact in of_later for relation in user.memory.relations(fact.id)]
    opposed = any(link.kind == "contradicts" and link.other in of_earlier for link in links)
    return "contradicts" if opposed else "both-hold"


def measure(keep: turnkeep.Keep, path: Path, *, misses: bool) -> None:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    fed = []
    for number, row in enumerate(rows):
        user = keep.user(f"{path.name} {number}")
        turns = [
            user.history.append(side, [{"role": "user", "content": row[side], "occurred_at": at}])
            for side, at in zip(("earlier", "later"), DATES, strict=True)
        ]
        fed.append((row, user, turns[0][0].id, turns[1][0].id))
    results: Counter[tuple[str, str]] = Counter()
    for row, user, earlier, later in fed:
        results[row["label"], got := outcome(user, earlier, later)] += 1
        if misses and got != row["label"]:
            print(f"  {row['label']} ended as {got}: {row['earlier']} | {row['later']}")
    right = sum(results[label, label] for label in LABELS)
    lost = sum(
        count
        for (label, got), count in results.items()
        if got != label != "duplicate" and got in ("duplicate", "replaces")
    )
    print(f"{path.name}: {len(rows)} pairs")
    print(f"  end right         {right / len(rows):6.1%}")
    print(f"  lose a true fact  {lost / len(rows):6.1%}")
    print(
        f"  not extracted     {sum(results[x, 'not extracted'] for x in LABELS) / len(rows):6.1%}"
    )
    for label in LABELS:
        total = sum(count for (given, _), count in results.items() if given == label)
        print(f"  {label:<17} {results[label, label]:3} of {total}")


def audit(keep: turnkeep.Keep, path: Path) -> None:
    """Feed natural conversations, in which people seldom contradict themselves."""
    users = {}
    for number, sample in enumerate(json.loads(path.read_text("utf-8"))):
        for name, turns in sample["conversation"].items():
            if session := re.fullmatch(r"session_(\d+)", name):
                at = DATES[0] + timedelta(weeks=int(session[1]))
                for turn in turns:
                    speaker = f"{number} {turn['speaker']}"
                    users[speaker] = keep.user(speaker)
                    said = {"role": "user", "content": turn["text"], "occurred_at": at}
                    users[speaker].history.append(name, [said])
    keep.wait()
    facts = [fact for user in users.values() for fact in user.memory.list(limit=None)]
    print(f"{path.name}: {len(users)} speakers, {len(facts)} facts")
    for kind in ("contradicts", "replaces"):
        texts = [fact.text for fact in facts if fact.classified_as == kind]
        print(f"  {kind:<17} {len(texts):3}", *texts, sep="\n    ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", nargs="*", type=Path, default=sorted(DATA.glob("relations-*.tsv")))
    parser.add_argument("--locomo", type=Path)
    parser.add_argument("--no-embedder", action="store_true")
    parser.add_argument("--misses", action="store_true", help="print the pairs that end wrong")
    options = parser.parse_args()
    with turnkeep.connect(":memory:", embedder=None if options.no_embedder else "default") as keep:
        if options.locomo:
            audit(keep, options.locomo)
        for path in options.pairs:
            measure(keep, path, misses=options.misses)


if __name__ == "__main__":
    main()
