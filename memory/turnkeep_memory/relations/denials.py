"""Compares two claims of which one is a denial."""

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
from turnkeep_memory.relations.lexicon import lexicon


def denial(earlier: Reading, old: Claim, later: Reading, new: Claim) -> Verdict | None:
    """Return "replaces" or "contradicts" if one claim denies the other."""
    no, yes = (old, new) if old.negated else (new, old)
    if not (_same_stance(no, yes) and _covers(no, yes, earlier.names | later.names)):
        return None
    if no is new and (later.cue or (new.ended and not new.implied)):
        if old.past:
            return None
        if new.implied and not new.ended and old.stance == "likes":
            return None  # A new vegan may still love steak.
        if new.implied and new.ended and "currently" in later.words:
            return None  # One may look for a job while currently in another.
        one_of_many = new.implied and old.slot == {"@count"} and "1" not in old.value
        in_part = one_of_many or (old.listed and old.gist - new.terms)
        return verdicts.IN_PART if in_part else verdicts.ENDED
    if no.ended and (no.implied or yes.implied or yes.past):
        return None
    wistful = old.implied and new.stance == "likes"
    # What happened last year was no change since "never", but a case against it.
    bygone = new.past and "never" in earlier.words and "year" in later.words
    # One meal of fish is a lapse in a vegetarian, and no new diet.
    if no is old and old.implied and not old.ended and new.past and later.cue is Cue.BEGAN:
        return verdicts.DENIED
    if no is old and (later.cue or old.ended) and not (new.implied or wistful or bygone):
        return verdicts.IN_PART if old.listed else verdicts.REVERSED
    if yes.past and not (no.slot or "never" in earlier.words + later.words):
        return None
    return verdicts.DENIED


def _same_stance(no: Claim, yes: Claim) -> bool:
    if yes.stance == "wishes":
        return no.stance == "wishes" or (no.ended and no.stance != "any")
    if no.stance == yes.stance or (no.ended and (no.firm or no.stance == "any")):
        return True
    # Who never eats meat does not love steak, but who has no dog may love dogs.
    lex = lexicon()
    consumed = no.terms & {"eat", "drink"} or any(lex.is_a(term, "food") for term in no.terms)
    if no.stance == "any":
        return yes.stance == "holds" or bool(consumed)
    return yes.stance == "likes" and bool(consumed) and not (no.ended or no.implied)


def _covers(no: Claim, yes: Claim, names: Terms) -> bool:
    """Whether all that `no` denies is in `yes`, and is what `yes` is about."""
    lex = lexicon()
    denied = no.gist | (no.slot - {"favourite"})
    covered = yes.covered | (lex.obvious(yes.terms) if denied & yes.terms else set())
    if no.listed:
        members = no.value - no.verbs
        shared = sorted(members & no.members & covered)
        denied = (denied - members) | (frozenset(shared[:1]) or members)
    if not denied or not denied <= covered:
        return False
    if no.slot:
        return no.slot <= yes.slot or (no.values == "alike" and not yes.slot)
    if no.stance == "likes" and not no.firm and not denied <= yes.terms:
        return False  # One may dislike fish and still like tuna.
    if no.does_otherwise(yes) and not no.verbs & {"eat", "drink"}:
        return False
    # To give up coffee says nothing of a job in a coffee shop, or of what goes with a coffee.
    if "@employer" in yes.slot and (yes.described or not denied <= yes.terms):
        return False
    core = yes.slot | yes.value
    is_denied = {t for t in yes.terms if denied & ({t} | lex.obvious([t]))}
    if not is_denied & core and not (no.verbs & {"eat"} and denied <= lex.lists["meals"]):
        return False
    if denied & (yes.slot | {yes.action}) or no.firm:
        return (
            denied <= lex.lists["habits"]
            or no.firm
            or bool(yes.slot)
            or _ends(yes, is_denied, names)
        )
    # "I cook steak" is no lapse in a vegetarian.
    given_up = no.ended and yes.action in ("learn", "plan", "prepare")
    return (given_up or not yes.action) and (yes.listed or _ends(yes, is_denied, names))


def _ends(claim: Claim, denied: set[str], names: Terms) -> bool:
    """Whether the denied thing is the last noun of the value, and not "car" in "car seat"."""
    value = [term for term in claim.order if term in claim.value]
    last = max((at for at, term in enumerate(value) if term in denied), default=len(value))
    after = claim.gist.intersection(value[last + 1 :])
    condition = bool(denied & {"allergy", "intolerance", "fear"})
    return condition or all(term in names or is_figure(term) or is_when(term) for term in after)
