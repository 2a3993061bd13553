"""Chooses which statements a new one is compared with, and gets the verdicts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import TypeAlias, get_args

from turnkeep._errors import ValidationError
from turnkeep._models import Classifier, Verdict
from turnkeep._types import RelationKind, Vectors
from turnkeep_memory.recall.ledger import Ledger, NewSaying, Wording
from turnkeep_memory.relations import SIMILAR, judge
from turnkeep_memory.relations.verdicts import NEW, UNSURE
from turnkeep_memory.search.matches import Query

Pair: TypeAlias = tuple[Wording, Wording]
Verdicts: TypeAlias = dict[tuple[str, str], Verdict]
"""By the earlier text and the later one."""

_NEAREST = 8
_ASKED = 6
"""How many statements a classifier of the user's own is asked about, for each new one."""
_LOOSE_LINKS = 3
_REASON_LENGTH = 500


def candidates(
    ledger: Ledger, drafts: Sequence[NewSaying], *, among_drafts: bool = True, recent: int = 0
) -> list[list[Pair]]:
    """Return for each draft the pairs, earlier first, that it makes and that have no verdict.

    The number of pairs does not grow with the ledger. `recent` adds the newest wordings.
    """
    batch, found = Ledger(), []
    for draft in drafts:
        pairs: list[Pair] = []
        known = ledger.by_text.get(draft.wording.text)
        for held in (ledger, batch):
            for other in _near(held, draft, recent):
                assert other.first and other.last
                stored = known if held is ledger else None
                if other.first <= draft.said_at and not (stored and ledger.judged(other, stored)):
                    pairs.append((other, draft.wording))
                if other.last >= draft.said_at and not (stored and ledger.judged(stored, other)):
                    pairs.append((draft.wording, other))
        found.append(pairs)
        if among_drafts:
            wording = batch.by_text.get(draft.wording.text)
            if wording is None:
                batch.put_wording(wording := replace(draft.wording, id=len(batch.wordings) + 1))
            batch.post(wording, draft.said_at)
    return found


def _near(ledger: Ledger, draft: NewSaying, recent: int) -> Iterator[Wording]:
    ids = ledger.neighbours(draft.wording.keys, draft.said_at)
    ids.update(islice(reversed(ledger.wordings), recent))
    if draft.wording.vector is not None and ledger.wordings:
        matches = ledger.index.match(Query("", draft.wording.vector))
        nearest = islice(matches.ranked(matches.cosines), _NEAREST)
        ids.update(key for key, _ in takewhile(lambda hit: recent or hit[1] >= SIMILAR, nearest))
    return (
        ledger.wordings[id] for id in sorted(ids) if ledger.wordings[id].text != draft.wording.text
    )


def by_rules(
    groups: Sequence[Sequence[Pair]], known: Verdicts | None = None, *, by_meaning: bool = False
) -> Verdicts:
    """Judge the pairs that `known` lacks. No model runs.

    `by_meaning` is for the default embedder alone. Another may give any two texts the cosine at
    which the rules take them for one.
    """
    verdicts = dict(known or {})
    for pairs in groups:
        loose: list[tuple[float, tuple[str, str]]] = []
        for earlier, later in pairs:
            if (texts := (earlier.text, later.text)) not in verdicts:
                vectors = _vectors(earlier, later) if by_meaning else None
                verdicts[texts] = judge(earlier.reading, later.reading, vectors)
                if verdicts[texts].kind == "related" and verdicts[texts] is not UNSURE:
                    loose.append((_closeness(earlier, later), texts))
        # Everything on one topic is related, and only the closest are worth a link.
        verdicts |= {texts: NEW for _, texts in sorted(loose)[:-_LOOSE_LINKS]}
    return verdicts


def by_classifier(classifier: Classifier, groups: Sequence[Sequence[Pair]]) -> Verdicts:
    """Ask `classifier` about each draft's likeliest pairs. The others count as unrelated."""
    verdicts = {(earlier.text, later.text): NEW for pairs in groups for earlier, later in pairs}
    questions: dict[str, dict[str, None]] = defaultdict(dict)
    for pairs in groups:
        for earlier, later in sorted(pairs, key=_priority, reverse=True)[:_ASKED]:
            questions[later.text][earlier.text] = None
    for later_text, earlier_texts in questions.items():
        answers = list(classifier.classify(later_text, list(earlier_texts)))
        if len(answers) != len(earlier_texts) or not all(map(_is_verdict, answers)):
            raise ValidationError("`classify` must return one Verdict for each earlier statement")
        for text, answer in zip(earlier_texts, answers, strict=True):
            verdicts[text, later_text] = Verdict(answer.kind, answer.reason[:_REASON_LENGTH])
    return verdicts


def _is_verdict(answer: object) -> bool:
    return (
        isinstance(answer, Verdict)
        and answer.kind in get_args(RelationKind)
        and isinstance(answer.reason, str)
    )


def _priority(pair: Pair) -> tuple[bool, float]:
    earlier, later = pair
    return judge(earlier.reading, later.reading).kind not in ("new", "related"), _closeness(*pair)


def _closeness(earlier: Wording, later: Wording) -> float:
    these, those = set(earlier.keys), set(later.keys)
    return _cosine(earlier, later) + len(these & those) / len(these | those)


def _cosine(earlier: Wording, later: Wording) -> float:
    return float(vectors[0] @ vectors[1]) if (vectors := _vectors(earlier, later)) else 0.0


def _vectors(earlier: Wording, later: Wording) -> tuple[Vectors, Vectors] | None:
    a, b = earlier.vector, later.vector
    return None if a is None or b is None or a.shape != b.shape else (a, b)
