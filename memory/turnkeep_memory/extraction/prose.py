"""Finds the sentences of a message, and which of them are the user speaking for themselves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

QUOTED = "\ue000"
"""Stands for each character between quotation marks."""

_ABBREVIATIONS = ("mr", "mrs", "ms", "dr", "prof", "st", "mt", "vs", "jr", "approx", r"\w\.\w")
_END = re.compile(
    r"(?=[.!?…。\n])(?:(?:[!?…。]|"
    + "".join(rf"(?<!\b{word})" for word in _ABBREVIATIONS)
    + r"(?<!(?-i: [A-HJ-Z](?=\. [A-HJ-LN-VX-Z])))\.)[\"”')\]]?(?=\s)"
    # A line that ends in a word and goes on in lower case was wrapped, not ended.
    r"|(?<![\w,])\n|(?<![^\n]{50})\n|\n(?!(?-i:(?!i\b|my\b)[a-z])))",
    re.IGNORECASE,
)
_BLOCK = re.compile(
    r"(```|~~~|\"\"\"|''').*?(?:\1|\Z)"
    r"|^[ \t]{0,8}<([a-z][\w-]{0,40})(?: [^<>\n]{0,200})?>.*?(?:</\2>|\Z)",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_QUOTE = re.compile(
    r'(?<!\w)"[^"]{1,5000}"|“[^“”]{1,5000}”|«[^«»]{1,5000}»|`[^`\n]{1,500}`'
    r"|(?<!\w)['‘](?=[^\W\d])(?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,500}+['’](?!\w)"
)
_FOREIGN_LINE = re.compile(
    r"^(?:[ \t]{0,8}(?:>|//|/\*|\$ |# |-- |\||\[?\d{2,4}[-:/]\d\d[-:/]\d\d)"
    r"|(?:\t| {4})(?![ \t]{0,8}(?:[-*•] |I\b|My\b))"
    r"|[^\n]{0,200}?(?:[{}]|\);$|\w\(\)|[\w\]] [-+:=!]?= \S|=>|</\w)).*",
    re.MULTILINE,
)
_DOCUMENT = (
    r"(?:text|e-?mail|message|letter|note|essay|paragraph|passage|sentence|article|review|post"
    r"|draft|story|poem|transcript|document|doc|ticket|thread|excerpt|quote|lyric|comment|log"
    r"|tweet|chat|conversation|dialogue|speech|script|entry|complaint|feedback|example|prompt)s?"
)
_EDIT = (
    r"(?:translate|re-?write|re-?phrase|reword|paraphrase|proof-?read|summari[sz]e|edit|correct"
    r"|polish|shorten|classify|analy[sz]e|critique|improve|fix|check|review|grade|continue|tl;?dr)"
)
_INTRODUCES_PASTE = re.compile(
    rf"\b(?:{_EDIT}|{_DOCUMENT}(?<!note)(?<!mail)|(?:this|an|the|their|his|her) (?:e-?mail|note)"
    r"|wrote|writes|said|says|saying|sent|reads|replied|reply to|respond to|pasted?|say|make this)"
    r"\b[^.!?:\n]{0,80}(?:[?.] ?)?:(?=\s)"
    rf"|\b(?:{_EDIT} (?:this|these|the following)|(?:following|this|here(?:['’]s| is) \w+)"
    rf"(?: \w+)? {_DOCUMENT}|{_DOCUMENT} below)\b[^\n]{{0,80}}\n"
    rf"|\b(?!check|fix|improve|continue){_EDIT} (?:this|the following)\b[^.!?\n]{{0,60}}[.!?]"
    r"|^(?:(?:from|subject|sent): |-{2,20} ?(?:forwarded|original)|begin forwarded"
    r"|dear (?!assistant|ai\b)[\w. ]{2,40},$)",
    re.IGNORECASE | re.MULTILINE,
)
_FOLLOWS_PASTE = re.compile(
    rf"\b(?:{_EDIT} (?:the |everything )?above|{_DOCUMENT} above|above {_DOCUMENT})\b"
    rf"|\n\n(?:(?:please |can you |could you )?{_EDIT} (?:this|that|it)"
    rf"|[^\n]{{0,60}}\bthis {_DOCUMENT})\b[^\n:]{{0,80}}\n{{0,4}}\Z",
    re.IGNORECASE,
)
_MAKE_BELIEVE = re.compile(
    r"(?:^|(?<=[.!?,:] ))(?:now |ok |so |please |just |let['’]?s |can you )?"
    r"(?:imagine|suppose|supposing|pretend|assume|assuming|hypothetically|role-?play|what if"
    r"|let['’]?s say|say(?= (?:that )?(?:i|we|my)\b)|in (?:this|my|the) (?:story|novel|scenario)"
    r"|for the sake of argument)\b.*",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Passage:
    """A stretch of a message."""

    text: str
    masked: str
    """The same, with `QUOTED` for what is in quotation marks, so no rule mistakes whose it is."""

    def __getitem__(self, span: slice) -> "Passage":
        return Passage(self.text[span], self.masked[span])


def sentence_spans(text: str) -> Iterator[slice]:
    """Cut `text` into sentences that together are all of it."""
    start = 0
    for end in _END.finditer(text):
        yield slice(start, end.end())
        start = end.end()
    if start < len(text):
        yield slice(start, len(text))


def own_sentences(text: str) -> Iterator[Passage]:
    """Yield the sentences of a message that are not code, pasted or make-believe."""
    text = _FOREIGN_LINE.sub("", _BLOCK.sub("\n\0\n", text.replace("\r\n", "\n")))
    message = _without_paste(Passage(text, _QUOTE.sub(_mask, text)))
    masked = _MAKE_BELIEVE.sub(lambda match: "\n" * len(match[0]), message.masked)
    for span in sentence_spans(masked):
        if words := masked[span].rstrip():
            start = span.start + len(words) - len(words.lstrip())
            yield message[start : span.start + len(words)]


def introduces_paste(sentence: str) -> bool:
    """Whether what follows a sentence is someone else's text."""
    return _INTRODUCES_PASTE.search(sentence) is not None


def _mask(quote: re.Match[str]) -> str:
    inner, close = quote[0][1:-1], quote[0][-1]
    # A full stop inside the closing mark still ends the sentence.
    stop = inner[-1] if inner[-1] in ".!?" else QUOTED
    return quote[0][0] + QUOTED * (len(inner) - 1) + stop + close


def _without_paste(message: Passage) -> Passage:
    if after := _FOLLOWS_PASTE.search(message.masked):
        line = message.masked.rfind("\n", 0, after.end() - len(after[0].lstrip()))
        message = message[line + 1 :]
    for before in _INTRODUCES_PASTE.finditer(message.masked):
        # A paste in quotation marks or a block has a known end, and the user's words may follow.
        opening = message.masked[before.end() : before.end() + 20].lstrip()[:2]
        if "\0" not in opening and QUOTED not in opening:
            return message[: before.end()]
    return message
