"""The default extractor: it selects the user's own words, and never writes any."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from turnkeep._models import Embedder, Statement, Utterance
from turnkeep._types import Category
from turnkeep_memory.extraction import head
from turnkeep_memory.extraction.clauses import Clause, Passage, clauses
from turnkeep_memory.extraction.lexicon import KIN
from turnkeep_memory.extraction.pastes import QUOTED, mask_quotations
from turnkeep_memory.extraction.rules import Strength, is_transient, judge, plain, seeks_help
from turnkeep_memory.extraction.sentences import sentence_spans

# How likely the model must find a statement to be lasting, given what its grammar says.
_NEEDED = {Strength.LIKELY: 0.05, Strength.PLAUSIBLE: 0.2, Strength.DOUBTFUL: 0.65}
# A message with more candidates than this is a document, of which the user wrote only the edges.
_MOST_CANDIDATES = 200
_EDGE_SENTENCES = 3
_LONGEST = 600

_LONG_QUOTE = re.compile(f"{QUOTED}{{80}}")
_REFERS_BACK = re.compile(r"(?:(?!because|when)\S+ ){0,7}(?:it|them|him|her|he|she|they|there)\b")
_CARRIES_ON = re.compile(r"(?:he|she|they|his|her|their|its name|it is (?:an?|called|named))\b")
# Facts that a request carries in a phrase: "as a vegan, …" and "… for my son, who is five".
_ROLE = re.compile(
    r"(?:as|being) an? (?!result|rule|reminder|test|follow|start|first|next|last"
    r"|side|quick|matter|bonus|list|table|joke|favou?r|ai\b)[^,]{3,60}$",
    re.IGNORECASE,
)
_RELATIVE = re.compile(
    rf"\b(my (?:[\w-]+ )?{KIN}(?: (?-i:[A-Z])\w+)?),? who( (?:is|are|has|\w+s) [^,?.!]+)",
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
            Statement(utterance.id, _as_sentence(found.text), found.category)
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
    """Return what the rules do not rule out in one message."""
    found: list[Candidate] = []
    asks, number = False, 0
    for number, sentence in enumerate(_sentences(text)):
        if found and found[-1].sentence == number - 1 and _carries_on(found[-1], sentence):
            found[-1].text = f"{_as_sentence(found[-1].text)} {sentence.text}"
            continue
        for each in _read(sentence, number):
            if not asks and each.strength < Strength.PLAUSIBLE:
                asks = each.strength is Strength.REQUEST or seeks_help(plain(each.text))
            if each.strength >= Strength.DOUBTFUL:
                found.append(each)
    found = list({each.text.casefold(): each for each in found}.values())
    if len(found) > _MOST_CANDIDATES:
        middle = range(_EDGE_SENTENCES, number + 1 - _EDGE_SENTENCES)
        found = [each for each in found if each.sentence not in middle][:_MOST_CANDIDATES]
    for each in found:
        if asks and each.strength is Strength.PLAUSIBLE:
            each.strength = Strength.DOUBTFUL
    return found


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
        if strength < Strength.PLAUSIBLE and (aside := _RELATIVE.search(clause.words.masked)):
            parts = (clause.words.text[slice(*aside.span(group))] for group in (1, 2))
            yield Candidate("".join(parts), Strength.LIKELY, "fact", number)
    if last:
        yield last


def _judge(clause: Clause, words: str) -> tuple[Strength, Category]:
    if _LONG_QUOTE.search(words):
        return Strength.NOTHING, "fact"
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


def _as_sentence(text: str) -> str:
    text = " ".join(text.split()).rstrip(",;:? ")
    if text.count(")") > text.count("("):
        text = text[: text.rindex(")")]
    stop = "" if text.rstrip("\"”'’").endswith((".", "!", "…")) else "."
    first = text.partition(" ")[0]
    # "iPhones" and "a@b.com" keep their case.
    return (text[:1].upper() + text[1:] if re.fullmatch(r"[a-z'’]+,?", first) else text) + stop
