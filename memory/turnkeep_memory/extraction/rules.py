"""Judges one clause by its grammar: is it a request, small talk, or something that lasts?

English marks most of the difference. "I keep bees" is a habit by its tense alone, while "I made a
transfer" and "my card is blocked" tell of a moment. So verbs and nouns are open classes here, and
the word lists name only what the grammar cannot tell apart.
"""

import re
from enum import IntEnum

from turnkeep._types import Category
from turnkeep_memory.extraction import lexicon as w
from turnkeep_memory.extraction.dates import mentions_date
from turnkeep_memory.extraction.lexicon import any_of
from turnkeep_memory.extraction.orders import POLITE, is_standing_order


class Strength(IntEnum):
    """How strongly a clause's form says that it is worth keeping."""

    REQUEST = 0
    NOTHING = 1
    DOUBTFUL = 2
    """Kept only if a model finds that it means something lasting."""
    PLAUSIBLE = 3
    """Kept, unless it is the background to a request."""
    LIKELY = 4
    SURE = 5


_ADVERBS = re.compile(
    any_of("""
    also just really actually currently still now already only very so quite pretty absolutely
    definitely totally honestly recently finally both all much a_bit a_little strongly super
    """)
    + " (?!on\\b)"
)
_WH = any_of("what which who where when why how")
_REQUEST = re.compile(
    rf"^{POLITE}(?:(?:(?:in|at|on|to|for|by|from) )?(?!when (?:i|we|my) |what i ){_WH}"
    rf"|(?!am an? |have (?:an?|two|three) ){w.AUXILIARY} |any\b|let's"
    rf"|{w.COMMAND}(?! (?:is|are|was|makes|works)\b))"
    rf"|\?$|\bplease\b|\b(?:can|could|should|do|will|would) (?:i|you)\b(?! not)"
    rf"|(?<!know ){_WH} (?:to|do|can|will)\b|\b(?:tell|show|give|help|let|remind|find) me\b"
)
_IMAGINED = re.compile(r"\b(?:if|unless|whether|maybe|perhaps|kidding)\b")
_SUBJECT = re.compile(
    r"(?:(?:in|on|at|for|since|after|before|during|every|last|next|this|when|as|most|these|yesterday"
    r"|today|tomorrow|one|a|\d+|\w+ly|sometimes|from|however|no|yes|correction|update)\b.*?)?"
    r"\b(?:(?:(?:[\w-]+ ){1,3}and )?i|we|me and my \w+|(?:my|our) (?P<thing>[^,]+?)"
    rf"(?= (?:{w.AUXILIARY}|{w.PAST}|\w+[^s\W]s\b(?! {w.AUXILIARY})|live|work|love|like|use)))"
    r" (?P<rest>.+)"
)
_PERSONAL = re.compile(r"\b(?:i|my|me|mine|we|our)\b")
_OF_THE_USER = re.compile(r"\b(?:my|me|our)\b|\b(?:is|are|when|but) .*\bi\b")
# What these point at is not in the clause, so the clause cannot stand alone.
_POINTING = re.compile(
    r"\b(?:this|these|those)\b(?! (?:days|year|month|week|summer|winter|city|town|morning|\w+day))"
    r"|^(?:\S+ ){1,5}(?:it|that|them|one)$|^(?:that|it|they|here) "
    r"|^(?:\S+ ){1,3}(?:like|love|hate|prefer) (?:your?|that|it(?! when)|how|the (?:\S+ )?"
    r"(?:idea|sound|way|suggestion|option|one))\b"
)
_TASTE = re.compile(
    rf"\b(?:i|we) (?:(?:do|not|always|never|\w+ly|no longer) )*{w.LIKING} \S"
    r"|\bmy (?:\w+ )?(?:favou?rites?|preferred)\b|\b(?:is|are|works?) best\b|\bway to reach me\b"
    r"|\bi would (?:rather|prefer) (?!an? |the |some|one |it |to )"
    rf"|\bi am (?:not )?an? (?:\w+ )?fan\b|^(?=.*{w.STANDING}).*\bi (?:want|would like) (?!to )"
    r"|\bi (?:want|would like) (?:(?!the |to |some )\w+,? ){1,3}(?:answers|replies)"
)
_YOU = re.compile(r"\b(?:you|your|u)\b")
_TASK = re.compile(f"{w.TROUBLE}|{w.TASK_OBJECT}")
_KIN, _HABIT, _LIFE_EVENT = map(re.compile, (w.KIN, w.HABIT, w.LIFE_EVENT))
_ATTRIBUTE = re.compile(rf"{w.ATTRIBUTE} (?:is|are|(?:has )?changed) ")
_HELPERS = r"(?:(?:am|are|was|were|have|had|has|been|do|did|not|got|never|always|no longer) )*"
_WANTS = re.compile(rf"(?:will |be )*{_HELPERS}{w.WANTING}")
_MUSES = re.compile(
    rf"(?:can |will )?{_HELPERS}{w.MUSING}|(?:am|are|was|feel) (?:not )?{w.MOOD}|can not\b"
    rf"|(?:{w.AUXILIARY}|not| |too)+$|(?:did|have) not\b|{_HELPERS}{w.TASK_STEP}"
)
_LASTS = re.compile(
    rf"{_HELPERS}(?:{w.LIVING} \S|{w.LIFE_EVENT})|can not (?:eat|drink|swim|drive)\b"
    rf"|(?:am|are) (?:not |no longer |\w+ )?(?:{w.TRAIT}|\d+$)"
    rf"|(?:do not )?have (?:\S+ ){{0,3}}(?:{w.KIN}|{w.TRAIT})(?!')"
    rf"|(?:am|are) (?!{w.MOOD})(?:from|an? (?!little|bit|few)\w+|on the \w+ (?:plan|team))\b"
)
_UNDERTAKES = re.compile(rf"(?:am|are|have been) (?:not |no longer )?(?:{w.UNDERTAKING}|.+ again$)")
_UNDER_WAY = re.compile(r"(?:am|are|was|were|have been) (?:not )?\w+ing\b|will\b|plan\b")
_HAPPENED = re.compile(rf"(?:have )?(?:not |never )?{w.PAST}")
_DESCRIBES = re.compile(
    r"(?:is|are) (?!not|too|\w+ing\b|\w\w+ed$)|(?!was|does|is|needs|says)\w+s\b(?! not| been)"
    r"|(?:\w+ )?(?:went (?:up|down)|moved|changed) to "
)
# Chat drops the "I" before news about oneself: "Just moved to Leeds!"
_NO_SUBJECT = re.compile(r"(?:just |recently |finally )?moved to (?!the )[^,]*$")


def plain(clause: str) -> str:
    """Return a clause as the rules read it: in lower case, with contractions spelt out."""
    return w.spell_out(" ".join(clause.lower().replace("’", "'").split()).rstrip(".!…,;:) "))


def judge(text: str) -> tuple[Strength, Category]:
    """Weigh a `plain` clause, and say what kind of memory it would be."""
    if is_standing_order(text.rstrip("?")):
        return Strength.SURE, "instruction"
    if _NO_SUBJECT.match(text):
        text = f"i {text}"
    text = _ADVERBS.sub("", text)
    if _REQUEST.search(text):
        return Strength.REQUEST, "fact"
    if _TASTE.search(text):
        unclear = _POINTING.search(text) or text.startswith("if ")
        return Strength.NOTHING if unclear else Strength.SURE, "preference"
    if not _PERSONAL.search(text) or _IMAGINED.search(text):
        return Strength.NOTHING, "fact"
    dated = mentions_date(text)
    strength = _weigh(text, dated=dated)
    if _YOU.search(text) or _POINTING.search(text):
        strength = Strength.DOUBTFUL if strength >= Strength.LIKELY else Strength.NOTHING
    elif _TASK.search(text.removeprefix("our ")) and strength < Strength.SURE:
        # A team's "our tests" are its practice, where "my test" is the one that fails.
        strength = min(strength, Strength.DOUBTFUL)
    passing = dated and not _LIFE_EVENT.search(text) and not _HABIT.search(text)
    return strength, "event" if passing else "fact"


def is_transient(text: str) -> bool:
    """Whether a `plain` clause is about a fault, the task in hand or the assistant."""
    return bool(_TASK.search(text) or _YOU.search(text))


def _weigh(text: str, *, dated: bool) -> Strength:
    subject = _SUBJECT.match(text)
    if subject is None:
        if " is my " in text:
            return Strength.PLAUSIBLE
        return Strength.DOUBTFUL if _OF_THE_USER.search(text) else Strength.NOTHING
    rest, habitual = subject["rest"], _HABIT.search(text)
    if subject["thing"]:
        if _ATTRIBUTE.search(text) and not _TASK.search(text):
            return Strength.SURE
        if _KIN.search(subject["thing"]) and not _WANTS.match(rest):
            return Strength.LIKELY
        return Strength.PLAUSIBLE if _DESCRIBES.match(rest) else Strength.DOUBTFUL
    if _WANTS.match(rest):
        return Strength.PLAUSIBLE if habitual else Strength.DOUBTFUL
    if _LASTS.match(rest):
        return Strength.LIKELY if _TASK.search(text) else Strength.SURE
    if _UNDERTAKES.match(rest):
        return Strength.LIKELY
    if _MUSES.match(rest) and not habitual:
        return Strength.DOUBTFUL if len(rest.split()) > 3 else Strength.NOTHING
    if _UNDER_WAY.match(rest):
        return Strength.PLAUSIBLE if dated or habitual else Strength.DOUBTFUL
    if _HAPPENED.match(rest) or re.match(r"(?:do not )?(?:am|are|have|can|get|feel)\b", rest):
        return Strength.LIKELY if habitual else Strength.PLAUSIBLE
    return Strength.LIKELY
