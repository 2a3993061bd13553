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


_ADVERB = any_of("""
    also just really actually currently still now already even only very so quite pretty kind_of
    absolutely definitely totally honestly truly recently finally simply both all much a_bit rather
    a_little generally strongly personally basically completely extremely super
""")
_ADVERBS = re.compile(rf"(?<!would )(?<!from ){_ADVERB} ")
_WH = any_of("what which who whom whose where when why how")

_QUESTION = re.compile(
    rf"{POLITE}(?:(?:in|at|on|to|for|by|from) )?(?:(?!when (?:i|we|my) |what i ){_WH}"
    rf"|(?!am an? |have (?:an?|two|three) ){w.AUXILIARY} |any\b|let's|help\b)"
)
_COMMAND = re.compile(rf"{POLITE}(?:do not )?{w.COMMAND}(?! (?:is|are|was|makes)\b)|please\b")
_ASKS = re.compile(
    rf"\bplease\b|\b(?:can|could|should|do|will|would) (?:i|you)\b(?! not)"
    rf"|(?<!know ){_WH} (?:to|do|can|will)\b"
    r"|(?<!people )\b(?:tell|show|give|help|let|remind|find) me\b(?! (?:that )?i )"
)
_IMAGINED = re.compile(r"\b(?:if|unless|whether|in case|as though|maybe|perhaps|kidding)\b")
_SUBJECT = re.compile(
    r"\b(?:(?:(?:my [\w-]+(?: \w+)?|^\w+) and )?i|we|me and my \w+"
    r"|(?:my|our) (?P<thing>[^,]+?)"
    rf"(?= (?:{w.AUXILIARY}|{w.PAST}|\w+[^s\W]s\b(?! {w.AUXILIARY})"
    r"|live|work|love|like|use|want|need)))"
    r" (?P<rest>.+)"
)
_FRONTED = re.compile(
    r"(?:(?:in|on|at|for|since|after|before|during|every|each|last|next|this|when|as|most|these"
    r"|yesterday|today|tomorrow|tonight|growing|one|two|three|a|\d+|\w+ly|sometimes|nowadays"
    r"|someday|from|back|both of|one of|all"
    r"|though|although|however|no|yes|instead|anyway|correction|update)\b.*)?"
)
_PERSONAL = re.compile(r"\b(?:i|my|me|mine|we|our)\b")
_YOU = re.compile(r"\b(?:you|your|u)\b")
# What these point at is not in the clause, so the clause cannot stand alone.
_POINTING = re.compile(
    r"\b(?:this|these|those)\b(?! (?:days|year|month|week|summer|winter|spring|fall|autumn|country"
    r"|city|town|morning|evening|\w+day|past|coming))|\bthe \w+ (?:i was|you)\b"
    r"|^(?:\S+ ){1,5}(?:it|that|them|one)$|^(?:that|it|the \w+ one) "
    r"|^(?:\S+ ){1,3}(?:like|love|hate|prefer) (?:that|it(?! when)|how|the (?:idea|sound|way|"
    r"first|second|last|other))\b"
)
_LEANING = re.compile(r"(?:it (?!takes)|(?:that|this|those|these|they|their|here|by|a lot)\b)")
_CHATTER = re.compile(
    rf"(?:i|we) (?:am|are|was|were|feel|felt) {w.PASSING_FEELING}|we (?:can|need to|should|last)\b"
    r"|(?:me|mine|us) (?:too|neither|as well)$"
    r"|i (?:had|have had|am having) an? (?:\w+ )?(?:day|night|week|time)\b"
)
_TASTE = re.compile(
    r"\bmy (?:\w+ )?(?:favou?rites?|fave?|passion|preferred|preference|go-to)\b"
    rf"|\bi (?:do not )?(?:want|would like|need) (?:to be (?:contacted|called|addressed|notified)"
    r"|(?:\w+ )?(?:answers|replies|responses) \w"
    r"|(?:(?!the |to |some )\w+,? ){1,3}(?:answers|replies|responses)"
    rf"|.*{w.STANDING})"
    r"|\bway to get (?:hold of )?me(?: is |$)"
    rf"|^{w.CHANNEL} (?:is|are|works?) (?:better|easier|easiest)\b|^(?:\w+ ){{1,2}}is not for me$"
    r"|\bnot my (?:thing|cup of tea)|^(?:[\w-]+ ){1,2}(?:is|are|works?) (?:best|preferred)\b"
    r"|\b(?:best|better|easiest|easier|ideal)(?: than \w+)? for (?:me|us)\b"
    r"|\b(?:suits?|works? for) me best"
    r"|\bway to (?:reach|contact) (?:me|us)\b|\b(?:i|we) would (?:rather|prefer)\b"
    r"|\bi am (?:not )?(?:an? (?:\w+ )?(?:fan|lover)|into|fond of|obsessed|passionate|keen on)\b"
)
_LIKES = re.compile(rf"\b(?:i|we) (?:(?:do|not|always|never|\w+ly|no longer) )*{w.LIKING} \S")
(_KIN, _TROUBLE, _TASK_OBJECT, _HABIT, _LONG_AGO, _ASPIRATION, _LIFE_EVENT) = map(
    re.compile, (w.KIN, w.TROUBLE, w.TASK_OBJECT, w.HABIT, w.LONG_AGO, w.ASPIRATION, w.LIFE_EVENT)
)
_HELPERS = r"(?:(?:am|are|was|were|have|had|has|been|do|did|not|got|never|always|no longer) )*"
_WANTS = re.compile(rf"(?:will |be )*{_HELPERS}{w.WANTING}|will (?:take|have|go with|try)\b")
_NEEDS = re.compile(r"(?:i|we) (?:need|want|would like|am looking for|am trying to)\b")
_MUSES = re.compile(rf"(?:can |will )?{_HELPERS}{w.MUSING}|(?:am|are|was|feel) (?:not )?{w.MOOD}")
_LIVES = re.compile(
    rf"{_HELPERS}{w.LIVING} \S|(?:am|are) (?:not |no longer |an? |\w+ )?(?:{w.TRAIT}|\d+$)"
    rf"|(?:do not )?have (?:\S+ ){{0,3}}(?:{w.KIN}|{w.CONDITION})(?!')"
    rf"|(?:am|are) (?!{w.MOOD})(?:from|an? (?!little|bit|few)\w+|on the \w+ (?:plan|team|tier))\b"
    r"|have an? new (?:\w+ )?(?:number|address|e-?mail)\b"
    r"|(?:do not )?know how to|have an? (?:\w+ )?account (?:at|with) \w+$"
)
_CHANGED = re.compile(_HELPERS + w.LIFE_EVENT)
_RESTATED = re.compile(
    rf"(?:have )?(?:(?:changed|updated|switched) (?:my|our) .*{w.ATTRIBUTE} to "
    r"|cancell?ed (?:my|our) (?:\w+ ){1,2}(?:subscription|membership)$)"
)
# Chat drops the "I" before news about oneself: "Just moved to Leeds!"
_NO_SUBJECT = re.compile(
    r"(?:(?:just|recently|finally) )?(?:(?:moved|relocated) to (?!the )|allergic to |been (?=\w)"
    rf"{w.TRAIT}|(?:got|started) a new job\b|got (?:married|engaged|divorced|promoted)\b)[^,]*$"
)
_RESUMED = re.compile(r"(?:am|are) \w+ing (?:\w+ ){0,2}again$")
_SHIFTED = re.compile(
    r"(?:has |have |was |been |got )*"
    r"(?:(?:went|gone) (?:up|down)|moved|changed|increased|dropped|rose|risen|grew|grown) to "
)
_FIXTURE = re.compile(rf"(?:the )?(?:\w+ )?{w.FIXTURE} (?:is|was|has|moved) .*(?:\d|day\b)")
_EXPERIENCED = re.compile(_HELPERS + w.EXPERIENCE)
_RECOUNTS = re.compile(
    rf"{_HELPERS}(?:{w.TASK_STEP}|{w.PAST} (?:the \w+(?:$| and| but)|it\b|that\b))"
)
# "Spiders terrify me": a subject that needs no context, said of the user.
_GENERAL = re.compile(
    r"(?!(?:it|that|this|the|there|here|any|some\w*|no\w*|yes|ok\w*|oh|all|thanks?|they)\b)[\w.-]+"
    r"(?: [\w-]+){0,3} (?:(?:is|are) (?:my|how i|what|where i|the .+ i)\b"
    r"|(?:makes?|helps?|keeps?|calls?|gives?|scares?|terrif\w+|upsets?) (?:me|my)\b)"
    r"|(?:one|both|all|most|none) of my "
)
_UNDERTAKES = re.compile(rf"(?:am|are|have been) (?:not |no longer )?{w.UNDERTAKING}")
_UNDER_WAY = re.compile(r"(?:am|are|was|were|have been) (?:not )?\w+ing\b|will\b|plan\b")
_HAPPENED = re.compile(rf"(?:have )?(?:not |never )?(?:{w.PAST}|{w.IRREGULAR_PARTICIPLE})")
_DESCRIBES = re.compile(
    r"(?:is|are) (?!not|too|\w+ing\b|\w\w+ed$)|(?!was|does|is)\w+s\b(?! not| been)|run|use"
)
_OWN_ATTRIBUTE = re.compile(rf"{w.ATTRIBUTE}$")
_CUE_OF_CHANGE = re.compile(r"(?<!right )\bnow\b|\b(?:no longer|anymore|instead|my new|our new)\b")
_TODAY = re.compile(r"\b(?:today|earlier|this morning|(?:hours?|minutes?) ago)\b")
_ANNOUNCED = re.compile(r"\bon (?:the \d|\w+day\b|\w+ \d)|\bin (?:19|20)\d\d\b|\bthis summer")


def plain(clause: str) -> str:
    """Return a clause as the rules read it: in lower case, with contractions spelt out."""
    return w.spell_out(" ".join(clause.lower().replace("’", "'").split()).rstrip(".!…,;:) "))


def judge(text: str) -> tuple[Strength, Category]:
    """Weigh a `plain` clause, and say what kind of memory it would be."""
    if is_standing_order(text.rstrip("?")):
        return Strength.SURE, "instruction"
    if text.endswith("?") or _QUESTION.match(text) or _COMMAND.match(text):
        return Strength.REQUEST, "fact"
    if _FIXTURE.match(text) and not is_transient(text) and not _ASKS.search(text):
        return Strength.LIKELY, "fact"
    if _NO_SUBJECT.match(text) and not is_transient(text):
        return Strength.LIKELY, "fact"
    if not _PERSONAL.search(text) and not _TASTE.search(text):
        return Strength.NOTHING, "fact"
    changed = _CUE_OF_CHANGE.search(text)
    text = _ADVERBS.sub("", text)
    if _ASKS.search(text):
        return Strength.REQUEST, "fact"
    if _TASTE.search(text) or _LIKES.search(text):
        return _weigh_taste(text), "preference"
    dated = mentions_date(text) or _ANNOUNCED.search(text)
    passing = dated and not _LIFE_EVENT.search(text) and not _HABIT.search(text)
    strength = _weigh(text, dated=bool(dated))
    if changed and strength is Strength.PLAUSIBLE:
        # To miss a change is to go on believing what it replaced.
        strength = Strength.LIKELY
    return strength, "event" if passing else "fact"


def is_transient(text: str) -> bool:
    """Whether a `plain` clause is about a fault, the task in hand or the assistant."""
    return any(pattern.search(text) for pattern in (_TROUBLE, _TASK_OBJECT, _YOU))


def seeks_help(text: str) -> bool:
    """Whether a `plain` clause asks without asking, by naming a need or a fault."""
    return bool(_NEEDS.match(text) or (_TROUBLE.search(text) and _TASK_OBJECT.search(text)))


def _weigh_taste(text: str) -> Strength:
    if _POINTING.search(text) or re.search(
        r"^if |(?:love|like|hate) (?:your?|talking (?:to|with) you)\b", text
    ):
        return Strength.NOTHING
    if re.search(r"\bi like to (?:know|book|order|check|cancel|change)\b", text):
        return Strength.REQUEST
    if re.search(r"\b(?:need|want|like) to (?:hear|listen|play|see|add|find)\b.* my fav", text):
        return Strength.REQUEST
    if re.search(
        r"\bwould (?:rather|prefer) (?:an?|the|some\w*|one|it|leave|go|to(?! hear| be| receive))\b",
        text,
    ):
        # The choice of a moment, as in a booking.
        return Strength.DOUBTFUL
    return Strength.SURE


def _weigh(text: str, *, dated: bool) -> Strength:
    if _IMAGINED.search(text):
        # "I get a rash if I eat nuts" is a rule of life; "I would…" and "If I…" are not.
        habitual = re.match(r"i (?!would|will|could|might|am|was|need|want)\w+ .+ if i ", text)
        return Strength.DOUBTFUL if habitual else Strength.NOTHING
    if _CHATTER.match(text):
        return Strength.NOTHING
    subject = _SUBJECT.search(text)
    if subject is None or not _FRONTED.fullmatch(text[: subject.start()]):
        if re.search(r"\bis my (?:\w+ )?(?:name|job|hobby|home|birthday)$", text):
            return Strength.SURE
        if is_transient(text) or _LEANING.match(text):
            return Strength.NOTHING
        return Strength.PLAUSIBLE if _GENERAL.match(text) else Strength.DOUBTFUL
    if subject["thing"]:
        strength = _weigh_possession(subject["thing"], subject["rest"])
    else:
        strength = _weigh_predicate(subject["rest"], text, dated=dated)
    if _YOU.search(text) or _POINTING.search(text):
        return Strength.DOUBTFUL if strength >= Strength.LIKELY else Strength.NOTHING
    troubled = _TROUBLE.search(text)
    # A team's "our tests" are its practice, where "my test" is the one that fails.
    task = _TASK_OBJECT.search(text.removeprefix("our "))
    if strength is Strength.SURE:
        return Strength.DOUBTFUL if troubled and task else strength
    if troubled or (task and not _HABIT.search(text)):
        return min(strength, Strength.DOUBTFUL)
    return strength


def _weigh_possession(thing: str, rest: str) -> Strength:
    """Weigh "my <thing> <rest>"."""
    shifted = _SHIFTED.match(rest)
    if re.match(r"(?:needs?|wants?|would|should|must|said|says|told|asked)\b", rest):
        return Strength.DOUBTFUL
    if _TROUBLE.search(rest):
        return Strength.DOUBTFUL
    if _OWN_ATTRIBUTE.search(thing) and (re.match(r"(?:is|are|was)\b", rest) or shifted):
        return Strength.SURE
    if _KIN.search(thing):
        if _RECOUNTS.match(rest):
            return Strength.DOUBTFUL
        return Strength.LIKELY if _HAPPENED.match(rest) else Strength.SURE
    if shifted:
        return Strength.LIKELY
    if _LONG_AGO.search(rest):
        return Strength.PLAUSIBLE
    return Strength.PLAUSIBLE if _DESCRIBES.match(rest) else Strength.DOUBTFUL


def _weigh_predicate(rest: str, text: str, *, dated: bool) -> Strength:
    """Weigh "I <rest>" or "we <rest>"."""
    if _WANTS.match(rest) or rest.startswith("hope to"):
        return Strength.PLAUSIBLE if _ASPIRATION.search(text) else Strength.DOUBTFUL
    changed = _CHANGED.match(rest) and not _TASK_OBJECT.search(rest)
    if changed or _LIVES.match(rest) or _RESTATED.match(rest):
        return Strength.SURE
    if re.match(r"have (?:never )?been to \w", rest):
        return Strength.LIKELY
    if _UNDERTAKES.match(rest) or (dated and _EXPERIENCED.match(rest)):
        return Strength.LIKELY
    if _HABIT.search(text) and not _UNDER_WAY.match(rest):
        return Strength.LIKELY
    if _MUSES.match(rest) or re.fullmatch(rf"(?:{w.AUXILIARY}|not| |too)+", rest):
        return Strength.DOUBTFUL if len(rest.split()) > 3 else Strength.NOTHING
    if _RECOUNTS.match(rest) and not _LONG_AGO.search(text):
        return Strength.DOUBTFUL
    if _RESUMED.match(rest):
        return Strength.LIKELY
    if _UNDER_WAY.match(rest):
        ahead = mentions_date(text) or _ASPIRATION.search(text) or _HABIT.search(text)
        return Strength.PLAUSIBLE if ahead else Strength.DOUBTFUL
    if _HAPPENED.match(rest):
        if re.match(r"(?:did|have) not\b", rest) or _TODAY.search(text):
            return Strength.DOUBTFUL
        return (
            Strength.LIKELY if _LONG_AGO.search(text) or _KIN.search(text) else Strength.PLAUSIBLE
        )
    if re.match(
        r"can not (?:eat|drink|digest|tolerate|swim|drive|cook|have|speak|ride|dance|sing)\b", rest
    ):
        return Strength.LIKELY
    if rest.startswith("can not"):
        return Strength.DOUBTFUL
    if re.match(r"(?:do not )?(?:am|are|have|can|get|feel)\b", rest):
        return Strength.PLAUSIBLE
    return Strength.LIKELY
