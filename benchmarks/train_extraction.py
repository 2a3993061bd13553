"""Trains the default extractor's logistic heads, and writes them into the package.

    python -m benchmarks.train_extraction PERSONAS REQUESTS

The arguments are those of `benchmarks/extraction.py`, which says where to get them. Only their
odd-numbered rows are read, so that the even ones can measure the result.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.extraction import DATA, read_labelled, read_personas, read_requests
from turnkeep_memory.extraction import head
from turnkeep_memory.extraction.extractor import as_sentence, candidates
from turnkeep_memory.extraction.rules import Strength
from turnkeep_memory.search.embedder import MiniLM

PENALTY = 0.3
HOMES = ("I live in {}.", "We live in {} with our two children.")
MOVES = ("I moved to {}.", "I recently moved to {} and I like it.")
NAME_HEADS = {
    "place": (MOVES, ("town", "region", "district"), ("other",), 0.35),
    "district": (HOMES, ("district",), ("town", "region"), 0.0),
    "region": (HOMES, ("region",), ("town", "district"), 0.0),
}
"""Each one's sentences, the kinds of name that are its yes and its no, and the log-odds that a yes
needs. To take a product for a place loses a fact, and the opposite only keeps two."""
FOLDS = 5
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


def fit_names(
    sentences: Sequence[str], yes: Sequence[str], no: Sequence[str], margin: float
) -> NDArray[np.float64]:
    """Return a head that tells kinds of name apart, and print how it does on names left out."""
    rows = (line.split("\t") for line in (DATA / "names-train.tsv").read_text("utf-8").splitlines())
    names = [(n, kind in yes) for kind, ns in rows if kind in (*yes, *no) for n in ns.split(", ")]
    vectors = MiniLM().embed([each.format(name) for name, _ in names for each in sentences])
    labels = np.repeat([label for _, label in names], len(sentences))
    folds = np.repeat(np.arange(len(names)) % FOLDS, len(sentences))
    weights = np.where(labels, (~labels).sum() / labels.sum(), 1) / len(sentences)
    said = np.zeros(len(labels), bool)
    for fold in range(FOLDS):
        beta = fit(vectors[folds != fold], labels[folds != fold], weights[folds != fold])
        said[folds == fold] = vectors[folds == fold] @ beta[:-1] + beta[-1] > margin
    print(f"{yes}: {said[labels].mean():.0%} found, {said[~labels].mean():.0%} of others mistaken")
    beta = fit(vectors, labels, weights)
    beta[-1] -= margin
    return beta.round(3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the default extractor's head.")
    parser.add_argument("personas", type=Path)
    parser.add_argument("requests", type=Path)
    arguments = parser.parse_args()
    texts, labels, weights = zip(*examples(arguments.personas, arguments.requests), strict=True)
    beta = fit(
        MiniLM().embed([as_sentence(text) for text in texts]), np.array(labels), np.array(weights)
    ).round(3)
    model = {
        "credit": CREDIT,
        "embedder": MiniLM().name,
        "bias": beta[-1],
        "weights": beta[:-1].tolist(),
        "names": {kind: fit_names(*how).tolist() for kind, how in NAME_HEADS.items()},
    }
    Path(head.__file__).with_suffix(".json").write_text(json.dumps(model) + "\n")
    print(f"Trained on {len(texts)} texts, of which {sum(labels)} are lasting.")


if __name__ == "__main__":
    main()
