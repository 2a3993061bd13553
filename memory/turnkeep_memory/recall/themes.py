"""Labels that let search match by kind and topic: "=pet" and "#animals" for a beagle."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from turnkeep._types import Vectors
from turnkeep_memory.relations import Reading
from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.search.matches import Query
from turnkeep_memory.search.words import terms

OF_ANOTHER = "@another"
"""The label of a statement that is all about a relative, a partner or a friend."""
_MAX_CHARACTERS = 2000
_OF_ONESELF = re.compile(
    r"(?:what|which|where|when|how)(?: \w+){0,2}(?: (?:do|did|am|was) i|(?: is| are|['’]s) my)\b",
    re.IGNORECASE,
)
# What people call an attribute or a kind when they ask about it.
_ASKED_AS = {
    "@home": "live home city",
    "@employer": "work employ employer company job",
    "@member": "member work employer",
    "@field": "work job",
    "@school": "study university",
    "@age": "age old",
    "@birth year": "born age old",
    "@origin": "from hometown",
    "@visit": "travel visit",
    "@weight": "weigh weight",
    "job": "work job",
    "beverage": "drink",
    "channel": "contact",
    "instrument": "music hobby",
    "sport": "exercise hobby",
}
# To ask for a favourite book is to ask about books, and not about favourites.
_ASKING = "user favourite favorite like love prefer preferred preference use usually know remember"
_ASKING_TERMS = frozenset(terms(_ASKING))


class LabelledQuery(NamedTuple):
    query: Query
    people: list[str]
    """The labels of the people or pets that it asks about, other than the user."""


def of_statement(text: str, reading: Reading) -> list[str]:
    lex = lexicon()
    named = set(lex.concepts(text[:_MAX_CHARACTERS].lower()))
    # A manager is a kind of job, but to have one is not to be one.
    broad = named | (lex.above(named) - {"job"})
    slots = {slot for claim in reading.stated for slot in claim.slot}
    for concept in (broad | slots) & _ASKED_AS.keys():
        broad.update(lex.concepts(_ASKED_AS[concept]))
    subjects = [claim.subject.rpartition(" ")[2] for claim in reading.stated]
    others = subjects and all(_is_person(role) or role in lex.lists["crowd"] for role in subjects)
    return _labels("=", broad) + _labels("#", lex.topics(broad)) + [OF_ANOTHER] * bool(others)


def question(text: str, vector: Vectors | None) -> LabelledQuery:
    lex, query = lexicon(), Query(text, vector)
    query.keywords = [
        term for term in query.keywords if term not in _ASKING_TERMS
    ] or query.keywords
    named = set(lex.concepts(text[:_MAX_CHARACTERS].lower()))
    named = named - set(lex.concepts(_ASKING)) or named
    query.labels = _labels("=", named) + _labels("#", lex.topics(named | lex.above(named)))
    people = [concept for concept in named if _is_person(concept)]
    if _OF_ONESELF.match(text) and not (people or named & {"family", *lex.lists["crowd"]}):
        # A dog's name is no answer about a cat.
        people = [concept for concept in named if "pet" in lex.above([concept])]
        if not people:
            query.labels.append(OF_ANOTHER)
    return LabelledQuery(query, _labels("=", people))


def _is_person(concept: str) -> bool:
    return any(lexicon().is_a(concept, kind) for kind in ("kin", "partner"))


def _labels(mark: str, names: Iterable[str]) -> list[str]:
    return sorted(mark + name.replace(" ", "_") for name in names)
