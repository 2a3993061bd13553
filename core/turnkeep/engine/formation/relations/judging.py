"""Decides how a later statement bears on an earlier one. When unsure, both are kept.

A reason names the rule and never quotes a statement, so it can outlive either of them.
"""

from turnkeep._models import Verdict
from turnkeep.engine.formation.relations.lexicon import Arity, lexicon
from turnkeep.engine.formation.relations.reading import Claim, Cue, Reading, Terms

NEW = Verdict("new", "It has no bearing on what was said before.")
SAME_WORDS = Verdict("duplicate", "It was said before in the same words.")
SIMILAR = 0.4
"""Below this cosine, the embedder has no say in a verdict."""
_ONE_TOPIC = 0.55

_RESTATED = Verdict("duplicate", "It says the same in other words.")
_DETAILED = Verdict("extends", "It adds detail to the earlier statement.")
_RELATED = Verdict("related", "It is on the same topic, and both can be true.")
_ENDED = Verdict("replaces", "It says that what was true before has ended.")
_BEGUN = Verdict("replaces", "It reverses the earlier statement, and says that this is a change.")
_NEW_VALUE = Verdict("replaces", "It gives a new value for something that has one at a time.")
_SWITCHED = Verdict("replaces", "It reports a change to another thing of the same kind.")
_DENIED = Verdict("contradicts", "One denies what the other says, and no change is mentioned.")
_EXCLUDED = Verdict("contradicts", "They exclude each other, and no change is mentioned.")
_FIXED = Verdict("contradicts", "It gives another value for something that does not change.")
_IN_PART = Verdict("contradicts", "It overturns a part of the earlier statement, but not all.")

_KINDS: tuple[Arity, ...] = ("state", "exclusive", "usually_one", "several")
_CALENDAR = {"day", "month", "daytime"}
_STAGES = {"marital", "diet", "workplace", "hours", "shift", "tenure", "religion"}


def judge(earlier: Reading, later: Reading, similarity: float = 0) -> Verdict:
    """Return the verdict. `similarity` is the cosine of the two texts, if there is an embedder."""
    if earlier.dates and later.dates and earlier.dates != later.dates:
        repeatable = any(claim.past or claim.stance == "wishes" for claim in later.stated)
        if earlier.words == later.words or (repeatable and _restates(earlier, later)):
            return Verdict("related", "It says the same of another date.")
    if earlier.words == later.words:
        return SAME_WORDS
    if _restates(earlier, later):
        return _RESTATED
    pair = _Pair(earlier, later, similarity)
    clashes = [
        (old, verdict)
        for old in earlier.claims
        for new in later.claims
        if _same_subject(old, new) and (verdict := pair.clash(old, new))
    ]
    if replaced := [(old, verdict) for old, verdict in clashes if verdict.kind == "replaces"]:
        gone = [old for old, _ in replaced]
        left = [old for old in earlier.stated if old not in gone and not old.ended]
        left = [old for old in left if not any(_same(old, new) for new in later.stated)]
        if not left or all(_goes_with(old, gone) for old in left):
            return replaced[0][1]
        if any(old.negated or not old.implied for old in gone):
            return _IN_PART
    if contradicted := [verdict for _, verdict in clashes if verdict.kind == "contradicts"]:
        return contradicted[0]
    if any(_details(old, new) for old in earlier.stated for new in later.claims):
        return _DETAILED
    shared = any(old.gist & new.gist for old in earlier.stated for new in later.stated)
    return _RELATED if shared or similarity >= _ONE_TOPIC else NEW


def _goes_with(old: Claim, gone: list[Claim]) -> bool:
    """Whether `old` falls with the claims that were replaced, though nothing touched it."""
    if any(other.implied and other.negated and other.subject == old.subject for other in gone):
        return len(old.gist) <= 2 and not old.slot  # "I am vegan", whose denial of meat has gone
    if any(other.implied and other.value == {old.subject} for other in gone):
        return old.slot in ({"name"}, {"@age"})
    return old.slot == {"job"} and any(other.slot == {"@employer"} for other in gone)


def _same_subject(old: Claim, new: Claim) -> bool:
    roles = {old.subject, new.subject}
    same = len(roles) == 1 or (roles - {"wife", "husband"} == {"spouse"} and len(roles) == 2)
    return same and (old.who == new.who or not (old.who and new.who))


def _restates(earlier: Reading, later: Reading) -> bool:
    said = [claim for claim in later.claims if claim.terms and not claim.implied]
    return (
        bool(said)
        and later.only <= earlier.only
        and all(
            any(_same(old, new) or _repeats(old, new) for old in earlier.stated) for new in said
        )
    )


def _repeats(old: Claim, new: Claim) -> bool:
    """Whether `new` is `old` with an everyday frequency added, or a description left out."""
    if (old.subject, old.stance, old.negated, old.past) != (
        (new.subject, new.stance, new.negated, new.past)
    ):
        return False
    if new.gist - old.gist == {"daily"} and old.gist < new.gist and old.scope:
        return True
    return (
        new.gist < old.gist
        and any(lexicon().kinds(term, "state") for term in new.gist)
        and len(new.gist) == 1
        and not old.scope
        and not old.negated
    )


def _same(old: Claim, new: Claim) -> bool:
    if old.gist != new.gist or not old.gist or not _same_subject(old, new) or new.who - old.who:
        return False
    if (old.negated, old.past) != (new.negated, new.past) or old.over & new.terms:
        return False
    if old.stance != new.stance and not (
        {old.stance, new.stance} == {"holds", "likes"} and _is_setting(old)
    ):
        return False
    lex = lexicon()
    verbs = old.terms & lex.engaging, new.terms & lex.engaging
    if all(verbs) and not verbs[0] & verbs[1]:
        return False
    # "From French to German" is not "from German to French", but a list has no order.
    for kind in lex.above(old.gist) | {"number"}:
        these, those = ([t for t in c.order if t in c.gist and _is(t, kind)] for c in (old, new))
        if these != those and set(these) == set(those) and not (old.listed or new.listed):
            return False
    return True


def _is(term: str, kind: str) -> bool:
    return term[0].isdigit() if kind == "number" else lexicon().is_a(term, kind)


def _is_setting(claim: Claim) -> bool:
    """Whether to use the thing is to prefer it, as with dark mode or metric units."""
    lex = lexicon()
    return any(
        lex.kinds(term, "exclusive") or (len(claim.gist) > 1 and lex.is_a(term, "beverage"))
        for term in claim.gist
    )


def _details(old: Claim, new: Claim) -> bool:
    if old.negated != new.negated or not old.gist:
        return False
    if new.implied:
        return old.gist == new.gist and not old.subject
    return _same_subject(old, new) and old.stance == new.stance and old.gist < new.covered


class _Pair:
    def __init__(self, earlier: Reading, later: Reading, similarity: float) -> None:
        self.earlier, self.later, self.similarity = earlier, later, similarity
        self.cue = later.cue
        self.lex = lexicon()

    def clash(self, old: Claim, new: Claim) -> Verdict | None:
        """Return "replaces" or "contradicts" if the two claims cannot both be true now."""
        if old.negated != new.negated:
            return self._denial(old, new)
        if old.past and new.past and old.value == new.value and old.value <= _ONCE:
            years = [{t for t in claim.scope if _is_value(t)} for claim in (old, new)]
            return _FIXED if all(years) and not years[0] & years[1] else None
        if old.negated or old.implied or new.implied or old.past or new.past:
            return None
        if "wishes" in (old.stance, new.stance) and old.stance != new.stance:
            return None
        if new.over and old.firm and old.gist - new.gist and old.gist - new.gist <= new.over:
            return _SWITCHED if self.cue else _EXCLUDED
        if self.later.added and self.cue < Cue.SWITCHED:
            return None
        if old.slot and old.slot == new.slot:
            return self._other_value(old, new) if old.values == new.values else None
        if new.slot == {"@count"} and old.terms < new.terms and self.cue and not old.slot:
            return _NEW_VALUE if old.stance == "holds" else None
        return self._other_state(old, new) or self._alternative(old, new)

    def _denial(self, old: Claim, new: Claim) -> Verdict | None:
        denial, claim = (old, new) if old.negated else (new, old)
        if not self._denies(denial, claim):
            return None
        if denial.implied and denial.ended and denial is old:
            return None
        if denial is new and (new.ended or (self.cue and not new.implied) or self.cue >= Cue.BEGAN):
            if old.past:
                return None
            rest = old.gist - new.terms
            return _IN_PART if old.listed and not new.slot and rest else _ENDED
        if denial is old and (self.cue or old.ended) and not new.implied:
            if new.past and not (new.slot or self.cue >= Cue.NOW):
                return None if old.ended else _DENIED
            return _IN_PART if old.listed else _BEGUN
        if claim.past and not (denial.slot or "never" in self.earlier.words + self.later.words):
            return None
        return None if denial.ended else _DENIED

    def _denies(self, denial: Claim, claim: Claim) -> bool:
        lex = self.lex
        if claim.stance == "wishes" and denial.stance != "wishes" and not denial.ended:
            return False
        ordered = denial.firm or claim.firm
        if denial.stance not in ("any", claim.stance) and not (ordered and denial.ended):
            # Who never eats meat does not love steak, but who has no dog may love dogs.
            consumed = denial.terms & {"eat", "drink"} and not denial.ended
            if not (consumed and claim.stance == "likes"):
                return False
        if denial.implied and claim.stance == "likes" and not denial.ended:
            if not any(lex.is_a(term, "food") for term in denial.terms):
                return False
        denied = denial.gist | (denial.slot - {"favourite"})
        covered = claim.covered | lex.obvious(claim.terms)
        if denial.listed:
            members = denial.value - lex.engaging
            denied = denied - members | set(list(members & covered)[:1] or members)
        if not denied or not denied <= covered:
            return False
        if denial.stance == "likes" and not denial.firm and not denied <= claim.terms:
            return False  # One may dislike fish and still like tuna.
        core = (
            claim.slot
            if "@employer" in claim.slot and claim.described
            else claim.slot | claim.value
        )
        if not denied & (core | lex.above(core) | lex.obvious(core)):
            return False
        verbs = denial.terms & lex.engaging, claim.terms & lex.engaging
        if all(verbs) and not verbs[0] & verbs[1] and not verbs[0] & {"eat", "drink"}:
            return False
        if denial.slot:
            return denial.slot <= claim.slot | covered
        # Whatever else the claim's core names must describe the denied thing, not be another:
        # giving up coffee says nothing of working at a coffee shop.
        others = {
            term
            for term in claim.value & claim.gist
            if not denied & ({term} | lex.above([term]) | lex.obvious([term]))
        }
        if (
            not others
            or denied & claim.slot
            or denial.firm
            or (denied == {claim.order[0]} and (claim.order[0] in _HABITS))
        ):
            return True
        positions = [at for at, term in enumerate(claim.order) if term not in others]
        head = max((at for at in positions if claim.order[at] in claim.value), default=-1)
        after = others & set(claim.order[head + 1 :])
        names = self.earlier.names | self.later.names
        if (
            claim.listed
            or denied == {"allergy"}
            or all(t in names or t[0].isdigit() or self._is_when(t) for t in after)
        ):
            # "I cook steak" is no lapse in a vegetarian.
            active = claim.order[0] in others and not (claim.described or verbs[1])
            return not (denial.implied and not denial.ended and active)
        return False

    def _is_when(self, term: str) -> bool:
        return bool(self.lex.kinds(term, "usually_one") & (_CALENDAR | {"frequency"})) or (
            term in ("time", "day", "week", "weekend", "weekday", "commute")
        )

    def _other_value(self, old: Claim, new: Claim) -> Verdict | None:
        lex = self.lex
        was, now = old.value - new.covered, new.value - old.covered
        if old.values == "alike" or not (old.value and new.value):
            return self._other_state(old, new) or self._alternative(old, new)
        if old.slot == {"job"} and self.cue >= Cue.NOW and now and old.value <= new.value:
            return _NEW_VALUE if self.cue is Cue.SWITCHED or now & _RANKS else None
        if not (was and now) or old.values == "many":
            return self._alternative(old, new) if old.value == new.value else None
        if old.slot == {"@count"}:
            return _NEW_VALUE if all(term[0].isdigit() for term in was | now) else None
        if new.scope - old.scope and not self.cue:
            return None
        if any(self._is_when(term) for term in new.scope - old.scope) and old.scope:
            return None
        if old.slot in ({"@home"}, {"@origin"}, {"@birthplace"}):
            if old.described != new.described:
                return None
            if old.described:
                return _NEW_VALUE if self.cue else None
            known = [any(lex.kinds(term, "places") for term in side) for side in (was, now)]
            region = any(lex.is_region(term) for term in was | now)
            if known[0] != known[1] and region and not self.cue:
                return None
        if old.subject and old.slot & {"name", "@age"} and not self._is_sole(old, new):
            return _NEW_VALUE if self.cue and "@age" in old.slot else None
        if old.values == "fixed":
            changes = self.cue is Cue.SWITCHED or (self.cue and old.slot & {"name", "surname"})
            role = old.subject and lex.is_a(old.subject.split()[-1], "job")
            return _NEW_VALUE if changes or (role and "name" in old.slot) else _FIXED
        if old.values == "cued" or (old.slot == {"@employer"} and (old.described or new.described)):
            return _NEW_VALUE if self.cue else None
        if old.slot == {"@age"} and not self.cue:
            ages = [int(term) for term in (*was, *now) if term.isdecimal()]
            return _NEW_VALUE if len(ages) == 2 and ages[1] - ages[0] == 1 else _EXCLUDED
        return _NEW_VALUE

    def _is_sole(self, old: Claim, new: Claim) -> bool:
        """Whether two mentions of a role must be of one person: a wife, but not a friend."""
        role = old.subject.split()[-1]
        return (
            bool(old.who and new.who)
            or any(self.lex.is_a(role, kind) for kind in ("partner", "parent", "job"))
            or (bool(self.cue) and "@age" in old.slot)
        )

    def _other_state(self, old: Claim, new: Claim) -> Verdict | None:
        if old.stance != new.stance:
            return None
        names = self.earlier.names | self.later.names
        for kind, was, now in self._alternatives(old, new, "state"):
            if any(
                self._is_when(t) and not self.lex.is_a(t, "month") for t in new.scope - old.scope
            ):
                continue
            rests = old.gist - was - new.terms, new.gist - now - old.terms
            if any(
                term not in claim.scope
                and term not in names
                and not self.lex.is_a(term, "dwelling")
                for claim, rest in zip((old, new), rests, strict=True)
                for term in rest
            ):
                continue
            if kind == "marital" and was | now == {"single", "divorced"} and not self.cue:
                continue
            return _NEW_VALUE if self.cue else _EXCLUDED
        return None

    def _alternatives(
        self, old: Claim, new: Claim, *arities: Arity
    ) -> list[tuple[str, Terms, Terms]]:
        """Return each kind of which the two claims name different members, with those."""
        was, now = old.terms - new.covered, new.terms - old.covered
        found = []
        for kind in sorted({k for term in was for k in self.lex.kinds(term, *arities)}):
            if others := {term for term in now if kind in self.lex.kinds(term, *arities)}:
                these = {term for term in was if kind in self.lex.kinds(term, *arities)}
                found.append((kind, frozenset(these), frozenset(others)))
        return found

    def _alternative(self, old: Claim, new: Claim) -> Verdict | None:
        """Compare two claims that differ in a member of one kind, a number or a name."""
        lex, cue = self.lex, self.cue
        if old.stance != new.stance and not (cue >= Cue.NOW and (old.firm or new.firm)):
            return None
        if any(slot[0] == "@" or slot[0].isdigit() for slot in old.slot ^ new.slot):
            return None
        exclusive = self._alternatives(old, new, "exclusive")
        usual = self._alternatives(old, new, "usually_one")
        several = self._alternatives(old, new, "several")
        was = {term for _, these, _ in exclusive + usual + several for term in these}
        now = {term for _, _, those in exclusive + usual + several for term in those}
        spare = lex.obvious(old.terms | new.terms) | (_FILLER if was else set())
        old_only, new_only = old.scope - new.covered - was, new.scope - old.covered - now
        if any(map(str.isalpha, old_only - _UNITS)) and any(map(str.isalpha, new_only - _UNITS)):
            return None
        old_rest = old.gist - new.covered - was - spare
        new_rest = new.gist - old.covered - now - spare
        numbers = [{term for term in rest if _is_value(term)} for rest in (old_rest, new_rest)]
        numeric = all(numbers)
        if numeric:
            old_rest, new_rest = old_rest - numbers[0] - _UNITS, new_rest - numbers[1] - _UNITS
        shared = (old.terms & new.terms) - lex.engaging
        if not (was or numeric):
            return self._unknown_kind(old, new, old_rest, new_rest)
        if was and cue >= Cue.NOW:
            # The rest of a product's name: "Model 3", "13 Pro".
            old_rest -= {t for t in old_rest if t in self.earlier.names or _is_value(t)}
            new_rest -= {t for t in new_rest if t in self.later.names or _is_value(t)}
        if old.listed or (old_rest and new_rest):
            return None
        calendar = all(kind in _CALENDAR for kind, _, _ in exclusive + usual + several)
        if calendar and not shared:
            return None
        if new_rest & new.scope or (old_rest and (old.firm or cue < Cue.NOW)):
            return None
        if (new_rest or old_rest) and (cue < Cue.NOW or (several and cue < Cue.SWITCHED)):
            return None
        swapped = [kind for kind, _, _ in exclusive + usual + several]
        if any(kind in _CALENDAR for kind in swapped) and not calendar and len(swapped) > 1:
            return None
        verbs = (old.terms & lex.engaging) - was, (new.terms & lex.engaging) - now
        if all(verbs) and not verbs[0] & verbs[1]:
            return None
        firm = old.firm and new.firm
        if cue is Cue.SWITCHED or (cue and (exclusive or firm or numeric)):
            return _SWITCHED
        if swapped == ["transport"] and not (shared or new.slot or cue is Cue.SWITCHED):
            return None
        if cue is Cue.NOW and usual and (old.stance == "holds" or old.firm or new.firm):
            return _SWITCHED
        if old.slot and old.slot == new.slot and not several and not exclusive:
            return _NEW_VALUE
        if exclusive or (firm and not calendar) or self.earlier.only or self.later.only:
            return _EXCLUDED
        return _EXCLUDED if numeric and not was and shared else None

    def _unknown_kind(self, old: Claim, new: Claim, was: Terms, now: Terms) -> Verdict | None:
        """Compare two claims whose values the lexicon cannot place."""
        if not (was and now) or old.listed:
            return None
        named = was <= self.earlier.names and now <= self.later.names
        shared = (old.terms & new.terms) - self.lex.engaging
        if old.slot and old.slot == new.slot:
            renewed = "new" in self.later.words or self.cue is Cue.SWITCHED
            return _NEW_VALUE if named or renewed else None
        if was & old.scope and now & new.scope and not named:
            return None
        if shared and self.cue >= (Cue.NOW if named else Cue.SWITCHED):
            return _SWITCHED
        placed = [any(self.lex.kinds(term, *_KINDS) for term in side) for side in (was, now)]
        if self.cue is Cue.SWITCHED and not all(placed) and self.similarity >= SIMILAR:
            return None if new.scope or old.slot else _SWITCHED
        return None


_ONCE = {"graduat", "born", "retir", "die"}
_HABITS = {"smoke", "vape", "gambl"}
_FILLER = {"answer"}
_RANKS = {"senior", "lead", "principal", "head", "chief", "employee", "manager"}
_UNITS = {"pm", "dollar", "euro", "gbp", "hour", "minute"}


def _is_value(term: str) -> bool:
    """Whether `term` is a number, a time, an address or the like."""
    return term[0].isdigit() or "@" in term[1:] or term.startswith(("http", "www."))
