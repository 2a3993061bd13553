"""Reads a statement as claims: who, which attribute, what value, and whether it is denied."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from turnkeep_memory.extraction.dates import strip_dates
from turnkeep_memory.extraction.lexicon import spell_out
from turnkeep_memory.relations import phrasing as say
from turnkeep_memory.relations.claims import (
    NO_TERMS,
    Claim,
    Cue,
    Reading,
    Terms,
    Values,
    is_figure,
)
from turnkeep_memory.relations.implications import implications
from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.relations.rewrites import CLAUSES, PREDICATES, SPELLING, rewrite

_MAX_CHARACTERS = 600
"""A longer text is no single statement. It is only ever the duplicate of the same words."""
_NUMBER = re.compile(
    rf"\b({'|'.join(say.NUMBERS)})(?:[ -]({'|'.join(list(say.NUMBERS)[1:10])}))?\b"
)
_CAPITALISED = re.compile(r"\b[A-ZÀ-Þ][\w&]*")


def read(text: str) -> Reading:
    undated = unicodedata.normalize("NFKC", strip_dates(text)).replace("’", "'")
    words = tuple(re.findall(r"\w+|[^\w\s.,!]", undated.casefold()))
    dates = frozenset(re.findall(r"\(.*?\)", text)) if strip_dates(text) != text else NO_TERMS
    if len(undated) > _MAX_CHARACTERS:
        return Reading(words=words, dates=dates)
    # A capital A in mid-sentence is a grade or a blood group, not the article.
    cased = re.sub(r"(?<=[a-z] )A\b", "A_", undated)
    cased = re.sub(r"(?<=[a-z] )(Teams|Go)\b", lambda m: say.PRODUCTS[m[0]], cased)
    plain = " ".join(cased.lower().split())
    plain = _NUMBER.sub(_digits, rewrite(SPELLING, spell_out(plain)))
    capitals = {match[0].lower() for match in _CAPITALISED.finditer(undated, 1)} - {"i"}
    if first := re.match(r"(\w+) (?:is|and I)\b", undated):
        capitals.add(first[1].lower())
    claims: list[Claim] = []
    for clause in say.CLAUSE_BREAK.split(plain):
        claims += _Clause(clause, capitals, claims[-1] if claims else None).claims()
    ending = any(claim.ended for claim in claims)
    claims += [Claim(value=_terms(thing), implied=True) for thing in say.MENTIONED.findall(plain)]
    claims += [implied for claim in claims for implied in implications(claim)]
    cues = ((Cue.SWITCHED, say.SWITCHED), (Cue.NOW, say.NOW), (Cue.BEGAN, say.BEGAN))
    cue = next((cue for cue, pattern in cues if pattern.search(plain)), Cue.NONE)
    return Reading(
        words=words,
        dates=dates,
        claims=claims,
        names=_terms(" , ".join(sorted(capitals))),
        cue=max(cue, Cue.NOW) if ending else cue,
        added=bool(say.ADDED.search(plain)),
        acquired=bool(say.ACQUIRED.search(plain)),
        only=bool(re.search(r"\b(?:only|exclusively)\b(?! child)", plain)),
        long_ago=bool(say.LONG_AGO.search(plain)),
        passing=bool(say.PASSING.search(plain.rstrip(".! "))),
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
        self.text = rewrite(CLAUSES, self.text)
        self._take_subject()
        if attribute := say.ATTRIBUTE.fullmatch(self.text):
            yield self._attribute(attribute["name"], attribute["rest"])
            return
        yield from self._take_swap()
        self.text = rewrite(PREDICATES, say.DATED_CHANGE.sub(r"\1", self.text))
        self.note(ended=self.claim.ended or self.text.startswith("no longer"))
        if self.text.startswith("am ") and self._is_name(self.text[3:]):
            self.text = f"am called {self.text[3:]}"
        if nth := say.NTH.match(self.text):
            self.text = f"have {say.ORDINALS[nth[1]]} {nth[2]}"
        if self.text == "died":
            yield Claim(value=_terms(self.claim.subject), negated=True, ended=True, implied=True)
        if not _is_home(self.text):
            self.text = re.sub(r"^(?:have )?(?:moved|transferred) to ", "use ", self.text)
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
            and (words[0] in say.TITLES or not any(map(lexicon().knows, _terms(text))))
            and not say.NATIONALITY.fullmatch(text)
        )

    def _take_order(self, start: int) -> None:
        self.note(stance="likes", firm=True)
        self.text = say.GIVE.sub(r"\1use", self.text[start:].removesuffix(" please").rstrip(","))

    def _attribute(self, name: str, rest: str) -> Claim:
        if denial := say.NOT.match(rest):
            self.note(negated=True)
            rest = rest[denial.end() :]
        values: Values = "alike"
        if say.FIXED_ATTRIBUTE.search(name) and "favo" not in name:
            values = "fixed"
        elif say.SINGLE_ATTRIBUTE.search(name):
            values = "one"
        name = re.sub(r"\b(?:phone|mobile|cell)$", "number", name) if rest[-1].isdigit() else name
        slot = frozenset({"birth year": "@birth year"}.get(term, term) for term in _terms(name))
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
        if (ending := say.QUIT.match(self.text)) and not _is_one_occasion(self.text):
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
            if match := frame.pattern.match(text):
                rest = text[match.end() :]
                if not _fills(frame.slot, rest):
                    continue
                if frame.slot == "@member" and self._is_employer(rest):
                    frame = frame._replace(slot="@employer", values="one")
                past = self.long_ago and frame.values != "fixed" and frame.slot != "@home"
                slot = frozenset([frame.slot]) if "@" in frame.slot else _terms(frame.slot)
                self.note(slot=slot, values=frame.values, stance="holds")
                self.note(past=past or frame.slot == "@visit")
                yield from self._posts(rest)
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
            # To have married, or gone vegan, is to be so.
            states = any(lex.kinds(term, "state") for term in _terms(text))
            states &= not text.startswith(("was ", "were "))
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

    def _is_employer(self, joined: str) -> bool:
        """Whether to have joined this is to work there. One also joins clubs and networks."""
        if "started at" in self.text:
            return not _terms(joined) & lexicon().lists["schools"]
        after_leaving = self.previous is not None and self.previous.ended
        return after_leaving or " as " in joined or lexicon().names_firm(_terms(joined))

    def _posts(self, text: str) -> Iterator[Claim]:
        """Yield the claim, as two where it names both a job and an employer."""
        other = {"job": r" (?:at|for|with) (?!night)", "@employer": " as "}
        slot = next(iter(self.claim.slot))
        parts = re.split(other[slot], text, maxsplit=1) if slot in other else [text]
        if len(parts) == 1 or parts[0].split()[-1:] != ["student"]:
            yield self._filled(re.sub(r"(?<=\d) years?(?: old| of age)?$| tall$", "", parts[0]))
        if len(parts) == 2:
            if "student" in parts[0]:
                self.note(slot=frozenset(["@school"]), values="cued")
            elif slot == "job":
                self.note(slot=frozenset(["@employer"]), values="one")
            else:
                self.note(slot=frozenset(["job"]), values="cued")
            yield self._filled(parts[1])

    def _action(self, text: str, order: tuple[str, ...]) -> str:
        if self.claim.slot or not order or (self.claim.stance == "likes" and text != self.text):
            return ""
        first = re.sub(r"^(?:am|do|can|go|have been) (?!an? |on |in |the )", "", text)
        leads = _terms(first.partition(" ")[0]) or _terms(" ".join(first.split()[:2])) - _terms(
            " ".join(first.split()[1:2])
        )
        plain = order[0] in lexicon().lists["engaging"] or is_figure(order[0])
        return order[0] if leads and not plain else ""

    def _filled(self, text: str) -> Claim:
        text = re.sub(r" for a living| by (?:trade|profession)| (?:called|named)(?= )", "", text)
        order = tuple(lexicon().concepts(text))
        value, lex = NO_TERMS, lexicon()
        for qualifier in [*say.QUALIFIER.finditer(text), None]:
            value = _terms(text[: qualifier.start() if qualifier else None]) & set(order)
            if value - lex.lists["engaging"] - lex.obvious(order):
                break
        return replace(
            self.claim,
            value=value,
            scope=frozenset(order) - value,
            order=order,
            action=self._action(text, order),
            described=bool(re.match(r" ?(?:an?|the|my|our) ", text)),
            listed=bool(re.search(r" (?:and|or) ", text)),
            members=frozenset(
                term
                for member in re.split(rf",| and | or |{say.QUALIFIER.pattern}", text)
                for term in tuple(lex.concepts(member))[-1:]
            ),
        )


def _fills(slot: str, value: str) -> bool:
    """Whether `value` is of the attribute's kind: one lives with asthma in another sense."""
    if slot == "@household":
        return "condition" not in lexicon().above(_terms(value))
    return slot != "@home" or _is_home(value)


def _is_home(value: str) -> bool:
    """Whether one can live in `value`: one moves to Berlin in another sense than to Linux."""
    lex, terms = lexicon(), _terms(value)
    things = any(lex.kinds(t, "usually_one", "several", "state") - {"dwelling"} for t in terms)
    return lex.names_place(terms) or not (things or terms & lex.lists["departments"])


def _is_one_occasion(predicate: str) -> bool:
    lex, terms = lexicon(), _terms(predicate)
    kinds = {"food", "beverage", "sport", "computer"} & (terms | lex.above(terms))
    return bool(say.ONE_OCCASION.match(predicate) and kinds) and "member" not in terms


def _alike(these: Terms, those: Terms) -> bool:
    return bool(lexicon().above(these) & lexicon().above(those))


def _terms(text: str) -> Terms:
    return frozenset(lexicon().concepts(text))


def _digits(match: re.Match[str]) -> str:
    tens, units = say.NUMBERS[match[1]], say.NUMBERS.get(match[2], 0)
    return f"{tens} {units}" if units and tens < 20 else str(tens + units)
