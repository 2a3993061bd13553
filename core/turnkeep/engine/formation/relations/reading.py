"""Reads a statement as claims: who, which attribute, what value, and whether it is denied."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeAlias

from turnkeep.engine.formation.dates import strip_dates
from turnkeep.engine.formation.relations import phrasing as say
from turnkeep.engine.formation.relations.lexicon import lexicon

Terms: TypeAlias = frozenset[str]
Stance: TypeAlias = Literal["holds", "likes", "wishes", "any"]

_MAX_CHARACTERS = 600
"""A longer text is no single statement. It is only ever the duplicate of the same words."""
_NUMBER = re.compile(
    rf"\b({'|'.join(say.NUMBERS)})(?:[ -]({'|'.join(list(say.NUMBERS)[1:10])}))?\b"
)
_CAPITALISED = re.compile(r"\b[A-ZÀ-Þ][\w&]*")
_NO_TERMS: Terms = frozenset()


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
    who: Terms = _NO_TERMS
    """The subject's name, if given."""
    stance: Stance = "holds"
    firm: bool = False
    """A preference over the alternatives or an instruction, and not a mere liking."""
    slot: Terms = _NO_TERMS
    values: say.Values = "many"
    value: Terms = _NO_TERMS
    scope: Terms = _NO_TERMS
    """What narrows it: "for invoices", "on Mondays"."""
    over: Terms = _NO_TERMS
    """What the value is preferred to."""
    order: tuple[str, ...] = ()
    negated: bool = False
    ended: bool = False
    past: bool = False
    described: bool = False
    """The value is "a hospital" and not "St Mary's"."""
    listed: bool = False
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
    def gist(self) -> Terms:
        """The terms without those that go without saying."""
        spare = lexicon().obvious(self.terms) | lexicon().engaging | {"favourite"}
        return self.terms - spare or self.terms


@dataclass(frozen=True, kw_only=True, repr=False)
class Reading:
    words: tuple[str, ...]
    dates: Terms = _NO_TERMS
    """The words of the dates that were resolved for it."""
    claims: list[Claim] = field(default_factory=list)
    names: Terms = _NO_TERMS
    cue: Cue = Cue.NONE
    added: bool = False
    only: bool = False

    @cached_property
    def stated(self) -> list[Claim]:
        said = [claim for claim in self.claims if not claim.implied]
        return [claim for claim in said if not claim.aside] or said

    @cached_property
    def keys(self) -> Terms:
        """Two statements that share no key have no bearing on each other."""
        keys = {" ".join(self.words)}
        for claim in self.claims:
            keys |= {f"{claim.subject}:{term}" for term in claim.covered | claim.over}
        return frozenset(keys)


def read(text: str) -> Reading:
    undated = unicodedata.normalize("NFKC", strip_dates(text)).replace("’", "'")
    words = tuple(re.findall(r"\w+|[^\w\s.,!]", undated.casefold()))
    dates = frozenset(re.findall(r"\(.*?\)", text)) if strip_dates(text) != text else _NO_TERMS
    if len(undated) > _MAX_CHARACTERS:
        return Reading(words=words, dates=dates)
    # A capital A in mid-sentence is a grade or a blood group, not the article.
    plain = " ".join(re.sub(r"(?<=[a-z] )A\b", "A_", undated).lower().split())
    plain = _NUMBER.sub(_digits, _rewrite(say.SPELLING, plain))
    capitals = {match[0].lower() for match in _CAPITALISED.finditer(undated, 1)} - {"i"}
    if first := re.match(r"(\w+) (?:is|and I)\b", undated):
        capitals.add(first[1].lower())
    claims: list[Claim] = []
    for clause in say.CLAUSE_BREAK.split(plain):
        claims += _Clause(clause, capitals, claims[-1] if claims else None).claims()
    ending = any(claim.ended for claim in claims)
    claims += [Claim(value=_terms(thing), implied=True) for thing in say.MENTIONED.findall(plain)]
    claims += [implied for claim in claims for implied in _implications(claim)]
    cues = ((Cue.SWITCHED, say.SWITCHED), (Cue.NOW, say.NOW), (Cue.BEGAN, say.BEGAN))
    unnamed = re.sub(r"\bnew (?:york|zealand|delhi|jersey|orleans|mexico|relic|to)\b", "", plain)
    cue = next((cue for cue, pattern in cues if pattern.search(unnamed)), Cue.NONE)
    return Reading(
        words=words,
        dates=dates,
        claims=claims,
        names=_terms(" , ".join(sorted(capitals))),
        cue=max(cue, Cue.NOW) if ending else cue,
        added=bool(say.ADDED.search(plain)),
        only=bool(re.search(r"\b(?:only|exclusively)\b(?! child)", plain)),
    )


class _Clause:
    """Strips a clause down step by step, noting in `claim` what each step took away."""

    def __init__(self, text: str, capitals: set[str], previous: Claim | None) -> None:
        self.capitals = capitals
        self.previous = previous
        self.long_ago = bool(say.LONG_AGO.search(text))
        self.claim = Claim(ended=bool(say.NO_MORE.search(text)))
        commanded = re.match(r"\W*always\b", text)
        text = say.ASIDES.sub(lambda m: m[0] * (m[0] == "only" and "only child" in text), text)
        text = " ".join(say.WHEN.sub("", text).split()).replace(" ,", ",")
        self.text = say.OPENERS.sub("", text).strip(" ,\"'")
        if commanded:
            self.text = f"please {self.text}"

    def note(self, **changes: object) -> None:
        self.claim = replace(self.claim, **changes)  # type: ignore[arg-type]

    def claims(self) -> Iterator[Claim]:
        if not self.text:
            return
        self.text = _rewrite(say.CLAUSES, self.text)
        self._take_subject()
        if attribute := say.ATTRIBUTE.fullmatch(self.text):
            yield self._attribute(attribute["name"], attribute["rest"])
            return
        yield from self._take_swap()
        self.text = _rewrite(say.PREDICATES, self.text)
        self.note(ended=self.claim.ended or self.text.startswith("no longer"))
        if self.text.startswith("am ") and self._is_name(self.text[3:]):
            self.text = f"am called {self.text[3:]}"
        if nth := say.NTH.match(self.text):
            self.text = f"have {say.ORDINALS[nth[1]]} {nth[2]}"
        if self.text == "died":
            yield Claim(value=_terms(self.claim.subject), negated=True, ended=True, implied=True)
        self._take_polarity()
        yield from self._predicate()

    def _take_subject(self) -> None:
        if someone := say.ABOUT_SOMEONE.fullmatch(self.text):
            self.note(subject=" ".join(lexicon().concepts(someone["role"])))
            self.text = re.sub(r"^became (?!an? )", "moved to ", someone["rest"])
            first, _, rest = self.text.partition(" ")
            if someone["owns"]:
                self.text = f"my {self.text}"
            elif rest and first.rstrip(",") in self.capitals:
                self.note(who=_terms(first))
                self.text = rest
            elif first == "is" and self._is_name(rest):
                self.text = f"is called {rest}"
        elif subject := re.match(r"(?:(i|we)|he|she) ", self.text):
            if not subject[1]:
                self.note(subject=self.previous.subject if self.previous else "someone")
            if order := say.ORDER.match(self.text):
                self._take_order(order.end())
            else:
                self.text = self.text[subject.end() :]
        elif order := say.ORDER.match(self.text):
            self._take_order(order.end())
        elif self.previous and not self.previous.firm and say.CONTINUES.match(self.text):
            self.note(subject=self.previous.subject)
        elif say.COMMAND.match(self.text):
            self._take_order(0)
        elif not re.match(r"(?:my|our|the) ", self.text):
            first = self.text.partition(" ")[0]
            named = self._is_name(first) and not say.CONTINUES.match(self.text)
            self.note(aside=True, subject=first if named else "")

    def _is_name(self, text: str) -> bool:
        words = re.findall(r"\w+", text)
        return (
            bool(words)
            and self.capitals.issuperset(words)
            and not any(map(lexicon().knows, _terms(text)))
        )

    def _take_order(self, start: int) -> None:
        self.note(stance="likes", firm=True)
        self.text = say.GIVE.sub(r"\1use", self.text[start:].removesuffix(" please").rstrip(","))

    def _attribute(self, name: str, rest: str) -> Claim:
        if denial := say.NOT.match(rest):
            self.note(negated=True)
            rest = rest[denial.end() :]
        values: say.Values = "alike"
        if say.FIXED_ATTRIBUTE.search(name) and "favo" not in name:
            values = "fixed"
        elif say.SINGLE_ATTRIBUTE.search(name):
            values = "one"
        name = re.sub(r"\b(?:phone|mobile|cell)$", "number", name) if rest[-1].isdigit() else name
        slot = _terms(name)
        self.note(slot=slot, values=values, stance="likes" if "favourite" in slot else "holds")
        return self._filled(re.split(r",? (?:not|instead of) ", rest)[0])

    def _take_swap(self) -> Iterator[Claim]:
        for pattern in say.SWAPS:
            if (swap := pattern.fullmatch(self.text)) and not swap["new"].startswith(" good"):
                old = _terms(swap["old"])
                yield replace(
                    self.claim, stance="any", value=old, negated=True, ended=True, implied=True
                )
                self.text = (swap["verb"].replace("went", "switched") + swap["new"]).strip()
                return

    def _take_polarity(self) -> None:
        if ending := say.QUIT.match(self.text):
            self.note(negated=True, ended=True)
            self.text = re.sub(r"^be(?:ing)? ", "am ", self.text[ending.end() :])
        elif denial := say.NOT.match(self.text):
            self.note(negated=True)
            self.text = f"{denial['verb'] or ''} {self.text[denial.end() :]}".strip()
        else:
            self.note(ended=False)

    def _predicate(self) -> Iterator[Claim]:
        text, lex = self.text, lexicon()
        for frame in say.FRAMES:
            if (match := frame.pattern.match(text)) and _fits(frame.slot, text[match.end() :]):
                past = self.long_ago and frame.values != "fixed" and frame.slot != "@home"
                slot = frozenset([frame.slot]) if "@" in frame.slot else _terms(frame.slot)
                self.note(slot=slot, values=frame.values, stance="holds")
                self.note(past=past or frame.slot == "@visit")
                yield from self._posts(text[match.end() :])
                return
        if liking := say.LIKES.match(text):
            text = (liking["rest"] or liking["thing"]) + (liking["than"] or "")
            self.note(stance="likes", firm=bool(liking["firm"] or liking["best"]))
        elif wanting := say.WANTS.match(text):
            text = text[wanting.end() :]
            self.note(stance="likes", firm=True)
        elif say.WISHES.match(text) and not self.claim.firm:
            self.note(stance="wishes")
        elif (post := re.match(r"(?:am|became|have become) (?=an? |the |\w+ of )", text)) and any(
            lex.is_a(term, "job") for term in _terms(say.QUALIFIER.split(text)[0])
        ):
            self.note(slot=frozenset(["job"]), values="cued")
            yield from self._posts(text[post.end() :])
            return
        else:
            states = any(lex.kinds(term, "state") for term in _terms(text))
            past = self.long_ago or (bool(say.PAST.match(text)) and not states)
            self.note(past=past and not self.claim.negated)
            if text.startswith("have") and any(lex.is_a(term, "job") for term in _terms(text)):
                self.note(slot=frozenset(["@has"]))
        if self.claim.firm and (over := say.OVER.search(text)):
            ranked = _terms(text[over.end() :])
            if over[0] not in (" to ", " over ") or _alike(ranked, _terms(text[: over.start()])):
                self.note(over=ranked)
                text = text[: over.start()]
        yield self._filled(text)

    def _posts(self, text: str) -> Iterator[Claim]:
        """Yield the claim, as two where it names both a job and an employer."""
        other = {"job": r" (?:at|for|with) (?!night)", "@employer": " as "}
        slot = next(iter(self.claim.slot))
        parts = re.split(other[slot], text, maxsplit=1) if slot in other else [text]
        yield self._filled(re.sub(r"(?<=\d) years?(?: old| of age)?$", "", parts[0]))
        if len(parts) == 2:
            if slot == "job":
                self.note(slot=frozenset(["@employer"]), values="one")
            else:
                self.note(slot=frozenset(["job"]), values="cued")
            yield self._filled(parts[1])

    def _filled(self, text: str) -> Claim:
        text = re.sub(r" for a living| by (?:trade|profession)| (?:called|named)(?= )", "", text)
        order = tuple(lexicon().concepts(text))
        value = _NO_TERMS
        for qualifier in [*say.QUALIFIER.finditer(text), None]:
            value = _terms(text[: qualifier.start() if qualifier else None]) & set(order)
            if value - lexicon().engaging - lexicon().obvious(order):
                break
        return replace(
            self.claim,
            value=value,
            scope=frozenset(order) - value,
            order=order,
            described=bool(re.match(r" ?(?:an?|the|my|our) ", text)),
            listed=bool(re.search(r" (?:and|or) ", text)),
        )


def _fits(slot: str, value: str) -> bool:
    """Whether `value` can fill the slot: one moves to Berlin in another sense than to Linux."""
    lex, terms = lexicon(), _terms(value)
    if slot == "@home":
        things = any(
            lex.kinds(term, "usually_one", "several", "state") - {"dwelling"} for term in terms
        )
        placed = any(lex.kinds(term, "places") for term in terms)
        return placed or not (things or terms & {"team", "depart", "job", "plan"})
    return True


def _alike(these: Terms, those: Terms) -> bool:
    return bool(lexicon().above(these) & lexicon().above(those))


_RULED_OUT = {
    "vegan": ["animal product"],
    "vegetarian": ["meat", "seafood"],
    "pescatarian": ["meat"],
    "coeliac": ["gluten"],
    "single": ["partner"],
    "divorced": ["spouse"],
}


def _implications(claim: Claim) -> Iterator[Claim]:
    def denial(terms: Terms, stance: Stance = "holds", *, ended: bool = False) -> Claim:
        return Claim(
            subject=claim.subject,
            stance=stance,
            value=terms,
            negated=True,
            ended=ended,
            implied=True,
        )

    terms = claim.terms
    if claim.negated:
        if "eat" in terms and not claim.ended:
            yield Claim(subject=claim.subject, value=_terms("dietary restriction"), implied=True)
        if terms == {"@employer"}:
            yield from (denial(frozenset([slot]), ended=claim.ended) for slot in ("job", "@field"))
        return
    if claim.stance != "holds":
        return
    if not claim.past and len(claim.value - lexicon().obvious(terms) - lexicon().engaging) == 1:
        for term in claim.value & _RULED_OUT.keys():
            yield from (denial(_terms(thing), "any") for thing in _RULED_OUT[term])
    if claim.slot == {"@employer"}:
        yield replace(denial(_terms("look job"), "wishes"), ended=True)
    if terms & {"wife", "husband", "spouse"} and len(terms) == 1:
        yield Claim(subject=claim.subject, value=frozenset(["married"]), implied=True)
    if terms & {"allergy", "intolerance"}:
        foods = {"dairy" if term == "lactose" else term for term in terms}
        yield from (denial(frozenset([f])) for f in foods if lexicon().is_a(f, "food"))
    for happened, over in _ENDS:
        if _terms(happened) <= terms:
            yield from (denial(frozenset([term]), "any", ended=True) for term in over)


_ENDS = [
    ("graduated", ["student", "university"]),
    ("baby", ["pregnant"]),
    ("broke", ["girlfriend", "boyfriend", "partner", "engaged", "dating"]),
]


def _terms(text: str) -> Terms:
    return frozenset(lexicon().concepts(text))


def _rewrite(rules: say.Rewrites, text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _digits(match: re.Match[str]) -> str:
    tens, units = say.NUMBERS[match[1]], say.NUMBERS.get(match[2], 0)
    return f"{tens} {units}" if units and tens < 20 else str(tens + units)
