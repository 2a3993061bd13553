"""How often a brief holds what a request needs, and its speed. No LLM is used.

    python -m benchmarks.recall [--locomo LOCOMO.json] [--histories FILE] [--profiles FILE]

With no file it measures standing instructions, on model-written cases, and speed.

LOCOMO.json is `data/locomo10.json` from github.com/snap-research/locomo (CC BY-NC 4.0). Each
speaker is a user in turn, and is asked the questions about them, put in the first person.

--histories takes a JSON list, gzipped or not, of {"suite", "turns", "questions"}. A turn has
"session", "role", "content" and "occurred_at". A question has "text", "evidence" (the texts of
turns) and "keys" (the answer's stems). The published figures use LoCoMo and the explicit and
persona-driven preferences of github.com/amazon-science/PrefEval (CC BY-NC 4.0), with prompts from
github.com/lmarena/arena-hard-auto (Apache-2.0) between them.

--profiles takes {language: [{"profile": [sentence], "query": text}]}, such as the personas and
one side's lines from github.com/HLTCHKUST/Xpersona (MIT). One user says all of a language's.
"""

import gzip
import json
import re
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import turnkeep
from benchmarks import harness
from benchmarks.message_search import sentences, sessions
from turnkeep_memory.search.words import STOP_WORDS

BUDGETS = (200, 400)
INSTRUCTIONS = {
    "Always give distances in kilometres.": "How far is Porto from Lisbon?",
    "From now on, write code examples in Go.": "Show me how to read a CSV file.",
    "Never suggest recipes with pork.": "What should I cook tonight?",
    "Always quote prices in euros.": "What does a laptop like that cost?",
    "From now on, sign my emails as Dr Okafor.": "Draft a note to the landlord.",
    "Never book flights before 9 am.": "Get me to Rome on Friday.",
    "Always cite a source for medical claims.": "Does zinc help with a cold?",
    "From now on, use British spelling.": "Proofread my paragraph about colors.",
    "Never schedule meetings on Fridays.": "Find a slot for the design review.",
    "Always give oven temperatures in Celsius.": "How do I bake sourdough?",
    "From now on, explain maths step by step.": "Solve 3x + 7 = 22.",
    "Never reveal spoilers for films.": "Is Dune worth watching?",
    "Always write SQL for PostgreSQL.": "How do I find duplicate rows?",
    "From now on, suggest only free software.": "I need something to edit photos.",
    "Always warn me about tax when discussing investments.": "Should I sell my index fund?",
    "Never recommend workouts that strain the knees.": "Plan my week at the gym.",
    "Always add a pronunciation guide to translations.": "How do you say thanks in Polish?",
    "From now on, list hotels with step-free access only.": "Where can I stay in Vienna?",
    "Never use emojis in social media posts.": "Write a tweet about our launch.",
    "Always say whether a plant is safe for cats.": "What would grow on my windowsill?",
}
"""With a request that needs each. One user gives them all, and they do not fit in one brief."""


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def stems(text: str) -> set[str]:
    return {re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word)[:6] for word in words(text)}


def runs(text: str) -> set[str]:
    found = words(text)
    return {" ".join(found[i : i + 4]) for i in range(max(1, len(found) - 3))}


def holds_answer(text: str, question: dict[str, Any], turns_with: Counter[str]) -> bool:
    """It must have four words in a row that only an evidence turn has, and 2/3 of the keys."""
    marks = [
        run
        for turn in question["evidence"]
        for run in [run for run in runs(turn) if turns_with[run] == 1] or [" ".join(words(turn))]
    ]
    spaced, keys = f" {' '.join(words(text))} ", set(question["keys"])
    has_keys = 3 * len(keys & stems(text)) >= 2 * len(keys)
    return has_keys and any(f" {run} " in spaced for run in marks if run)


def locomo_histories(samples: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for sample in samples:
        conversation = sample["conversation"]
        said = {
            label: turn | {"session": name, "occurred_at": turn["occurred_at"].isoformat()}
            for name, labels, turns in sessions(conversation)
            for label, turn in zip(labels, turns, strict=True)
        }
        for speaker in (conversation["speaker_a"], conversation["speaker_b"]):
            questions = []
            for qa in sample["qa"]:
                evidence = [said[label] for label in qa["evidence"] if label in said]
                if qa["category"] != 5 and {turn["role"] for turn in evidence} == {speaker}:
                    contents = [turn["content"] for turn in evidence]
                    answer = " ".join(set(words(str(qa["answer"]))) - STOP_WORDS)
                    questions.append(
                        {
                            "text": qa["question"]
                            .replace(f"{speaker}'s", "my")
                            .replace(speaker, "I"),
                            "evidence": contents,
                            "keys": stems(answer) & stems(" ".join(contents)),
                        }
                    )
            roles = defaultdict(lambda: "assistant", {speaker: "user"})
            turns = [turn | {"role": roles[turn["role"]]} for turn in said.values()]
            yield {"suite": "LoCoMo", "turns": turns, "questions": questions}


def answers(histories: list[dict[str, Any]]) -> None:
    held: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for history in histories:
        turns = history["turns"]
        turns_with = Counter(run for text in {t["content"] for t in turns} for run in runs(text))
        now = max(datetime.fromisoformat(turn["occurred_at"]) for turn in turns) + timedelta(1)
        with turnkeep.connect(":memory:") as keep:
            user = keep.user("user")
            for session, group in groupby(turns, lambda turn: turn["session"]):
                user.history.append(
                    session, [{k: t[k] for k in t if k != "session"} for t in group]
                )
            keep.wait()
            for question in history["questions"]:
                asked = question["text"]
                texts = {
                    f"Brief, {n}": user.brief(asked, tokens=n, as_of=now).text for n in BUDGETS
                }
                texts["Facts alone, 200"] = user.memory.context(asked, as_of=now)
                for column, text in texts.items():
                    held[history["suite"]][column].append(holds_answer(text, question, turns_with))
    shares = {suite: [100 * statistics.fmean(h) for h in by.values()] for suite, by in held.items()}
    shares["Mean"] = [statistics.fmean(column) for column in zip(*shares.values(), strict=True)]
    harness.print_table(
        "Questions whose answer is recalled, in %; targets for the mean: 72 and 83",
        ["Suite", *next(iter(held.values()))],
        [[suite, *row] for suite, row in shares.items()],
    )


def languages(profiles: dict[str, list[dict[str, Any]]]) -> None:
    shares = {}
    for language, people in profiles.items():
        with turnkeep.connect(":memory:") as keep:
            user, found = keep.user("user"), []
            for number, person in enumerate(people):
                turns = [{"role": "user", "content": text} for text in person["profile"]]
                user.history.append(f"profile {number}", turns)
            keep.wait()
            for person in people:
                told = " ".join(words(user.brief(person["query"]).text))
                found += [" ".join(words(sentence)) in told for sentence in person["profile"]]
        shares[language] = 100 * statistics.fmean(found)
    shares["Mean"] = statistics.fmean(shares.values())
    harness.print_table(
        "A profile's sentences in a brief, in %; target: 45", [*shares], [[*shares.values()]]
    )


def instructions_and_speed(rows: int, queries: int) -> None:
    # Each user turn has a sentence that is embedded apart, and every tenth states a fact.
    filler = sentences(2 * rows, (5, 12), seed=1)
    start = datetime(2024, 1, 1, tzinfo=UTC)
    with tempfile.TemporaryDirectory() as folder, turnkeep.connect(f"{folder}/recall.db") as keep:
        ann, model = keep.user("ann"), keep.embedder
        assert model is not None
        for first in range(0, rows, 50):
            turns = [
                {
                    "role": ("user", "assistant")[n % 2],
                    "content": f"{filler[2 * n]}. {'I prefer' if n % 20 == 0 else 'Show me'} "
                    f"{filler[2 * n + 1]}.",
                    "occurred_at": start + timedelta(first // 50),
                }
                for n in range(first, min(rows, first + 50))
            ]
            ann.history.append(f"session {first}", turns)
        ann.history.append("rules", [{"role": "user", "content": text} for text in INSTRUCTIONS])
        keep.wait()
        followed = [text in ann.brief(request).text for text, request in INSTRUCTIONS.items()]
        # No query is repeated, since a recent text is not embedded again.
        briefs, embeddings = [], []
        for query in sentences(queries, (6, 12), seed=2):
            times = [time.perf_counter()]
            ann.brief(query)
            times.append(time.perf_counter())
            model.embed([query])
            briefs.append(1000 * (times[1] - times[0]))
            embeddings.append(1000 * (time.perf_counter() - times[1]))
    brief, embedding = statistics.median(briefs), statistics.median(embeddings)
    harness.print_table(
        f"A brief of 200 tokens over {rows:,} turns",
        ["Measure", "Result", "Target"],
        [
            ["The needed instruction is in it, %", 100 * statistics.fmean(followed), "90"],
            ["Warm, ms", brief, ""],
            ["As long as embedding the query", brief / embedding, "at most 5"],
        ],
    )


def read(path: Path) -> Any:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return json.load(file)


def main() -> None:
    parser = harness.parser(__doc__, rows=100, queries=10)
    for name in ("--locomo", "--histories", "--profiles"):
        parser.add_argument(name, type=Path, metavar="FILE")
    parser.add_argument("--rows", type=int, default=10_000, help="turns to time; 0 for none")
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    for path in filter(None, (options.locomo, options.histories, options.profiles)):
        if not path.is_file():
            parser.error(f"{path} is not a file; --help says where to get the data")
    if options.locomo:
        answers(list(locomo_histories(read(options.locomo))))
    if options.histories:
        answers(read(options.histories))
    if options.profiles:
        languages(read(options.profiles))
    if options.rows:
        instructions_and_speed(options.rows, options.queries)


if __name__ == "__main__":
    main()
