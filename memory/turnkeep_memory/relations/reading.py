"""Reads a statement as propositions: who, which attribute, what value, and whether it is denied."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from turnkeep_memory.extraction.dates import NUMBERS, strip_dates
from turnkeep_memory.extraction.lexicon import PAST, is_english, spell_out
from turnkeep_memory.relations import phrasing as say
from turnkeep_memory.relations.lexicon import lexicon
from turnkeep_memory.relations.propositions import NO_TERMS, Arity, Cue, Proposition, Reading, Terms

_MAX_CHARACTERS = 600
"""A longer text is no single statement. It is only ever the duplicate of the same words."""
_NUMBER = re.compile(rf"\b(?:{'|'.join(NUMBERS)})\b")
_CAPITALISED = re.compile(r"\b[a-z]?[A-ZÀ-Þ][\w&]*")
_PAST = re.compile(rf"(?:have )?{PAST}")
_CLAUSES, _PREDICATES = (
    [(re.compile(pattern), replacement) for pattern, replacement in rules]
    for rules in (say.CLAUSES, say.PREDICATES)
)
_FRAMES = [(re.compile(pattern), slot, arity) for pattern, slot, arity in say.FRAMES]


def read(text: str) -> Reading:
    """Parse a statement. Its words keep their accents, and lose their case and stops."""
    undated = unicodedata.normalize("NFKC", strip_dates(text)).replace("’", "'")
    words = tuple(re.findall(r"\w+|[^\w\s.,!。]", undated.casefold()))
    dates = frozenset(re.findall(r"\(.*?\)", text)) if strip_dates(text) != text else NO_TERMS
    if len(undated) > _MAX_CHARACTERS or not is_english(undated):
        return Reading(words=words, dates=dates)
    # A capital A in mid-sentence is a grade or a blood group, not the article.
    plain = " ".join(re.sub(r"(?<=[a-z] )A\b", "A_", undated).lower().split())
    plain = re.sub(r"\b(dr|mr|mrs|ms|st)\.|(?<=\d),(?=\d{3})", r"\1", spell_out(plain))
    plain = _NUMBER.sub(lambda number: str(NUMBERS[number[0]]), plain)
    capitals = _CAPITALISED.findall(undated, 0 if re.match(r"\w+ (?:is|\w+s me)\b", undated) else 1)
    if undated[1:].islower():
        # Whoever types no capitals still gives a name at the end of "i moved to tartu".
        capitals += re.findall(
            r"\b(?:(?:moved|live) (?:to|in)|work at) (?!an? |the )(\w+(?: \w+)?)\W*$", plain
        )
    names = _terms(" , ".join(capitals).lower())
    propositions: list[Proposition] = []
    for clause in say.CLAUSE_BREAK.split(plain):
        propositions += _read_clause(
            clause, names, propositions[-1].subject if propositions else ""
        )
    cue = next((cue for cue, pattern in say.CUES.items() if pattern.search(plain)), Cue.NONE)
    return Reading(
        words=words,
        dates=dates,
        propositions=(
            *propositions,
            *(implied for proposition in propositions for implied in _implied(proposition)),
        ),
        names=names,
        cue=max(cue, Cue.NOW) if any(proposition.ended for proposition in propositions) else cue,
        added=bool(say.ADDED.search(plain)),
        temporary=bool(say.TEMPORARY.search(plain)),
    )


def _read_clause(clause: str, names: Terms, last_subject: str) -> Iterator[Proposition]:
    text = " ".join(say.ASIDES.sub("", clause).split()).strip(" ,").removesuffix(" please")
    if not text:
        return
    text = re.sub(r"^(?:oh|ok|well|so|yes|and|but|update|correction)\b\W*", "", text)
    proposition, text = _take_subject(_rewrite(_CLAUSES, text), names, last_subject)
    if attribute := say.ATTRIBUTE.fullmatch(text):
        name, text = attribute.groups()
        arity: Arity = "fixed" if say.FIXED_ATTRIBUTE.search(name) else "one"
        if denial := say.NOT.match(text):
            text = text[denial.end() :]
        proposition = replace(proposition, slot=_terms(name), arity=arity, negated=bool(denial))
        yield _with_value(proposition, text)
        return
    if proposition.subject and re.match(r"(?:has )?(?:died|passed away)\b", text):
        yield Proposition(value=_terms(proposition.subject), negated=True, ended=True, implied=True)
    if swap := next(filter(None, (pattern.fullmatch(text) for pattern in say.SWAPS)), None):
        yield replace(
            proposition, value=_terms(swap["old"]), negated=True, ended=True, implied=True
        )
        text = (swap["verb"] + swap["new"]).strip()
    text = _rewrite(_PREDICATES, text)
    if text.startswith("am ") and proposition.subject and _is_name(text[3:], names):
        text = f"am called {text[3:]}"
    if ending := say.QUIT.match(text):
        proposition, text = replace(proposition, negated=True, ended=True), text[ending.end() :]
    elif denial := say.NOT.match(text):
        ended = bool(say.NO_MORE.search(clause) or say.NO_MORE.match(text))
        proposition = replace(proposition, negated=True, ended=ended)
        text = f"{denial['verb'] or ''} {text[denial.end() :]}".lstrip()
    yield from _read_predicate(proposition, text)


def _take_subject(text: str, names: Terms, last_subject: str) -> tuple[Proposition, str]:
    """Return a proposition about the clause's subject, and the rest of the clause."""
    if someone := say.SOMEONE.fullmatch(text):
        proposition, rest = (
            Proposition(subject=" ".join(lexicon().concepts(someone["role"]))),
            someone["rest"],
        )
        first, _, after = rest.partition(" ")
        if someone["owns"]:
            return proposition, f"my {rest}"
        if after and _is_name(first, names):
            return replace(proposition, who=_terms(first)), after
        return proposition, rest
    order = say.ORDER.match(text)
    if order and (order[0] or say.IMPERATIVE.match(text)):
        return Proposition(stance="prefers"), text[order.end() :]
    first, _, rest = text.partition(" ")
    if first in ("i", "we"):
        return Proposition(), rest
    if first in ("he", "she", "it", "they"):
        return Proposition(subject=last_subject or "someone"), rest
    return Proposition(subject=first if _terms(first) & names else last_subject), text


def _read_predicate(proposition: Proposition, text: str) -> Iterator[Proposition]:
    for pattern, slot, arity in _FRAMES:
        if frame := pattern.match(text):
            # "A nurse at St Mary's" and "at Acme as an analyst" each fill two slots.
            yield from _fill(proposition, slot, arity, text[frame.end() :])
            return
    noun = list(lexicon().concepts(say.QUALIFIER.split(text)[0].partition(" of ")[0]))[-1:]
    if re.match(r"am (?:an?|the) ", text) and "job" in lexicon().above(noun):
        yield from _fill(proposition, "job", "usually one", text[3:])
        return
    if liking := say.LIKES.match(text):
        prefers = liking["prefers"] or liking["best"]
        proposition, text = (
            replace(proposition, stance="prefers" if prefers else "likes"),
            liking["rest"],
        )
    elif proposition.stance == "holds" and say.WISHES.match(text):
        proposition = replace(proposition, stance="wishes")
    elif proposition.stance == "holds" and _PAST.match(text) and not proposition.negated:
        proposition = replace(proposition, stance="did")
    yield _with_value(proposition, text)


def _fill(proposition: Proposition, slot: str, arity: Arity, text: str) -> Iterator[Proposition]:
    proposition = replace(
        proposition, stance="did" if slot == "@visit" and not proposition.negated else "holds"
    )
    if slot == "job" and len(parts := re.split(" (?:at|for) (?!night)", text, maxsplit=1)) > 1:
        text = parts[0]
        yield from _fill(proposition, "@employer", "one", parts[1])
    elif slot == "@employer" and len(parts := text.split(" as ", 1)) > 1:
        text = parts[0]
        yield from _fill(proposition, "job", "usually one", parts[1])
    proposition = replace(proposition, slot=frozenset([slot]), arity=arity)
    yield _with_value(proposition, re.sub(" years? old$", "", text))


def _with_value(proposition: Proposition, text: str) -> Proposition:
    """Part `text` into the value, up to the first qualifier that follows one, and its scope."""
    terms, lex = _terms(text), lexicon()
    spare = lex.lists["engaging"] | lex.obvious(terms)
    heads = (_terms(text[: qualifier.start()]) for qualifier in say.QUALIFIER.finditer(text))
    value = next((head & terms for head in heads if head - spare), terms)
    return replace(proposition, value=value, scope=terms - value)


def _implied(proposition: Proposition) -> Iterator[Proposition]:
    if proposition.subject:
        yield Proposition(value=_terms(proposition.subject.split()[-1]), implied=True)
    if proposition.stance == "holds" and not proposition.negated and len(proposition.gist) == 1:
        for thing in lexicon().rules_out.get(min(proposition.gist), ()):
            eaten = frozenset(["eat", thing])
            yield Proposition(subject=proposition.subject, value=eaten, negated=True, implied=True)


def _is_name(text: str, names: Terms) -> bool:
    terms = _terms(text)
    described = re.match("an? |in |from |at ", text) or say.NATIONALITY.fullmatch(text)
    return bool(terms) and terms <= names and not described


def _rewrite(rules: list[tuple[re.Pattern[str], str]], text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _terms(text: str) -> Terms:
    return frozenset(lexicon().concepts(text))
