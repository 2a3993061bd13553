"""Compares two claims that may give different values for one thing."""

from dataclasses import dataclass
from typing import NamedTuple

from turnkeep._models import Verdict
from turnkeep_memory.relations import verdicts
from turnkeep_memory.relations.claims import (
    Claim,
    Cue,
    Reading,
    Terms,
    is_figure,
    is_when,
)
from turnkeep_memory.relations.lexicon import Arity, lexicon

SIMILAR = 0.55
"""The cosine from which two statements count as being on one topic."""
_PLACES = ({"@home"}, {"@origin"}, {"@birthplace"})


class _Swap(NamedTuple):
    """The different members of one kind that two claims name."""

    kind: str
    arity: Arity
    was: Terms
    now: Terms


@dataclass(frozen=True, repr=False)
class Change:
    earlier: Reading
    old: Claim
    later: Reading
    new: Claim
    similarity: float

    def verdict(self) -> Verdict | None:
        """Return a verdict if the claims cannot both be true now, or may not be."""
        old, new, cue = self.old, self.new, self.later.cue
        if old.negated or old.implied or new.implied:
            return None
        if old.past or new.past:
            once = old.value == new.value and old.value & lexicon().lists["once"]
            years = [set(filter(is_figure, claim.scope)) for claim in (old, new)]
            return verdicts.FIXED if once and all(years) and not years[0] & years[1] else None
        if "wishes" in (old.stance, new.stance) and old.stance != new.stance:
            return None
        if old.firm and (outranked := old.gist - new.gist) and outranked <= new.over:
            return verdicts.SWITCHED if cue else verdicts.EXCLUDED
        if self.later.added and cue < Cue.SWITCHED:
            return None
        if old.slot | new.slot == {"@employer", "@member"} and old.slot and new.slot:
            return None if old.value & new.value else verdicts.UNSURE
        if old.slot and old.slot == new.slot and "alike" not in (old.values, new.values):
            return self._in_slot() if old.values == new.values else None
        if new.slot == {"@count"} and not old.slot and cue and old.stance == "holds":
            counted = frozenset(term for term in new.value if not is_figure(term))
            return verdicts.NEW_VALUE if old.terms == counted else None
        return self._of_state() or self._of_a_kind()

    def _in_slot(self) -> Verdict | None:
        """Compare two values of one attribute."""
        old, new, cue, lex = self.old, self.new, self.later.cue, lexicon()
        was, now = old.value - new.covered, new.value - old.covered
        if old.slot == {"job"} and cue >= Cue.NOW and now and not was:
            promoted = cue is Cue.SWITCHED or now & lex.lists["ranks"]
            return verdicts.NEW_VALUE if promoted else None
        if not (was and now) or old.values == "many":
            return self._of_a_kind() if old.value == new.value else None
        if old.slot == {"@count"}:
            return verdicts.NEW_VALUE if all(map(is_figure, was | now)) else None
        narrowed = new.scope - old.scope
        if narrowed and (not cue or (old.scope and any(map(is_when, narrowed)))):
            return None
        if old.slot in ({"job"}, {"@employer"}) and "weekend" in narrowed:
            return None  # Weekend work is beside a job, and not in its place.
        if old.slot == {"@field"} and lexicon().names_place(was) != lexicon().names_place(now):
            return None  # One works in marketing, and in Boston.
        if old.slot in _PLACES and not self._other_place(was, now):
            return None
        if self._in_doubt(was, now):
            return verdicts.UNSURE
        if old.subject and old.slot & {"name", "@age"} and not self._one_person():
            return None
        if old.values == "fixed":
            renamed = old.slot & {"name", "surname"} and (cue or lex.is_a(old.subject, "helper"))
            corrected = cue is Cue.SWITCHED or "actually" in self.later.words
            return verdicts.NEW_VALUE if corrected or renamed else verdicts.FIXED
        if now & lex.lists["sidelines"]:
            return None
        if old.values == "cued" or (old.slot == {"@employer"} and (old.described or new.described)):
            return verdicts.NEW_VALUE if cue else None
        if old.slot == {"@age"} and not cue:
            ages = [int(term) for term in (*was, *now) if term.isdecimal()]
            if len(ages) != 2 or ages[1] - ages[0] != 1:
                return verdicts.EXCLUDED
        return verdicts.NEW_VALUE

    def _other_place(self, was: Terms, now: Terms) -> bool:
        """Whether two places must differ. A flat may be in Oslo, and a village in Norway."""
        lex, cue = lexicon(), self.later.cue
        known = [lex.names_place(was), lex.names_place(now)]
        vague = [c.described and not k for c, k in zip((self.old, self.new), known, strict=True)]
        if any(vague):
            return all(vague) and bool(cue)
        return bool(cue) or known[0] == known[1] or not any(map(lex.is_region, was | now))

    def _in_doubt(self, was: Terms, now: Terms) -> bool:
        """Whether a new home or employer may be another name for the old, or come before it."""
        old, lex = self.old, lexicon()
        if old.slot == {"@home"} and self.later.long_ago:
            return True
        if self._remarks(was, now):
            return True
        if self.later.cue:
            return False
        # Beside a known place, an unknown one may be a district of it, or its province.
        if old.slot == {"@home"} and lex.names_place(was) != lex.names_place(now):
            return True
        # One works at a firm, and for a person in it.
        for_someone = "for" in self.later.words and "for" not in self.earlier.words
        if old.slot == {"@employer"} and for_someone and not lex.names_firm(now):
            return True
        return (
            bool(old.subject) and old.slot in ({"@home"}, {"@employer"}) and not self._one_person()
        )

    def _remarks(self, was: Terms, now: Terms) -> bool:
        """Whether the later claim describes the value and gives none: "my budget is tight"."""
        old, lex = self.old, lexicon()
        if any(is_figure(term) or term in self.later.names for term in self.new.terms):
            return False
        if old.slot == {"@home"}:
            moved = self.later.cue is Cue.SWITCHED or self.new.described
            return was <= self.earlier.names and not (moved or lex.names_place(now))
        if self.later.cue or any(slot.startswith("@") for slot in old.slot):
            return False
        if lex.above(was) & lex.above(now):
            return False
        return (
            any(map(is_figure, was))
            or was <= self.earlier.names
            or any(lex.kinds(term, "exclusive") for term in now)
        )

    def _one_person(self) -> bool:
        """Whether two mentions of a role must be of one person: a wife, but not a friend."""
        old, lex = self.old, lexicon()
        role = old.subject.split()[-1]
        return (
            bool(old.who and self.new.who)
            or any(lex.is_a(role, kind) for kind in ("partner", "parent", "helper"))
            or (bool(self.later.cue) and "@age" in old.slot)
        )

    def _swaps(self, *arities: Arity) -> list[_Swap]:
        old, new, lex = self.old, self.new, lexicon()
        was = (old.gist | old.verbs) - old.slot - new.covered
        now = (new.gist | new.verbs) - new.slot - old.covered
        found = []
        for arity in arities:
            for kind in sorted({kind for term in was for kind in lex.kinds(term, arity)}):
                sides = [
                    frozenset(t for t in side if kind in lex.kinds(t, arity)) for side in (was, now)
                ]
                if sides[1]:
                    found.append(_Swap(kind, arity, *sides))
        return found

    def _rests(self, swaps: list[_Swap]) -> tuple[Terms, Terms]:
        """Return what each claim says that the other does not, apart from the swaps."""
        old, new, lex = self.old, self.new, lexicon()
        swapped = {term for swap in swaps for term in swap.was | swap.now}
        spare = swapped | lex.obvious(swapped) | lex.lists["vague"] | old.verbs | new.verbs
        spare |= lex.obvious(old.terms & new.terms)
        if old.firm and new.firm and not new.scope:
            spare |= {"answer"}  # An instruction is about answers unless it says otherwise.
        return old.terms - new.covered - spare, new.terms - old.covered - spare

    def _of_state(self) -> Verdict | None:
        """Compare two states, such as single and married, whatever circumstances they give."""
        old, new, lex = self.old, self.new, lexicon()
        if old.stance != new.stance or not (swaps := self._swaps("state")):
            return None
        if any(is_when(term) and not lex.is_a(term, "month") for term in new.scope - old.scope):
            return None
        circumstances = old.scope | new.scope | self.earlier.names | self.later.names
        for term in frozenset.union(*self._rests(swaps)) - circumstances:
            if not lex.is_a(term, "dwelling"):
                return None
        if self.later.cue:
            return verdicts.NEW_VALUE
        return None if swaps[0].was | swaps[0].now == {"single", "divorced"} else verdicts.EXCLUDED

    def _of_a_kind(self) -> Verdict | None:
        """Compare two claims that differ in a member of one kind, a figure or a name."""
        old, new, cue, lex = self.old, self.new, self.later.cue, lexicon()
        if old.listed or any(slot[0] in "@0123456789" for slot in old.slot ^ new.slot):
            return None
        swaps = self._swaps("exclusive", "usually_one", "several")
        arities, kinds = {swap.arity for swap in swaps}, {swap.kind for swap in swaps}
        if old.stance != new.stance and (cue < Cue.NOW or "several" in arities or not swaps):
            return None
        if "several" in arities and old.firm != new.firm:
            return None
        swapped = {term for swap in swaps for term in swap.was | swap.now}
        if old.does_otherwise(new) and not (old.verbs | new.verbs) & swapped:
            return None
        old_rest, new_rest = self._rests(swaps)
        figures = any(map(is_figure, old_rest)) and any(map(is_figure, new_rest))
        if not (swaps or figures):
            return self._of_unknown_kind(old_rest, new_rest)
        if not self._one_matter(old_rest, new_rest, swaps, figures=figures):
            return None
        shared = old.terms & new.terms
        calendar = kinds & (lex.lists["calendar"] - {"frequency"})
        # "Coffee in the morning" and "tea in the evening" are two matters.
        if calendar and (kinds - calendar or not shared):
            return None
        if self.later.acquired and cue < Cue.SWITCHED and not kinds & lex.lists["traded in"]:
            return None
        if figures and "several" in arities and cue < Cue.SWITCHED:
            return None  # A dose of another medicine is no new dose of this one.
        firm = old.firm and new.firm
        if cue is Cue.SWITCHED or (cue and (firm or figures or "exclusive" in arities)):
            return verdicts.SWITCHED
        # To walk these days is not to have stopped driving, unless both are to work.
        casual = kinds == {"transport"} and not shared
        if cue is Cue.NOW and "usually_one" in arities and not casual:
            return verdicts.SWITCHED if old.stance == "holds" or old.firm or new.firm else None
        if old.slot and old.slot == new.slot and arities <= {"usually_one"}:
            return verdicts.NEW_VALUE
        only = self.earlier.only or self.later.only
        measured = figures and not swaps and shared and not shared & lex.lists["countless"]
        excluded = "exclusive" in arities or (firm and not calendar) or only or measured
        return verdicts.EXCLUDED if excluded else None

    def _one_matter(
        self, old_rest: Terms, new_rest: Terms, swaps: list[_Swap], *, figures: bool
    ) -> bool:
        """Whether what else the claims say leaves them about the same matter."""
        old, new, cue = self.old, self.new, self.later.cue
        arities = {swap.arity for swap in swaps}
        swapped = {term for swap in swaps for term in swap.was | swap.now}
        if figures:
            units = lexicon().lists["units"]
            old_rest = frozenset(t for t in old_rest - units if not is_figure(t))
            new_rest = frozenset(t for t in new_rest - units if not is_figure(t))
        if not figures and old.scope - new.covered - swapped and new.scope - old.covered - swapped:
            return False
        if cue < Cue.NOW or "several" in arities:
            return not (old_rest or new_rest)
        if {swap.kind for swap in swaps} - lexicon().lists["calendar"]:
            # The rest of a product's name: "Model 3", "13 Pro".
            names = self.earlier.names | self.later.names
            old_rest = frozenset(
                t for t in old_rest if t in old.scope or not (t in names or is_figure(t))
            )
            new_rest = frozenset(
                t for t in new_rest if t in new.scope or not (t in names or is_figure(t))
            )
        # A general change covers a particular use, but leaves a particular instruction alone.
        return not new_rest and old_rest <= old.scope and not (old_rest and old.firm)

    def _of_unknown_kind(self, was: Terms, now: Terms) -> Verdict | None:
        """Compare two claims whose values the lexicon cannot place."""
        old, new, cue, lex = self.old, self.new, self.later.cue, lexicon()
        if not (was and now) or (old.slot != new.slot and old.slot and new.slot):
            return None
        named = was <= self.earlier.names and now <= self.later.names
        if old.slot and old.slot == new.slot:
            renewed = "new" in self.later.words or cue is Cue.SWITCHED
            return verdicts.NEW_VALUE if named or renewed else None
        kinds = [
            {k for t in side for k in lex.kinds(t, "usually_one", "several")} for side in (was, now)
        ]
        if all(kinds) or max(len(was), len(now)) > 2 or "job" in old.slot ^ new.slot:
            return None
        if any(is_when(term) or is_figure(term) for term in was | now):
            return None
        if was & old.slot or now & new.slot or was & {old.action} or now & {new.action}:
            return None
        # One drives one car at a time, but reads or plays any number of things.
        frame = (old.terms & new.terms) - (old.verbs - {"drive"}) - lex.lists["vague"]
        if frame and (was <= old.scope) == (now <= new.scope) and (named or not was & old.scope):
            return verdicts.SWITCHED if cue >= (Cue.NOW if named else Cue.SWITCHED) else None
        if named and cue is Cue.SWITCHED and self.similarity >= SIMILAR and not new.scope:
            return verdicts.SWITCHED
        return None
