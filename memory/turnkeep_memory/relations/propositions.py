"""What the classifier makes of a statement: who, which attribute, what value, which cues."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeAlias

from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.search.words import terms

Terms: TypeAlias = frozenset[str]
Stance: TypeAlias = Literal["holds", "likes", "prefers", "wishes", "did"]
Arity: TypeAlias = Literal["fixed", "one", "usually one", "many"]
"""How many values an attribute has: one for life, one at a time, usually one, or any number."""

NO_TERMS: Terms = frozenset()


class Cue(IntEnum):
    """How plainly a statement says that something has changed."""

    NONE = 0
    BEGAN = 1
    NOW = 2
    SWITCHED = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class Proposition:
    """What one clause says."""

    subject: str = ""
    """A role such as "sister", or "" for the user."""
    who: Terms = NO_TERMS
    """The subject's name, if given."""
    stance: Stance = "holds"
    slot: Terms = NO_TERMS
    """The attribute. One that no word of the statement names starts with "@"."""
    arity: Arity = "many"
    value: Terms = NO_TERMS
    scope: Terms = NO_TERMS
    """What narrows it: "for invoices", "on Mondays"."""
    negated: bool = False
    ended: bool = False
    """It is negated, and was true before."""
    implied: bool = False
    """It follows from the statement without being said: a vegan eats no meat."""

    @cached_property
    def terms(self) -> Terms:
        return self.slot | self.value | self.scope

    @cached_property
    def covered(self) -> Terms:
        """The terms and the kinds that they belong to."""
        return self.terms | lexicon().above(self.terms)

    @cached_property
    def verbs(self) -> Terms:
        return self.terms & lexicon().lists["engaging"]

    @cached_property
    def gist(self) -> Terms:
        """The terms without those that go without saying."""
        return self.terms - lexicon().obvious(self.terms) - self.verbs or self.terms

    def shares_subject(self, other: "Proposition") -> bool:
        named = self.who and other.who
        return self.subject == other.subject and (not named or self.who == other.who)

    def does_otherwise(self, other: "Proposition") -> bool:
        """Whether one plays what the other watches."""
        return bool(self.verbs and other.verbs and not self.verbs & other.verbs)


@dataclass(frozen=True, kw_only=True, repr=False)
class Reading:
    """A statement, parsed. One that is not English has its words and no propositions."""

    words: tuple[str, ...]
    dates: Terms = NO_TERMS
    """The dates that were resolved for it."""
    propositions: tuple[Proposition, ...] = ()
    names: Terms = NO_TERMS
    cue: Cue = Cue.NONE
    added: bool = False
    """It tells of one more: "also", "another"."""
    temporary: bool = False
    """It is about another time or a short while, and so leaves the present as it was."""

    @cached_property
    def stated(self) -> list[Proposition]:
        return [proposition for proposition in self.propositions if not proposition.implied]

    @cached_property
    def keys(self) -> Terms:
        """What to index it by. Keys are stored, so their form and the slots' names are fixed."""
        keys = {
            f"{proposition.subject}:{term[:5]}"
            for proposition in self.propositions
            for term in proposition.covered
        }
        # "I use Vim" shares no word with "I switched to Emacs".
        keys |= {":@name" for c in self.stated if not c.slot and c.gist and c.gist <= self.names}
        return frozenset(keys or {f":{t[:5]}" for t in terms(" ".join(self.words[:20]))} or {""})


def is_figure(term: str) -> bool:
    """Whether `term` is a number, a time, an address or the like."""
    return term[0].isdigit() or "@" in term[1:] or term.startswith(("http", "www."))
