"""Cuts a sentence where a new clause begins, so that a fact is parted from a question."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from turnkeep_memory.extraction import lexicon as w
from turnkeep_memory.extraction.lexicon import any_of

_SUBJECT = r"(?:(?:now|then|also|\w+ly) )?(?:i|im|ive|we|my|our)\b"
_ASKING = (
    rf"(?:{w.AUXILIARY}(?:n['’]?t)? (?:i|you|u|we|there)\b|please \w"
    rf"|(?:what|which|where|why|how)(?:['’]?s\b| (?:\w+ )?{w.AUXILIARY})"
    r"|(?:tell|show|give|find|help|remind) me\b|any (?:\w+ )?(?:ideas|tips|\w+ions|advice)\b)"
)
_ORDERING = (
    rf"(?:{w.COMMAND} (?:me|us|my|an?|the|some|it|this|that|\d+)\b|(?:always|never|don['’]?t) \w"
    rf"|(?:what|how|why|any|suggest|recommend|keep)\b|(?:who|when|where) {w.AUXILIARY} (?:i|the)\b"
    rf"|(?:is|are|does|will|would|can|should) (?:it|this|that|the|my|\w+ \w+[^,.]{{0,80}}\?))"
)
# A second predicate of the same "I", of the kinds that change independently of the first.
_PREDICATE = r"(?:work (?:at|as|for|in|from)|live (?:in|with)|have (?:an?|two|three|\d)|am|speak)\b"
_CAUSE = r"(?:because|since|given(?: that)?|considering(?: that)?|seeing as|now that)"
_BOUNDARY = re.compile(
    rf"(?P<cause>,? {_CAUSE} (?={_SUBJECT}(?! was\b))|, as (?={_SUBJECT}))"
    rf"|(?P<effect>,? so,? (?={_SUBJECT}|{_ASKING}|{_ORDERING}|{w.COMMAND}))"
    rf"|(?:[,;:]| [-–—]{{1,2}}|,? (?:and|but)) (?:(?:and|but) )?(?!i (?:are|were|both)\b)"
    rf"(?={_SUBJECT}|{_ASKING})"
    r"|[,;] (?:and |but )?(?=(?:please )?(?:note|remember|(?:keep|bear) in mind) that )"
    rf"|(?P<order>(?:[,;]| [-–—]{{1,2}}) (?:(?:and|but) )?(?={_ORDERING}))"
    rf"|(?P<predicate>(?:,? and|,) (?={_PREDICATE}))"
    rf"|[—(](?={_SUBJECT}|{_ASKING})|(?P<run_on> (?={_ASKING}))",
    re.IGNORECASE,
)
_OPENERS = any_of("""
    hi hello hey ok okay oh well so and but also yeah yep yes sure thanks thank_you wow haha lol um
    btw by_the_way fyi for_context for_the_record just_so_you_know anyway good_(?:morning|evening)
    sorry p\\.?s plus there unfortunately honestly to_be_honest as_you_know about_me heads_up
""")
_LEAD = re.compile(
    rf"(?:[-*•\s]|\d\d?[.)] |(?!there \w+ )(?!so far){_OPENERS}[\s,.!:-]*"
    rf"|(?:because|since|given|considering)(?: that)? (?={_SUBJECT}(?! was\b)))*+"
    r"(?:(?:(?:can|could) you |please )*"
    r"(?:(?P<told>remember|(?:keep|bear) in mind|don['’]?t forget)"
    r"|note|you (?:should )?know|did i (?:mention|tell you)|i (?:already )?told you)"
    rf"(?P<that> that\b[ :]*|(?: this)?[:,] | (?={_SUBJECT})))?",
    re.IGNORECASE,
)
# A clause cannot end in these: it is a phrase that leads up to the next one, or half a subject.
_UNFINISHED = re.compile(
    r"(?:my|our|me and my)(?: [\w'’-]+){1,2}$|(?:if|unless|when|whenever|every time|each time)\b"
    r"|(?!.*\b(?:i|im|we|my \w+ is)\b)(?:in|on|at|for|after|before|during|every|last|next|this"
    r"|until|while|just|only|from|starting|going|as of"
    r"|yesterday|today|tomorrow|these|growing|\w+ly$|now$|no$)",
    re.IGNORECASE,
)
_HALF_A_SUBJECT = re.compile(r"(?!(?:i|we|it)\b)(?:(?:the|my|our) \S+ |\S+ )?\S+$", re.IGNORECASE)
_VERB_LIST = re.compile(r"\b(?:(?:like|love|want|used|how|able) to|i can) \w+", re.IGNORECASE)
_I = re.compile(r"(?:i|we)\b", re.IGNORECASE)
_LONGEST = 600


@dataclass(frozen=True, slots=True)
class Passage:
    """A stretch of a message."""

    text: str
    masked: str
    """The same with its quotations masked, so that no rule takes them for the user's words."""

    def __getitem__(self, span: slice) -> "Passage":
        return Passage(self.text[span], self.masked[span])


@dataclass(frozen=True, slots=True)
class Clause:
    """A clause, without the greeting or conjunction before it."""

    words: Passage
    span: slice
    """Where it is in its sentence."""
    dependent: bool
    """Whether it gives the cause or the effect of the clause before."""
    told: bool
    """Whether the user asked for it to be remembered."""


def clauses(sentence: Passage) -> Iterator[Clause]:
    """Yield the clauses of a sentence, leaving out any too long to be one fact."""
    text, start, opened_by, subject = sentence.masked, 0, "", ""
    for boundary in (*_BOUNDARY.finditer(text), None):
        end = boundary.start() if boundary else len(text)
        kind = (boundary and boundary.lastgroup) or ""
        if end - start <= _LONGEST:
            lead = _LEAD.match(text, start, end)
            assert lead is not None
            left = text[lead.end() : end]
            if boundary and _runs_on(left, boundary[0], kind):
                continue
            words = sentence[lead.end() : end]
            if opened_by == "predicate":
                words = Passage(f"{subject} {words.text}", f"{subject} {words.masked}")
            if first := _I.match(words.masked):
                subject = first[0]
            if text.endswith("?", 0, end) and (lead["that"] or opened_by == "cause"):
                # "…, given that I'm vegan?" takes its fact for granted.
                words = words[:-1]
            if words.text:
                dependent = opened_by in ("cause", "effect")
                yield Clause(words, slice(lead.end(), end), dependent, bool(lead["told"]))
        elif kind == "predicate":
            kind = ""
        start, opened_by = boundary.end() if boundary else end, kind


def _runs_on(left: str, joint: str, kind: str) -> bool:
    """Whether what looked like a boundary after `left` is inside a clause."""
    if not left or (joint == " and " and _HALF_A_SUBJECT.match(left)):
        return True
    if kind == "predicate":
        return not _I.match(left) or _VERB_LIST.search(left) is not None
    if kind == "order" and _VERB_LIST.search(left):
        return True
    if kind == "run_on":
        return not re.match(_SUBJECT, left, re.IGNORECASE) or len(left.split()) < 2
    return _UNFINISHED.match(left) is not None
