"""Reads "forget that…" in a user's turn, and says which statements it is about.

Forgetting cannot be undone, so a request that is vague, or that only sets something aside for one
answer, is about nothing. It is read in English.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from turnkeep_memory.extraction.authorship import forgetting_sentences
from turnkeep_memory.extraction.lexicon import AUXILIARY, COMMAND, spell_out
from turnkeep_memory.extraction.orders import FOR_NOW
from turnkeep_memory.recall.ledger import Wording
from turnkeep_memory.relations.propositions import Proposition
from turnkeep_memory.search.words import STOP_WORDS, keywords, terms

_LONGEST = 300
_MOST = 10
_ARTICLES = frozenset(terms("a an the"))
_FUNCTION_WORDS = STOP_WORDS.union(terms("called named since never without every daily twice last"))
_TOLD = "i (?:ever |just )?(?:said|told you|mentioned)"
_REQUEST = re.compile(
    r"(?:[\w' ]{1,30}: )?"
    r"(?:(?:please|pl[sz]|also|and|just|now|ok|okay|oh|hey|so|sorry|actually),? )*"
    r"(?:(?:can|could|would|will) you |you can |i(?: want| need| would like|['’]d like) you to )?"
    r"(?:please |also |just )*forget (?:"
    rf"(?:what|everything|all)(?: that)? (?:{_TOLD} |you know )?about (?P<topic>[^,]+)"
    r"|(?:where (?P<place>i (?:live|work|was born|come|grew up))(?: from)?|(?P<age>how old i am))"
    r"|(?P<job>what i do for (?:a living|work))|(?P<pay>how much i (?:earn|make))"
    r"|(?:who|(?:what|which) \w+) (?P<habit>i (?:drive|work for))"
    r"|(?:wh(?:at|o|en|ere)) (?P<asked>my [^,]+) (?:is|are)"
    rf"|(?:(?:the fact )?that |(?=i\b))(?:{_TOLD} (?:that )?)?"
    r"(?P<statement>(?!i (?:\w+ )?(?:asked|said|told|mentioned))(?:i|we|my|our)\b[^,]+"
    r"|(?<=that )[^,]+ (?:is|are) [^,]+)"
    r"|(?:about )?(?P<own>my [^,]+)"
    r")(?P<rest>,.*)?",
    re.IGNORECASE,
)
# Not the second verb of "I read and write French".
_NEXT_REQUEST = re.compile(
    rf"(?P<request>.*?\b(?:that|about|where) .*?\b(?<!\bi )(?<!\bwe )\w+),? and (?:then |just )?"
    rf"{COMMAND}.*",
    re.IGNORECASE,
)
_PREPOSITIONS = {"i was born": "in", "i grew up": "in", "i come": "from"}
_HOME = re.compile(r"my (?:home )?address|my location", re.IGNORECASE)
_AILS = re.compile(r"\bI(?: was|['’]ve been| have been| got)? (?:diagnosed with|suffer from) ")
_SUBJECT = re.compile(
    r"(?:(?i:(?:the )?user)|(?P<name>[A-ZÀ-Þ]\w+)(?: [A-ZÀ-Þ]\w+)?)(?:['’]s| (?P<verb>[a-z]+))"
)
_NO_SUBJECT = re.compile(rf"(?P<verb>[A-Z][a-z]*s)(?= (?!{AUXILIARY}))")
_FIRST_PERSON = {"is": "am", "was": "was", "has": "have", "does": "do", "doesn": "don"}


@dataclass(frozen=True, repr=False)
class ForgetRequest:
    kind: Literal["statement", "topic", "attribute", "everything"]
    """It repeats a statement, or names a topic, an attribute without its value, or the user."""
    wording: Wording

    def covers(self, said: Wording, names: Collection[str] | None = ()) -> bool:
        """Whether `said` is what the user asks to forget.

        `names` are the user's, in lower case. None says that whoever `said` names is the user.
        """
        if self.kind == "everything":
            return True
        forms = [said, *_in_first_person(said.text, names)]
        forms += [Wording.of(_AILS.sub("I have ", f.text)) for f in forms if _AILS.search(f.text)]
        return any(map(self._covers, forms))

    def _covers(self, said: Wording) -> bool:
        asked = self.wording
        if not (asked.keywords & said.keywords or set(asked.keys).intersection(said.keys)):
            return False
        stated = said.reading.stated
        if self.kind == "attribute":
            return any(_gives(said, each, part) for part in asked.reading.stated for each in stated)
        if self.kind == "topic":
            owned = re.fullmatch(r"my (.+)", asked.text, re.IGNORECASE)
            return asked.keywords <= said.keywords and (not owned or _is_own(said.text, owned[1]))
        return _has_words(said.text, asked.text) or self._fills_same_slots(stated)

    def _fills_same_slots(self, stated: list[Proposition]) -> bool:
        """Whether it gives attributes the same values: "I live in Leeds", "I moved to Leeds"."""
        asked = self.wording.reading.stated
        return bool(asked) and all(
            any(
                part.shares_subject(whole)
                and (part.stance, part.slot) == (whole.stance, whole.slot)
                and part.negated == whole.negated
                and part.terms <= whole.terms
                for whole in stated
                if whole.slot
            )
            for part in asked
        )


def _gives(said: Wording, stated: Proposition, asked: Proposition) -> bool:
    """Whether a clause gives an attribute, also in other words: "I earn 90k" gives a salary."""
    if not asked.slot or stated.subject != asked.subject:
        return False
    if stated.slot:
        return stated.slot == asked.slot
    # "I have a budget app" has the word itself, and gives no budget.
    is_named = said.keywords.issuperset(keywords(" ".join(asked.slot)))
    return stated.stance == "holds" and asked.slot <= stated.value and not is_named


def own_names(user_id: str, said: Iterable[Wording]) -> set[str]:
    """Return the names that a user goes by: their id if it could be one, and what they told."""
    stated = (each for wording in said for each in wording.reading.stated)
    told = {term for s in stated if s.slot == {"name"} and not s.subject for term in s.value}
    return told.union(terms(user_id) if user_id.isalpha() else ())


def _in_first_person(text: str, names: Collection[str] | None) -> Iterator[Wording]:
    """Read "The user has a dog", "Ann has a dog" or "Has a dog" as "I have a dog"."""
    for match in filter(None, (_SUBJECT.match(text), _NO_SUBJECT.match(text))):
        name, verb = match.groupdict().get("name"), (match["verb"] or "").lower()
        if not name or names is None or {name.lower(), *terms(name)} & {*names}:
            subject = f"I {_FIRST_PERSON.get(verb, verb.removesuffix('s'))}" if verb else "My"
            yield Wording.of(subject + text[match.end() :])


def _has_words(said: str, asked: str) -> bool:
    """Whether a phrase of `said` is `asked`, but for adjectives and whatever qualifies it after.

    "I have type 2 diabetes" has "I have diabetes". "I have a friend with diabetes" does not, and
    nor does "I have a diabetes app".
    """
    wanted = _terms(asked)
    for phrase in re.split(r"[,;:(]|\b(?:and|but) (?=I\b|my\b)", said):
        found = _terms(phrase)
        kept = [i for i, term in enumerate(found) if term in wanted or term in _FUNCTION_WORDS]
        if [found[i] for i in kept[: len(wanted)]] == wanted:
            following = found[kept[len(wanted) - 1] + 1 :][:1]
            if _FUNCTION_WORDS.issuperset(following):
                return True
    return False


def _terms(text: str) -> list[str]:
    return [t for t in terms(spell_out(text.lower().replace("’", "'"))) if t not in _ARTICLES]


def _is_own(said: str, thing: str) -> bool:
    """Whether `said` speaks of the user's own `thing`, and not of someone else's."""
    is_named = f" {' '.join(_terms(f'my {thing}'))} " in f" {' '.join(_terms(said))} "
    return is_named or _has_words(said, f"I have {thing}")


def forget_requests(text: str) -> list[ForgetRequest]:
    """Return the requests that the user typed in a turn. One in pasted text does not count."""
    requests = []
    for sentence in forgetting_sentences(text)[:_MOST]:
        words = re.sub(
            r"(?:,? (?:please|thanks|thank you))?[.!?]*$", "", " ".join(sentence[:_LONGEST].split())
        )
        if len(sentence) > _LONGEST or FOR_NOW.search(words):
            continue
        if first := _NEXT_REQUEST.fullmatch(words):
            words = first["request"]
        # "Forget my budget, what is best?" only sets it aside, unless it is asked with a please.
        if not (match := _REQUEST.fullmatch(words)) or (
            match["rest"] and "please" not in words[: match.start("rest")].lower()
        ):
            continue
        requests += [r for r in _read(match) if r.wording.keywords or r.kind == "everything"]
    return requests


def _read(match: re.Match[str]) -> Iterator[ForgetRequest]:
    def attribute(example: str) -> ForgetRequest:
        return ForgetRequest("attribute", Wording.of(example))

    if match["statement"]:
        yield ForgetRequest("statement", Wording.of(match["statement"]))
    elif match["habit"]:
        yield attribute(f"{match['habit']} a Tesla")
    elif place := (match["place"] or "").lower():
        yield attribute(f"{place} {_PREPOSITIONS.get(place, 'at')} Somewhere")
    elif match["age"]:
        yield attribute("I am 30")
    elif (match["topic"] or "").lower() in ("me", "myself"):
        yield ForgetRequest("everything", Wording.of(match["topic"]))
    else:
        topic = match["topic"] or match["own"] or match["asked"]
        topic = topic or ("my job" if match["job"] else "my salary")
        yield ForgetRequest("topic", Wording.of(topic))
        if _HOME.fullmatch(topic):
            yield attribute("I live at Somewhere")
        elif topic.lower().startswith("my "):
            yield attribute(f"{topic} is Something")
