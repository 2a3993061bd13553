"""Whether a later statement says nothing that an earlier one did not."""

from dataclasses import replace

from turnkeep_memory.relations.claims import (
    ROOT,
    Claim,
    Cue,
    Reading,
    Terms,
    is_figure,
    is_when,
)
from turnkeep_memory.relations.lexicon import lexicon

_PARAPHRASE = 0.8
"""From this cosine, two statements may differ in a word of no known weight."""


def restates(earlier: Reading, later: Reading, similarity: float) -> bool:
    said = [claim for claim in later.claims if claim.terms and not claim.implied]
    if not said or later.acquired or later.only > earlier.only:
        return False
    if later.cue is Cue.SWITCHED and later.names.difference(*(c.terms for c in earlier.claims)):
        return False  # "I moved to Lisbon from Porto" says more than where one lives.
    close = similarity >= _PARAPHRASE and len(said) == len(earlier.stated) == 1 and not later.added
    if close and _paraphrases(earlier.stated[0], said[0], earlier.names | later.names):
        return True
    return all(any(same(old, new) or _sums_up(old, new) for old in earlier.stated) for new in said)


def same(old: Claim, new: Claim) -> bool:
    old, new = _by_name(old), _by_name(new)
    if not (old.gist and _agree(old, new)):
        return False
    was, now = _differences(old, new)
    # What is done at six is taken to be done daily.
    return not was and (not now or (now == {"daily"} and bool(old.scope)))


def _by_name(claim: Claim) -> Claim:
    if claim.negated and not claim.ended and claim.terms == {"eat", "meat"}:
        return replace(claim, negated=False, value=frozenset(["vegetarian"]))
    return claim


def _agree(old: Claim, new: Claim) -> bool:
    """Whether the two claims are alike in everything but their terms."""
    lex = lexicon()
    if not old.shares_subject(new) or new.who - old.who or old.over & new.terms:
        return False
    if (old.negated, old.past) != (new.negated, new.past) or new.ended > old.ended:
        return False
    if old.does_otherwise(new):
        return False
    # To use dark mode, or to take coffee black, is to prefer it.
    setting = {old.stance, new.stance} == {"holds", "likes"} and any(
        lex.kinds(term, "exclusive") or (len(old.gist) > 1 and lex.is_a(term, "beverage"))
        for term in old.gist
    )
    return (old.stance == new.stance or setting) and not _swapped(old, new)


def _swapped(old: Claim, new: Claim) -> bool:
    """Whether two things of a kind have changed places: "from French to German"."""
    if old.listed or new.listed:
        return False
    lex = lexicon()
    shared = [term for term in dict.fromkeys(old.order) if term in new.order and term in old.gist]
    return any(
        new.order.index(first) > new.order.index(second)
        and (lex.above([first]) & lex.above([second]) or (is_figure(first) and is_figure(second)))
        for at, first in enumerate(shared)
        for second in shared[at + 1 :]
    )


def _differences(old: Claim, new: Claim) -> tuple[Terms, Terms]:
    """Return the terms of each that the other lacks, taking "dentistry" for "dentist"."""
    was, now = old.gist - new.terms, new.gist - old.terms
    if {old.slot, new.slot} == {frozenset(["job"]), frozenset(["@field"])}:
        was, now = was - old.slot, now - new.slot
    kin = {term for a in was for b in now if _one_root(a, b) for term in (a, b)}
    return was - kin, now - kin


def _one_root(a: str, b: str) -> bool:
    lex = lexicon()
    return (
        a[:ROOT] == b[:ROOT]
        and any(a[:n] == b[:n] and {a[n:], b[n:]} <= lex.endings for n in range(ROOT, len(a) + 1))
        and not lex.above([a]) & lex.above([b])
    )


def _sums_up(old: Claim, new: Claim) -> bool:
    """Whether `new` names only the state that `old` describes: "I am married"."""
    return (
        len(new.gist) == 1
        and new.gist < old.gist
        and not (old.scope or old.negated or old.slot or old.listed)
        and bool(lexicon().kinds(min(new.gist), "state"))
        and _agree(old, new)
    )


def _paraphrases(old: Claim, new: Claim, names: Terms) -> bool:
    """Whether the claims differ in one verb at most, which the embedder takes for a synonym."""
    was, now = _differences(old, new)
    shared = old.gist & new.gist
    lex = lexicon()
    return (
        _agree(old, new)
        and old.stance != "wishes"
        and bool(shared)
        and was <= {old.action}
        and now <= {new.action}
        and not any(lex.knows(term) or term in names or is_when(term) for term in was | now)
    )
