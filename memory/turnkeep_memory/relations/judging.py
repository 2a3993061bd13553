"""Decides how a later statement bears on an earlier one. When unsure, both are kept."""

from turnkeep._models import Verdict
from turnkeep_memory.relations import verdicts
from turnkeep_memory.relations.changes import SIMILAR, Change
from turnkeep_memory.relations.claims import Claim, Reading
from turnkeep_memory.relations.denials import denial
from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.relations.sameness import restates, same


def judge(earlier: Reading, later: Reading, similarity: float = 0) -> Verdict:
    """Return the verdict. `similarity` is the cosine of the two texts, if there is an embedder."""
    redated = earlier.dates and later.dates and earlier.dates != later.dates
    if earlier.words == later.words:
        return verdicts.ANOTHER_DATE if redated else verdicts.SAME_WORDS
    if restates(earlier, later, similarity):
        happening = any(claim.past or claim.stance == "wishes" for claim in later.stated)
        return verdicts.ANOTHER_DATE if redated and happening else verdicts.RESTATED
    if verdict := _clash(earlier, later, similarity):
        return verdicts.UNSURE if later.passing else verdict
    if any(_details(old, new) for old in earlier.stated for new in later.claims):
        return verdicts.DETAILED
    shared = any(old.gist & new.gist for old in earlier.stated for new in later.stated)
    return verdicts.RELATED if shared or similarity >= SIMILAR else verdicts.NEW


def _clash(earlier: Reading, later: Reading, similarity: float) -> Verdict | None:
    """Return a verdict if the two statements cannot both be true now, or may not be."""
    found = [
        (old, verdict)
        for old in earlier.claims
        for new in later.claims
        if old.shares_subject(new)
        and not old.is_anyone(new)
        and (
            verdict := Change(earlier, old, later, new, similarity).verdict()
            if old.negated == new.negated
            else denial(earlier, old, later, new)
        )
    ]
    if gone := [old for old, verdict in found if verdict.kind == "replaces"]:
        if all(
            old in gone
            or old.ended
            or _goes_with(old, gone)
            or any(same(old, new) for new in later.stated)
            for old in earlier.stated
        ):
            return next(verdict for _, verdict in found if verdict.kind == "replaces")
        if any(old.negated or not old.implied for old in gone):
            return verdicts.IN_PART
    doubt = next((verdict for _, verdict in found if verdict is verdicts.UNSURE), None)
    return next((verdict for _, verdict in found if verdict.kind == "contradicts"), doubt)


def _goes_with(old: Claim, gone: list[Claim]) -> bool:
    """Whether `old` falls with the claims that were replaced, though nothing touched it."""
    lex = lexicon()
    for other in gone:
        if other.implied and other.negated and other.subject == old.subject:
            # "I am vegan" goes with its denial of meat. An allergy does not go so lightly.
            if len(old.gist) == 1 and lex.kinds(min(old.gist), "state"):
                return True
        elif other.implied and lex.is_a(old.subject, min(other.value, default="")):
            if old.slot in ({"name"}, {"@age"}) and not lex.is_a(old.subject, "kin"):
                return True
        elif old.slot == {"job"} and other.slot == {"@employer"}:
            return True
    return False


def _details(old: Claim, new: Claim) -> bool:
    if old.negated != new.negated or not old.gist:
        return False
    if new.implied:
        return old.gist == new.gist and not old.subject
    return old.shares_subject(new) and old.stance == new.stance and old.gist < new.covered
