"""What the classifier makes of a statement: who, which attribute, what value, which cues."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeAlias

from turnkeep_memory.relations.lexicon import lexicon

Terms: TypeAlias = frozenset[str]
Stance: TypeAlias = Literal["holds", "likes", "wishes", "any"]
Values: TypeAlias = Literal["fixed", "one", "cued", "alike", "many"]
"""How many values an attribute holds: one for life; one at a time; usually one, so that a change
needs a cue; one of each kind; or any number."""

NO_TERMS: Terms = frozenset()
ROOT = 5
"""So many letters are enough for "accountant" to meet "accounting"."""
_AKIN = {"wife": "spouse", "husband": "spouse", "@member": "@employer"}


class Cue(IntEnum):
    """How plainly a statement says that something has changed."""

    NONE = 0
    BEGAN = 1
    NOW = 2
    SWITCHED = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class Claim:
    subject: str = ""
    """A role such as "sister", or "" for the user."""
    who: Terms = NO_TERMS
    """The subject's name, if given."""
    stance: Stance = "holds"
    firm: bool = False
    """A preference over the alternatives or an instruction, and not a mere liking."""
    slot: Terms = NO_TERMS
    """The attribute. One that no word of the statement names starts with "@"."""
    values: Values = "many"
    value: Terms = NO_TERMS
    scope: Terms = NO_TERMS
    """What narrows it: "for invoices", "on Mondays"."""
    over: Terms = NO_TERMS
    """What the value is preferred to."""
    order: tuple[str, ...] = ()
    action: str = ""
    """The term of a verb or adjective that says more than "have": "cook", "afraid"."""
    negated: bool = False
    ended: bool = False
    past: bool = False
    described: bool = False
    """The value is "a hospital" and not "St Mary's"."""
    listed: bool = False
    members: Terms = NO_TERMS
    """The last word of each thing that it lists."""
    implied: bool = False
    aside: bool = False
    """A remark on the rest of the statement, such as a reason."""

    @cached_property
    def terms(self) -> Terms:
        return self.slot | self.value | self.scope

    @cached_property
    def covered(self) -> Terms:
        """The terms and all the kinds that they belong to."""
        return self.terms | lexicon().above(self.terms)

    @cached_property
    def verbs(self) -> Terms:
        return self.terms & lexicon().lists["engaging"]

    @cached_property
    def gist(self) -> Terms:
        """The terms without those that go without saying."""
        lex = lexicon()
        spare = lex.obvious(self.terms) | lex.lists["vague"]
        return self.terms - spare - self.verbs or self.terms - spare or self.terms

    def shares_subject(self, other: "Claim") -> bool:
        roles = {self.subject, other.subject}
        same = len(roles) == 1 or roles in ({"spouse", "wife"}, {"spouse", "husband"})
        return same and (self.who == other.who or not (self.who and other.who))

    def is_anyone(self, other: "Claim") -> bool:
        """Whether "my friend" in the one need not be "my friend" in the other."""
        role = self.subject.rpartition(" ")[2]
        return role in lexicon().lists["crowd"] and not (self.who and other.who)

    def does_otherwise(self, other: "Claim") -> bool:
        """Whether one plays what the other watches."""
        distinct = lexicon().lists["distinct"]
        these, those = self.verbs & distinct, other.verbs & distinct
        return bool(these and those and not these & those)


@dataclass(frozen=True, kw_only=True, repr=False)
class Reading:
    words: tuple[str, ...]
    dates: Terms = NO_TERMS
    """The dates that were resolved for it."""
    claims: list[Claim] = field(default_factory=list)
    names: Terms = NO_TERMS
    cue: Cue = Cue.NONE
    added: bool = False
    acquired: bool = False
    """It tells of getting a thing, which may be one more of its kind."""
    only: bool = False
    long_ago: bool = False
    passing: bool = False
    """It holds for a day or a while, and so leaves a habit as it was."""

    @cached_property
    def stated(self) -> list[Claim]:
        said = [claim for claim in self.claims if not claim.implied]
        return [claim for claim in said if not claim.aside] or said

    @cached_property
    def keys(self) -> Terms:
        """The rules find no bearing between two statements that share no key."""
        keys = {
            f"{_AKIN.get(claim.subject, claim.subject)}:{_AKIN.get(term, term)[:ROOT]}"
            for claim in self.claims
            for term in claim.covered | claim.over
        }
        return frozenset(keys or [" ".join(self.words)[:200]])


def is_figure(term: str) -> bool:
    """Whether `term` is a number, a time, an address or the like."""
    return term[0].isdigit() or "@" in term[1:] or term.startswith(("http", "www."))


def is_when(term: str) -> bool:
    lex = lexicon()
    return term in lex.lists["when"] or bool(lex.kinds(term, "usually_one") & lex.lists["calendar"])
