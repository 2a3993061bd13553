"""Decides how a later statement bears on an earlier one.

A fact is replaced or contradicted only where the words leave no doubt. Otherwise both stay, and
`UNSURE` has them shown with their dates.
"""

from turnkeep._models import Verdict
from turnkeep._types import Vectors
from turnkeep_memory.extraction import head
from turnkeep_memory.relations import verdicts
from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.relations.phrasing import QUALIFIER
from turnkeep_memory.relations.propositions import Cue, Proposition, Reading, Terms, is_figure

SIMILAR = 0.55
"""The cosine from which two statements count as being on one topic."""
_ANOTHER_TOPIC = 0.3


def judge(
    earlier: Reading, later: Reading, vectors: tuple[Vectors, Vectors] | None = None
) -> Verdict:
    """Return the verdict. Give the two texts' `vectors` only from the default embedder."""
    similarity = float(vectors[0] @ vectors[1]) if vectors else 0
    redated = earlier.dates and later.dates and earlier.dates != later.dates
    if earlier.words == later.words:
        return verdicts.ANOTHER_DATE if redated else verdicts.SAME_WORDS
    if _restates(earlier, later):
        happening = any(proposition.stance in ("did", "wishes") for proposition in later.stated)
        return verdicts.ANOTHER_DATE if redated and happening else verdicts.RESTATED
    if verdict := _clash(earlier, later, similarity):
        is_doubtful = later.temporary or (vectors and _may_be_no_move(later, *vectors))
        return verdicts.UNSURE if is_doubtful else verdict
    reordered = set(earlier.words) == set(later.words)
    if not reordered and any(
        _details(old, new) for old in earlier.stated for new in later.propositions
    ):
        return verdicts.DETAILED
    changed = later.cue >= Cue.NOW and not later.added and similarity >= SIMILAR
    if changed or reordered:
        return verdicts.UNSURE
    shared = any(old.gist & new.gist for old in earlier.stated for new in later.stated)
    return verdicts.RELATED if shared or similarity >= SIMILAR else verdicts.NEW


def _may_be_no_move(later: Reading, old: Vectors, new: Vectors) -> bool:
    """Whether what reads like a new home may be a product, or the old home at another scale."""
    if not any(each.slot == {"@home"} and not each.negated for each in later.stated):
        return False
    if later.cue:
        return "moved" in later.words and not head.names("place", new)
    in_district = head.names("district", old) or head.names("district", new)
    return in_district or head.names("region", old) != head.names("region", new)


def _restates(earlier: Reading, later: Reading) -> bool:
    """Whether the later statement says nothing that the earlier one did not."""
    if not later.stated or later.added or later.cue is Cue.BEGAN:
        return False
    # "From French to German" has the terms of "from German to French".
    shared = set(earlier.words) & set(later.words)
    if shared & {"from", "over", "than", "to", "not"}:
        these, those = ([w for w in each.words if w in shared] for each in (earlier, later))
        if these != those:
            return False
    return all(any(_same(old, new) for old in earlier.stated) for new in later.stated)


def _same(old: Proposition, new: Proposition) -> bool:
    return (
        old.shares_subject(new)
        and new.who <= old.who
        and (old.stance, old.negated) == (new.stance, new.negated)
        and new.ended <= old.ended
        and (old.slot == {"job"}) == (new.slot == {"job"})
        and not old.does_otherwise(new)
        and bool(old.gist)
        and old.gist <= new.terms
        and new.gist <= old.terms
    )


def _details(old: Proposition, new: Proposition) -> bool:
    if not old.gist or not old.shares_subject(new) or old.negated != new.negated:
        return False
    more = old.gist == new.gist if new.implied else old.gist < new.covered
    return more and old.stance == new.stance


def _clash(earlier: Reading, later: Reading, similarity: float) -> Verdict | None:
    """Return a verdict if the two statements cannot both be true now, or may not be."""
    found: list[tuple[Proposition, Verdict]] = []
    for old in earlier.propositions:
        for new in later.propositions:
            verdict = None
            if not old.shares_subject(new) or "wishes" in (old.stance, new.stance):
                continue
            if old.negated != new.negated:
                verdict = _denial(old, new, later.cue, earlier.names | later.names)
            elif old.negated or old.implied or new.implied or later.added:
                continue
            elif old.slot and old.slot == new.slot:
                verdict = _new_value(old, new, earlier, later, similarity)
            elif "did" not in (old.stance, new.stance):
                verdict = _alternative(old, new, earlier, later)
            if verdict:
                found.append((old, verdict if _one_person(old, new, later) else verdicts.UNSURE))
    if replaced := [(old, verdict) for old, verdict in found if verdict.kind == "replaces"]:
        gone = [old for old, _ in replaced]
        if all(_falls_with(old, gone, later) for old in earlier.stated):
            return replaced[0][1]
        sure = any(not old.negated and old.arity != "usually one" for old in gone)
        return verdicts.IN_PART if sure else verdicts.UNSURE
    # In a longer statement, another clause may say how both hold.
    if len(earlier.stated) == len(later.stated) == 1:
        return next(
            (v for _, v in found if v.kind == "contradicts"), found[0][1] if found else None
        )
    return verdicts.UNSURE if found else None


def _one_person(old: Proposition, new: Proposition, later: Reading) -> bool:
    """Whether two mentions of a role are of one person: a wife, but not always a sister."""
    lex, role = lexicon(), old.subject.rpartition(" ")[2]
    if not role or (old.who and new.who) or lex.above([role]) & {"partner", "parent", "helper"}:
        return True
    return later.cue >= Cue.NOW and role not in lex.lists["crowd"]


def _falls_with(old: Proposition, gone: list[Proposition], later: Reading) -> bool:
    """Whether nothing is lost if `old` goes with the propositions that were replaced."""
    return (
        old in gone
        or old.ended
        or any(_same(old, new) for new in later.stated)
        or any(other.slot == {"@employer"} and old.slot == {"job"} for other in gone)
        # "I am vegan" goes with what it implied, and a dog's name with the dog.
        or any(other.implied and (other.negated or old.slot == {"name"}) for other in gone)
    )


def _denial(old: Proposition, new: Proposition, cue: Cue, names: Terms) -> Verdict | None:
    """Compare a proposition with one that may deny it."""
    no, yes = (old, new) if old.negated else (new, old)
    # To have no pets is to have no dog, but one may dislike fish and still like tuna.
    covered = yes.terms if no.stance == "likes" else yes.covered
    covered |= lexicon().obvious(yes.terms) if no.gist & yes.terms else set()
    if not no.gist or not no.gist <= covered or not no.slot <= yes.slot or no.does_otherwise(yes):
        return None
    given_up = no.ended and yes.stance == "prefers"
    if no.stance != yes.stance and not given_up and not no.slot:
        return verdicts.UNSURE if cue else None
    # To give up coffee says nothing of a job in a coffee shop.
    rest = {term for term in yes.gist & yes.value if not ({term} | _kinds(term)) & no.terms}
    if not no.slot and not all(term in names or is_figure(term) for term in rest):
        return verdicts.UNSURE
    if not no.gist & (yes.slot | yes.value | lexicon().above(yes.value)) or (
        no.implied and yes.implied
    ):
        return verdicts.UNSURE
    if no is new and (cue or new.ended):
        # One cat of three has died, or what was joined may have been no employer.
        if (new.implied and old.slot == {"@count"}) or (new.slot and old.arity == "many"):
            return verdicts.UNSURE
        return None if old.stance == "did" else verdicts.ENDED
    if no is old and (cue or old.ended):
        return verdicts.UNSURE if new.implied else verdicts.REVERSED
    return verdicts.DENIED


def _new_value(
    old: Proposition, new: Proposition, earlier: Reading, later: Reading, similarity: float
) -> Verdict | None:
    """Compare two values of one attribute."""
    was, now, cue = old.value - new.covered, new.value - old.covered, later.cue
    if old.slot == {"@visit"}:
        return None
    if not (was and now):
        return verdicts.UNSURE if _other_figure(old, new) else None
    if old.slot == {"@count"}:
        return verdicts.NEW_VALUE if all(map(is_figure, was | now)) else None
    if "many" in (old.arity, new.arity) or (new.scope - old.scope and (old.scope or not cue)):
        return verdicts.UNSURE
    if old.arity == "usually one":
        return verdicts.NEW_VALUE if cue >= Cue.NOW else verdicts.UNSURE
    # "My budget is tight" and "I moved to a bigger flat" describe a value, and give none.
    forms = _form(was, earlier), _form(now, later)
    if forms[0] != forms[1]:
        return verdicts.UNSURE
    if not forms[0] and cue < Cue.NOW and not old.slot & {"favourite", "@home", "@employer"}:
        return None
    if _may_be_another_sense(old, earlier, later, similarity):
        return verdicts.UNSURE
    if old.arity == new.arity == "fixed" and cue < Cue.NOW:
        return verdicts.NEW_VALUE if "helper" in _kinds(old.subject) else verdicts.FIXED
    if not cue and _is_another_remark(old, new, earlier, later):
        return verdicts.UNSURE
    return verdicts.NEW_VALUE


def _is_another_remark(
    old: Proposition, new: Proposition, earlier: Reading, later: Reading
) -> bool:
    """Whether more differs than a name or a figure, so that both may be said of one thing."""
    if old.slot == {"@home"}:
        return False
    was, now = (
        {term for term in these.value - those.covered - reading.names if not is_figure(term)}
        for these, those, reading in ((old, new, earlier), (new, old, later))
    )
    if old.slot == {"@employer"}:
        return bool(now)  # "The Berlin office" is no other employer.
    if was and now and "favourite" not in old.slot:
        return True  # "To save 900 euros" is one more goal beside "to run 5k".
    # "My car is in Leeds" says where it is, and "my car is a Honda" what.
    placed = [bool(QUALIFIER.search(" ".join(each.words))) for each in (earlier, later)]
    return placed[0] != placed[1] and _form(new.value, later) == "name"


def _may_be_another_sense(
    old: Proposition, earlier: Reading, later: Reading, similarity: float
) -> bool:
    """Whether a new name may be of another kind of thing than the old one."""
    fresh = set(later.words) - set(earlier.words)
    if old.slot == {"@home"}:
        # "We" may be a firm, and what it moved to a product.
        return "we" in fresh and (not later.cue or similarity < _ANOTHER_TOPIC)
    if old.slot == {"@employer"}:
        return not later.cue and "for" in fresh  # One works at a firm, and for a person in it.
    return old.slot == {"name"} and "new" in fresh and "pet" in _kinds(old.subject)


def _alternative(
    old: Proposition, new: Proposition, earlier: Reading, later: Reading
) -> Verdict | None:
    """Compare two propositions that differ only in a member of one kind, a figure or a name."""
    lex, cue = lexicon(), later.cue
    was, now = old.gist - new.covered, new.gist - old.covered
    if not (was and now) or old.slot or new.slot or old.does_otherwise(new):
        return None
    if "likes" in (old.stance, new.stance):
        return None  # One may like any number of things.
    kinds = lex.above(was) & lex.above(now)
    if cue < Cue.SWITCHED and not old.stance == new.stance == "prefers":
        kinds &= lex.exclusive | lex.usually_one
    if rivals := {term for term in was | now if _kinds(term) & kinds}:
        # A change in general covers a particular use.
        spare = old.scope if cue and old.stance == "holds" else set()
        # "I got married in June" says when, and narrows nothing.
        spare |= new.scope if cue is Cue.BEGAN else set()
        if (was | now) - rivals - spare or (len(kinds) > 1 and rivals & old.scope):
            return verdicts.UNSURE if cue else None
        if cue >= (Cue.BEGAN if kinds & lex.exclusive else Cue.NOW):
            return verdicts.SWITCHED
        same_stance = old.stance == new.stance
        return verdicts.EXCLUDED if kinds & lex.exclusive and same_stance else verdicts.UNSURE
    if cue < Cue.NOW or old.stance != new.stance:
        return verdicts.UNSURE if _other_figure(old, new) else None
    form, purpose = _form(was, earlier), old.gist & new.gist
    if form == "figure":
        return verdicts.NEW_VALUE if purpose and all(map(is_figure, was | now)) else None
    alike = was <= earlier.names and now <= later.names
    if purpose and (alike or (cue is Cue.SWITCHED and len(was) == len(now) == 1)):
        return verdicts.SWITCHED if (was <= old.scope) == (now <= new.scope) else None
    return verdicts.UNSURE if alike else None


def _other_figure(old: Proposition, new: Proposition) -> bool:
    """Whether two propositions differ in their figures alone: "due on 10 May", "due on 20 May"."""
    differences = old.terms ^ new.terms
    return bool(differences and old.terms & new.terms) and all(map(is_figure, differences))


def _form(value: Terms, reading: Reading) -> str:
    """Return whether a value is a "figure", a "name" or neither."""
    return "figure" if any(map(is_figure, value)) else "name" if value & reading.names else ""


def _kinds(term: str) -> set[str]:
    return lexicon().above([term])
