"""The default extractor: it selects the user's own words, and never writes any."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from turnkeep._models import Embedder, Statement, Utterance
from turnkeep._types import Category
from turnkeep_memory.extraction import head
from turnkeep_memory.extraction.authorship import OMISSION
from turnkeep_memory.extraction.clauses import Clause, Passage, clauses
from turnkeep_memory.extraction.lexicon import is_english
from turnkeep_memory.extraction.orders import FOR_NOW, is_explicit, is_general
from turnkeep_memory.extraction.pastes import QUOTED, mask_quotations
from turnkeep_memory.extraction.rules import Strength, is_transient, judge, plain
from turnkeep_memory.extraction.sentences import sentence_spans

# How likely the model must find a statement to be lasting, given what its grammar says.
_NEEDED = {Strength.LIKELY: 0.05, Strength.PLAUSIBLE: 0.2, Strength.DOUBTFUL: 0.65}
_MOST_CANDIDATES = 200
_LONGEST_CHAT = 600
_MOST_ASIDES = 3
"""Among more sentences than this, an order is part of a specification."""
_LONGEST = 600

# Sets a task without asking: "I need a parser", "You are a tutor".
_SETS_TASK = re.compile(
    r"(?:i|we)(?: need| want|(?: would|['’]d) like)\b|(?:from now on,? )?you(?: are|['’]re) ",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(r"(?:(?!because|when)\S+ ){0,7}(?:it|them|him|her|he|she|they|there)\b")
_CARRIES_ON = re.compile(r"(?:he|she|they|his|her|their|its name|it is (?:an?|called|named))\b")
# A fact that a request carries in a phrase: "as a vegan, …".
_ROLE = re.compile(
    r"(?:as|being) an? (?!result|rule|reminder|test|follow|start|first|next|last"
    r"|side|quick|matter|bonus|list|table|joke|favou?r|ai\b)[^,]{3,60}$",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Candidate:
    """Words that may be worth keeping."""

    text: str
    strength: Strength
    category: Category
    sentence: int


class DefaultExtractor:
    """Finds lasting facts, preferences, standing instructions and dated events in English.

    Rules decide the clear cases. With the default embedder a small model decides the unclear ones;
    with any other, or none, the rules decide those too.
    """

    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder

    def extract(self, utterances: Sequence[Utterance]) -> Sequence[Statement]:
        """Return the statements in the order they were made. Each utterance is judged alone."""
        return [
            Statement(utterance.id, found.text, found.category)
            for utterance in utterances
            for found in self._select(candidates(utterance.text))
        ]

    def _select(self, found: list[Candidate]) -> list[Candidate]:
        unclear = [each.text for each in found if each.strength in _NEEDED]
        chances = head.chances(unclear, self._embedder)
        if chances is None:
            return [each for each in found if each.strength >= Strength.PLAUSIBLE]
        chance = dict(zip(unclear, chances, strict=True))
        return [
            each
            for each in found
            if each.strength is Strength.SURE or chance[each.text] >= _NEEDED[each.strength]
        ]


def candidates(text: str) -> list[Candidate]:
    """Return what the rules do not rule out in one turn, as `authorship.own_words` gives it."""
    read: list[Candidate] = []
    for number, sentence in enumerate(_sentences(text)):
        if read and read[-1].sentence == number - 1 and _carries_on(read[-1], sentence):
            read[-1].text = f"{as_sentence(read[-1].text)} {sentence.text}"
        elif is_english(sentence.masked):
            read += _read(sentence, number)
    kept = {
        each.text.casefold(): replace(each, text=as_sentence(each.text), strength=strength)
        for each, strength in zip(read, _in_context(read, text), strict=True)
        if strength >= Strength.DOUBTFUL
    }
    return list(kept.values())[:_MOST_CANDIDATES]


def _in_context(read: list[Candidate], turn: str) -> Iterator[Strength]:
    """Yield the strength of each clause, given what else its turn holds."""
    statements = [each for each in read if each.category != "instruction"]
    asides = len({each.sentence for each in statements if each.strength < Strength.PLAUSIBLE})
    asks = [c for c in statements if c.strength is Strength.REQUEST or _SETS_TASK.match(c.text)]
    task = next((each.sentence for each in asks if "?" not in each.text), len(turn))
    # In a long or pasted brief, "I" and "always" belong to the task.
    is_brief = turn.endswith(OMISSION) or (bool(asks) and len(turn) > _LONGEST_CHAT)
    for_now = bool(FOR_NOW.search(turn))
    for each in read:
        if each.category == "instruction":
            words = plain(each.text)
            specifies = asides > _MOST_ASIDES or task < each.sentence
            unclear = specifies or (bool(asks) and not is_general(words))
            one_off = is_brief or for_now or (unclear and not is_explicit(words))
        elif each.strength is Strength.DOUBTFUL:
            one_off = is_brief or (asides > 1 and each in asks)
        else:
            one_off = is_brief and each.strength < Strength.SURE
        if one_off:
            yield Strength.NOTHING
        else:
            background = asks and each.strength is Strength.PLAUSIBLE
            yield Strength.DOUBTFUL if background else each.strength


def _sentences(text: str) -> Iterator[Passage]:
    masked = mask_quotations(text)
    for span in sentence_spans(masked):
        if words := masked[span].strip():
            yield Passage(text[span].strip(), words)


def _read(sentence: Passage, number: int) -> Iterator[Candidate]:
    last: Candidate | None = None
    start = 0
    for clause in clauses(sentence):
        words = plain(clause.words.masked)
        strength, category = _judge(clause, words)
        if last and _belongs_with(last, clause, words, strength, category):
            last.text += sentence.text[start : clause.span.stop]
        else:
            if last:
                yield last
            last = Candidate(clause.words.text, strength, category, number)
        start = clause.span.stop
    if last:
        yield last


def _judge(clause: Clause, words: str) -> tuple[Strength, Category]:
    if _ROLE.match(words):
        return Strength.LIKELY, "fact"
    strength, category = judge(words)
    if clause.told and strength is not Strength.REQUEST and len(words.split()) > 2:
        return Strength.SURE, category
    return strength, category


def _belongs_with(
    last: Candidate, clause: Clause, words: str, strength: Strength, category: Category
) -> bool:
    """Whether a clause is a reason for the statement before it, or cannot be read without it."""
    if last.strength < Strength.PLAUSIBLE or len(last.text) > _LONGEST:
        return False
    if strength is Strength.REQUEST or (category == "instruction") > (last.category == category):
        return False
    if clause.dependent:
        return strength >= Strength.PLAUSIBLE or not re.search(r"\b(?:need|want|would)\b", words)
    return _REFERS_BACK.match(words) is not None and not is_transient(words)


def _carries_on(last: Candidate, sentence: Passage) -> bool:
    """Whether a sentence says more of what `last` named: "I have a dog. He is called Rex."."""
    if last.strength < Strength.PLAUSIBLE or len(last.text) + len(sentence.text) > _LONGEST:
        return False
    words = plain(sentence.masked)
    return bool(_CARRIES_ON.match(words)) and not (
        words.endswith("?") or QUOTED * 30 in words or is_transient(words)
    )


def as_sentence(text: str) -> str:
    """Return a clause as it is stored, and as the model reads it."""
    text = " ".join(text.split()).rstrip(",;:? ")
    if text.count(")") > text.count("("):
        text = text[: text.rindex(")")]
    stop = "" if text.rstrip("\"”'’").endswith((".", "!", "…")) else "."
    first = text.partition(" ")[0]
    # "iPhones" and "a@b.com" keep their case.
    return (text[:1].upper() + text[1:] if re.fullmatch(r"[a-z'’]+,?", first) else text) + stop
