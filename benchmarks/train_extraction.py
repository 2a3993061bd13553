"""Trains the default extractor's logistic head, and writes it into the package.

    python -m benchmarks.train_extraction PERSONAS REQUESTS

The arguments are those of `benchmarks/extraction.py`, which says where to get them. Only their
odd-numbered rows are read, so that the even ones can measure the result.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.extraction import DATA, read_labelled, read_personas, read_requests
from turnkeep_memory.extraction import head
from turnkeep_memory.extraction.extractor import as_sentence, candidates
from turnkeep_memory.extraction.rules import Strength
from turnkeep_memory.search.embedder import MiniLM

PENALTY = 0.3
PLACES = ("another city", "a small town", "another country", "a village")
OTHER_MOVES = ("another app", "new software", "another department", "another provider")
CREDIT = (
    "Trained on Persona-Chat profile sentences as published in Synthetic-Persona-Chat (Google, "
    "CC BY 4.0), on CLINC150 (Clinc, CC BY 3.0) and on Turnkeep's own model-labelled examples."
)


def fit(
    vectors: NDArray[np.float32], labels: NDArray[np.bool_], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the coefficients of a ridge logistic regression, then its bias, by Newton's method."""
    x = np.column_stack([vectors, np.ones(len(vectors))])
    ridge = np.diag([PENALTY] * vectors.shape[1] + [0.0])
    beta = np.zeros(x.shape[1])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ beta))
        gradient = x.T @ (weights * (p - labels)) + ridge @ beta
        beta -= np.linalg.solve((x.T * (weights * p * (1 - p))) @ x + ridge, gradient)
    return beta


def examples(personas: Path, requests: Path) -> list[tuple[str, bool, float]]:
    """Return texts with their labels and weights. The head sees clauses, so it learns from them."""
    rows = [(text, True, 1.0) for text in read_personas(personas)[::2]]
    for text in read_requests(requests)[::2]:
        unclear = [each for each in candidates(text) if each.strength < Strength.SURE]
        # Requests far outnumber the rest, and the rules already stop most of them.
        rows += [(text, False, 0.05)] + [(each.text, False, 0.5) for each in unclear]
    for keep, kind, text in read_labelled(DATA / "extraction-train.tsv"):
        # What is pasted or imagined reads like a fact, and instructions never reach the head.
        if kind not in ("not their own", "instruction"):
            found = candidates(text)
            if keep and found:
                found = [max(found, key=lambda each: each.strength)]
            rows += [(clause, keep, 1.0) for clause in [each.text for each in found] or [text]]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the default extractor's head.")
    parser.add_argument("personas", type=Path)
    parser.add_argument("requests", type=Path)
    arguments = parser.parse_args()
    texts, labels, weights = zip(*examples(arguments.personas, arguments.requests), strict=True)
    beta = fit(
        MiniLM().embed([as_sentence(text) for text in texts]), np.array(labels), np.array(weights)
    ).round(3)
    there, elsewhere = (
        MiniLM().embed([f"I moved to {each}." for each in moves]).mean(axis=0, dtype=np.float64)
        for moves in (PLACES, OTHER_MOVES)
    )
    model = {
        "credit": CREDIT,
        "embedder": MiniLM().name,
        "bias": beta[-1],
        "weights": beta[:-1].tolist(),
        "place": (there - elsewhere).round(4).tolist(),
    }
    Path(head.__file__).with_suffix(".json").write_text(json.dumps(model) + "\n")
    print(f"Trained on {len(texts)} texts, of which {sum(labels)} are lasting.")


if __name__ == "__main__":
    main()
