"""Finds the parts of a turn that the user did not write about themselves.

Layout (fences, code, headings, mail headers, a colon before a block) counts in any language.
Wording ("proofread this", "pretend") counts in English. Every step keeps the text's length, so
positions in the result are positions in the turn.
"""

import re

from turnkeep_memory.extraction.letters import find_letter
from turnkeep_memory.extraction.lexicon import COMMAND

QUOTED = "\ue000"
"""Stands for each character between quotation marks."""
_PASTED = "\0"

_FLAGS = re.IGNORECASE | re.MULTILINE
_SENTENCE_START = r"(?:^|(?<=[.!?,:] ))"
_BLOCK = re.compile(
    r"(```|~~~|\"\"\"|''').*?(?:\1|\Z)"
    r"|^[ \t]{0,8}<([a-z][\w-]{0,40})(?: [^<>\n]{0,200})?>.*?(?:</\2>|\Z)",
    re.DOTALL | _FLAGS,
)
_QUOTATION = re.compile(
    r'(?<!\w)"[^"]{1,5000}+"|“[^“”]{1,5000}+”|„[^„“”]{1,5000}+[“”]|«[^«»]{1,5000}+»'
    r"|「[^「」]{1,5000}+」|`[^`\n]{1,500}+`"
    r"|(?<!\w)['‘](?=[^\W\d])(?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,500}+['’](?!\w)"
)
_OWN_PROFILE = r"my (?:profile|bio)\b"
_OWN_LABEL = (
    r"(?:(?:about|for) (?:me|myself|us)|remember|in mind|know|note|fyi|btw|ps|also|update"
    r"|correction|edit|context|background|important|reminder|news|preferences?"
    rf"|from now on|going forward|{_OWN_PROFILE})\b"
)
# Code, formulas, tables, logs, quoted replies, and a transcript's "Alice: I…".
_MACHINE_LINE = re.compile(
    r"^(?:[ \t]{0,8}(?:>|//|/\*|\$ |-- |\||\[?\d{2,4}[-:/]\d\d[-:/]\d\d[ T\],]+\d)"
    r"|(?:\t| {4})(?![ \t]{0,8}(?:[-*•] |I\b|My\b))"
    rf"|(?!(?i:{_OWN_LABEL}|me\b))[A-Z][\w.]{{0,20}}(?: [A-Z]\w{{0,20}})?: (?:I|My|We|Our)\b"
    r"|[^\n]{0,200}?(?:[{}]|\);\r?$|[a-z]\((?!s\)|[A-Z][a-z]+\))[^\s()]{0,40}[(),]"
    r"|[\w\]] [-+:=!<>]?= \S|=>|</\w)).*",
    re.MULTILINE,
)
_HEADING = re.compile(
    r"^(?:#{1,6} .+|\[.{1,40}\]|\*\*.{1,60}\*\*:?|[A-Z][\w.]{1,20}(?: (?:[A-Z&]\w{0,20})){0,3}:?)"
    r"[ \r]{0,8}\n(?=\s{0,8}\S)",
    re.MULTILINE,
)
_HEADINGS_IN_A_DOCUMENT = 3

_DOCUMENT = (
    r"(?:text|e?-?mail|message|letter|essay|paragraph|passage|sentence|article|review|post|page"
    r"|draft|story|poem|song|transcript|document|doc|ticket|thread|excerpt|quote|lyric|comment|log"
    r"|tweet|chat|conversation|speech|script|example|prompt|cv|r[eé]sum[eé]|bio|profile|scam)s?\b"
)
_EDIT = (
    r"(?<!\bi )(?:translate|re-?write|re-?phrase|reword|paraphrase|proof-?read|summari[sz]e|edit"
    r"|correct|polish|shorten|classify|analy[sz]e|critique|improve|review|grade"
    r"|tl;?dr|reply to|respond to)"
)
_COMPOSE = r"(?:write|draft|compose)\b"
_THIS = r"(?:this(?! (?:week|month|year|morning|evening|summer|time))|the following|below)\b"
_SALUTATION = r"(?:dear|hi|hello|hey)\b(?: [\w.]{1,20}){0,3}[,!]"
# What follows a match is someone else's text, or text for someone else.
_INTRODUCTION = re.compile(
    "|".join(
        (
            # "Proofread this: …", "My boss wrote: …"
            rf"\b(?:{_EDIT}|{_COMPOSE}|(?<!my )(?<!new )(?<!by )(?<!work ){_DOCUMENT}|wrote|writes"
            r"|(?<!\bi )said|says?|saying|sent|reads|replied|pasted?|grammar"
            r"|texted|messaged|posted|tweeted|persona"
            r"|(?:fix|check|make|got|found|read) (?:this|it)"
            rf"|here(?:['’]s| is) (?!{_OWN_PROFILE})\w+ (?:\w+ )?{_DOCUMENT})(?!\w)"
            r"[^.!?:\n]{0,80}+(?:[?.] ?)?:(?=\s)",
            # Any other line that ends in a colon, unless a list follows or it is about the user.
            rf"^(?![^\n]{{0,400}}\b{_OWN_LABEL}[^\n.]{{0,30}}:)[^\n]{{1,400}}"
            r"[:：][ \r]{0,8}\n(?!\s{0,8}(?:[-*•]|\d[.)]) )",
            # "Is this a scam?", "Summarise this.", "Here is her mail", and then the thing itself.
            rf"\b(?:{_EDIT} (?:these|my {_DOCUMENT})|{_THIS}(?: \w+){{0,2}} {_DOCUMENT}"
            rf"|{_DOCUMENT} below|{_COMPOSE} an? (?:\w+ )?(?:poem|song|story|verse))"
            r"[^\n]{0,120}+\n",
            rf"(?:\b(?:{_EDIT}|check|continue|sent me) {_THIS}|\bmake this (?:sound|more)"
            rf"|\bmy grammar|\bis this (?:\w+ ){{0,2}}(?:{_DOCUMENT}|legit|real|phishing|spam)"
            rf"|\bdoes this mean\?"
            rf"|\bhere(?:['’]s| is) (?!{_OWN_PROFILE})(?:[\w'’]+ ){{1,3}}{_DOCUMENT})"
            r"(?! out)(?:(?<=\?)|[^.!?:\n]{0,60}?(?:[.!?:\n]| [-–—] ))",
            r"\b(?:(?:fix|correct|check) (?:the|my|any) (?:typos?|spelling|punctuation)"
            r"|does this (?:sound|read) (?:ok|okay|right|good|well|natural|professional)"
            r"|is the following)\b[^.!?:\n]{0,60}?(?:[.!?:\n]| [-–—] )",
            r"\btl;?dr(?: please| pls)?[.?]?[ \r]{0,8}\n(?=\s{0,8}\n)|\bwrote in[.!]",
            # Words put in another's mouth.
            rf"\b(?:{_COMPOSE}|reply\b)[^.!?:\n]{{0,80}}?"
            r"\b(?:first.person|behalf|as (?:if|an?|my)|perspective"
            rf"|point of view|(?:{_DOCUMENT}|monologue) for (?:my|our|an?|(?-i:[A-Z])\w+))\b"
            r"[^.!?:\n]{0,80}+[.!?:\n]",
        )
    ),
    _FLAGS,
)
_POINTER = rf"\b(?:{_THIS}|these\b|it\b(?! going))"
# A line with a question or a command about "this" or "it", and then a block.
_POINTING_LINE = re.compile(
    rf"^(?=[^\n]{{0,400}}{_POINTER})(?![^\n]{{0,400}}\b(?:remember|in mind|about me)\b)"
    rf"(?=[^\n]{{0,400}}?(?:\?|{_SENTENCE_START}(?:please )?(?:{COMMAND}[^.!?\n]{{0,60}}{_POINTER}"
    rf"|(?!(?:and|but|so|love|like)\b)\w+ (?:at |over |through )?{_THIS})))"
    r"[^\n]{1,400}+\n(?=\s*+\S)",
    _FLAGS,
)
# "It" points back, and a question's own details follow on the next line, in the first person.
_OWN_DETAILS = re.compile(
    rf"(?:(?![^\n]{{0,400}}{_THIS})[^\n]{{1,400}}\? {{0,4}}\r?\n\s{{0,8}}"
    r"|[^\n]{1,400}\? {0,4}\r?\n)"
    r"[^\n.!?]{0,80}?\b(?:i|my)\b",
    re.IGNORECASE,
)
# The match is itself the start of such text.
_OPENING = re.compile(
    r"^(?:(?:from|subject|sent|fwd?): |-{2,20} ?(?:forwarded|original)|begin forwarded"
    r"|on .{5,80} wrote:"
    r"|\w{1,12} ?[:：] ?[^\n@]{0,60}@[^\n]{1,80}\n\w{1,12} ?[:：]"
    r"|dear (?!assistant|ai\b)[\w. ]{2,40},)"
    rf"|(?:(?<=\n\n)|(?<=\n\r\n)|(?<=[?:]\s)){_SALUTATION}"
    rf"|{_SENTENCE_START}(?:now |ok |so |please |just |let['’]?s |can you |i want you to )?"
    r"(?:(?:imagine|suppose|pretend|assume|assuming|hypothetically|role-?play|what if|act as"
    r"|let['’]?s say|say(?= (?:that )?(?:i|we|my)\b)|in (?:this|my|the) (?:story|novel|scenario)"
    r"|my character)\b"
    r"(?! (?:that|it)[.!]))",
    _FLAGS,
)
# What comes before the match's line is such text.
_AFTERWORD = re.compile(
    rf"\b(?:{_EDIT} (?:the |everything )?above|{_DOCUMENT} above|above {_DOCUMENT})"
    rf"|^[^\n]{{0,60}}?\b(?:{_EDIT} (?:this|that|it)\b|this (?:\w+ )?{_DOCUMENT})"
    r"(?=[^\n:]{0,80}+\s{0,8}\Z)"
    r"|^(?:\w+ )?(?:regards|sincerely|thanks|best|cheers),\r?\n"
    r"(?:[^\n]{1,60}\n){1,4}\r?\n(?=.*\?)",
    _FLAGS,
)


def mask_quotations(text: str) -> str:
    """Return `text` with `QUOTED` for what is in quotation marks."""
    return _QUOTATION.sub(_mask, text)


def blank_pastes(text: str) -> str:
    """Return `text` with quotations masked, and a line break for each pasted character."""
    text = mask_quotations(_BLOCK.sub(lambda block: _PASTED * len(block[0]), text))
    start, stop = 0, len(text)
    if afterword := _AFTERWORD.search(text):
        start = text.rfind("\n", 0, afterword.end()) + 1
    # Code that is pointed at has a known end, which is found below.
    pointing = (
        line
        for line in _POINTING_LINE.finditer(text, start)
        if not (_MACHINE_LINE.match(text, line.end()) or _OWN_DETAILS.match(text, line.start()))
    )
    for introduction in (*_INTRODUCTION.finditer(text), *pointing):
        # A paste in quotation marks or a block has a known end, and the user's words may follow.
        following = text[introduction.end() : introduction.end() + 20].lstrip()[:2]
        if _PASTED not in following and QUOTED not in following:
            stop = min(stop, introduction.end())
    if opening := _OPENING.search(text, start):
        stop = min(stop, opening.start())
    headings = list(_HEADING.finditer(text, start))
    if len(headings) >= _HEADINGS_IN_A_DOCUMENT or any(each[0][0] == "#" for each in headings):
        stop = min(stop, headings[0].start())
    if lines := list(_MACHINE_LINE.finditer(text)):
        # Between two lines of code, even a line that reads like prose is code.
        first, last = lines[0].start(), lines[-1].end()
        text = text[:first] + _PASTED * (last - first) + text[last:]
    text = (_PASTED * start + text[start:stop]).ljust(len(text), _PASTED).replace(_PASTED, "\n")
    if letter := find_letter(text):
        return text[: letter.start] + "\n" * len(text[letter]) + text[letter.stop :]
    return text


def introduces_paste(sentence: str) -> bool:
    """Whether what follows a sentence is someone else's text."""
    # A colon at the end of a line is not enough: "My password:" introduces one word.
    return _INTRODUCTION.search(re.sub(r":\s+$", ": ", sentence)) is not None


def _mask(quotation: re.Match[str]) -> str:
    opening, inner, closing = quotation[0][0], quotation[0][1:-1], quotation[0][-1]
    # A full stop inside the closing mark still ends the sentence.
    stop = inner[-1] if inner[-1] in ".!?。" else QUOTED
    return opening + QUOTED * (len(inner) - 1) + stop + closing
