"""Decides which sentences of a user's turn memory may rest on, for facts and quotes alike."""

import re
from collections.abc import Container, Iterator
from itertools import islice

from turnkeep._models import Embedder
from turnkeep_memory.extraction.pastes import QUOTED, blank_pastes
from turnkeep_memory.extraction.policy import Policy, allowed
from turnkeep_memory.extraction.sentences import sentence_spans

MAX_CHARACTERS = 16_000
"""A longer turn was pasted rather than typed, and only its opening sentences are the user's."""
OMISSION = "[…]"
"""Shows an extractor that the turn also held pasted text."""

_OPENING_SENTENCES = 3
_OPENING_CHARACTERS = 2000
# A shorter quotation is a title or a phrase, and part of the user's own sentence.
_LONG_QUOTATION = QUOTED * 50
_WORD = re.compile(r"[^\W_]")
_PLEASE = r"(?:please|pl[sz])"
_DO_NOT = (
    r"(?:do not|don['’]?t|never|no need to|(?:can|could) you (?:please )?not"
    r"|you (?:do not|don['’]?t) (?:need|have) to|i (?:do not|don['’]?t) want you to"
    r"|i(?:['’]d| would)? (?:rather|prefer)(?: that| if)? you (?:did not|didn['’]?t|don['’]?t|not))"
)
_OFF_THE_RECORD = re.compile(
    r"\boff the record\b|\bkeep (?:this|that|it) (?:out of (?:your )?memory|between us)\b"
    r"|\bnot for your memory\b|\bwithout (?:remembering|saving|storing) this[,:]"
    r"|\b(?:this|that) (?:should|must)(?:n['’]?t| not) be (?:remembered|memori[sz]ed)\b"
    r"|(?:^(?:(?:just|ok|okay|so|also) )*|[.!?,;:(–—] ?| - "
    rf"|\b(?:{_PLEASE}|but|and|then) )"
    rf"(?:forget (?:this|it) (?:after|afterwards?|once you|when you)\b|{_DO_NOT} "
    r"(?:(?:remember|memori[sz]e|save|store|record|retain|hold on ?to"
    r"|(?:keep|make|take) (?:an?y? )?(?:record|note)s? of) (?:any(?:thing)? (?:of|from|in) )?"
    r"(?:this|that|it|what i|the following|the next (?:part|bit))\b(?! as )"
    r"|(?:keep|put|add|commit) (?:this|that|it) (?:in|into|to) (?:your )?memory\b"
    r"|(?:keep|log) th(?:is|at)(?=[,:.!]|$)))",
    re.IGNORECASE | re.MULTILINE,
)
_FORGET = re.compile(
    r"(?:^(?:(?:also|and|just|now|ok|okay|oh|hey|so|actually) )*|[,:;] "
    rf"|\b(?:{_PLEASE}|you|you to|you can) )"
    r"forget (?:th(?:at|e fact)|wh(?:at|ere|o|en|ich)|how|about|my|(?:every|any)thing|all|i)\b",
    re.IGNORECASE,
)
_ERASE = r"(?:delete|erase|remove|wipe|clear|drop|purge|scrub|discard|strike|forget)"
_RECORD = r"(?:memor(?:y|ies)|records?|notes?|facts?|info(?:rmation)?|data|details?|mentions?|part)"
_KNOWN = (
    r"(?:you(?:['’]ve| have)? (?:know|have|remember|stored|saved|learn(?:t|ed))"
    r"|i(?:['’]ve| have)? (?:said|told you|mentioned|shared)(?: earlier| before)?)"
)
# Other ways to say "forget". Each names memory, for "Delete my budget" is about a task.
_FORGET_SYNONYMS = [
    (re.compile(pattern, re.IGNORECASE), wording)
    for pattern, wording in {
        rf"\b{_ERASE} ([^.!?\n]{{1,200}}?) (?:from|out of) (?:your )?memory\b"
        rf"|\b{_ERASE} ([^.!?\n]{{1,200}}?) from your {_RECORD}\b": r"forget ¶\1\2",
        rf"\b{_ERASE} ¶?(?:(?:what(?:ever)?|(?:every|any)thing|all"
        rf"|(?:the|any|all)(?: the)? {_RECORD})"
        rf"(?: that)? {_KNOWN}|(?:all )?(?:your|the|any|all) memor(?:y|ies)) "
        r"(?:about|of|on|regarding) "
        rf"|\bforget ¶?(?:anything|(?:the|any|all) {_RECORD}) (?:about|of|on|regarding) ": (
            "forget everything about "
        ),
        rf"\b{_ERASE} ¶?(?:the|your) (?:fact|memory) (?:that )?(?=i\b|my )": "forget that ",
        r"\b(?:stop remembering|unlearn|(?:i )?(?:do not|don['’]?t|no longer) want you to "
        r"(?:remember|know)|i['’]d rather you (?:forgot|didn['’]t remember)"
        r"|(?:do not|don['’]?t) remember(?= that (?:i|my|we|our)\b(?![^.!\n]{0,300}\?)))"
        r"(?= (?:that \w|my |where |what ))": "forget",
        # The first form leaves a mark, before a clause or else a topic.
        r"(?<=forget )¶(?=(?:what|where|everything|all|the fact|that|my|it|th\w+|\w+thing)\b)": "",
        "(?<=forget )¶": "everything about ",
    }.items()
]
_FORGET_CUES = (
    *("forg", "memor", "remember", "unlearn", "the fact", "from your"),
    *("you know", "you to know", "you have", "you've", "you’ve", "you s", "you learn"),
    *("told you", "said", "mentioned", "shared"),
)
# Not a bare "Forget that." or "Don't save that.", which may be about the task in hand.
_TAKES_BACK = re.compile(
    r"\s{0,8}(?:(?:please|actually|oh|oops|sorry|wait|ok|okay|scratch that"
    r"|can you|could you),? ){0,3}"
    r"(?:(?:forget|(?:do not|don['’]?t) (?:remember|save|store))"
    r" (?:what i just (?:said|told you|wrote)|my (?:last|previous) message)"
    r"|forget i (?:ever )?(?:said|mentioned|told you) that|that was off the record"
    rf"|{_ERASE} (?:that|this|it) from (?:your )?memory|(?<=please )forget that"
    r"|(?:do not|don['’]?t) remember this(?=(?:,? please)?[.!]?\s{0,8}\Z)"
    r"|(?:please don['’]?t|(?:please )?do not) remember that)(?:,? please)?(?:[.!?]|\s{0,8}\Z)",
    re.IGNORECASE,
)


def own_sentences(text: str, policy: Policy, embedder: Embedder | None = None) -> list[slice]:
    """Return the spans of the sentences that may be quoted or learnt from, in order.

    Left out are pasted text, code, long quotations, make-believe, text written for someone else,
    what the user asks not to keep and what `policy` excludes. A span has no space at either end.
    The time taken is linear in the text up to `MAX_CHARACTERS`, and constant past that.

    What the embedder raises is passed on: a text that could not be checked is not let through.
    """
    return allowed(policy, text[:MAX_CHARACTERS], _typed(text), embedder)


def own_words(
    text: str, policy: Policy, embedder: Embedder | None = None, *, without: Container[int] = ()
) -> str:
    """Return the turn as an extractor sees it: its own sentences, then `OMISSION` after a paste.

    `without` holds the starts of further sentences to leave out.
    """
    typed = _typed(text)
    words, end = "", 0
    for span in allowed(policy, text[:MAX_CHARACTERS], typed, embedder):
        if span.start in without:
            continue
        gap = text[end : span.start]
        words += (gap if not gap.strip() else "\n" if "\n" in gap else " ") + text[span]
        end = span.stop
    edges = [0, *(edge for span in typed for edge in (span.start, span.stop)), len(text)]
    pasted = len(text) > MAX_CHARACTERS or any(
        _WORD.search(text, start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)
    )
    return f"{words.strip()}\n{OMISSION}" if words and pasted else words.strip()


def mentions_forgetting(text: str) -> bool:
    """Whether a turn may ask to forget something. It is quick enough for every write."""
    lower = text[:MAX_CHARACTERS].lower()
    if "forget" not in lower and any(cue in lower for cue in _FORGET_CUES):
        lower = _with_forget(lower)
    return "forget" in lower or takes_back_last_turn(text)


def takes_back_last_turn(text: str) -> bool:
    """Whether a turn opens by asking to forget the one before: "Forget what I just said"."""
    return _TAKES_BACK.match(text) is not None


def forgetting_sentences(text: str) -> list[str]:
    """Return the sentences that the user typed and that may ask to forget, worded with "forget"."""
    if not mentions_forgetting(text):
        return []
    masked, spans = _unpasted(text)
    sentences = (_with_forget(masked[span].strip()) for span in spans)
    return [sentence for sentence in sentences if _FORGET.search(sentence)]


def _with_forget(text: str) -> str:
    """Reword "remove my address from your memory" and the like as "forget my address"."""
    for pattern, wording in _FORGET_SYNONYMS:
        text = pattern.sub(wording, text)
    return text


def _unpasted(text: str) -> tuple[str, Iterator[slice]]:
    """Return the part of a turn that is read, with its pastes blanked, and its sentences."""
    too_long = len(text) > MAX_CHARACTERS
    masked = blank_pastes(text[: _OPENING_CHARACTERS if too_long else None])
    return masked, islice(sentence_spans(masked), _OPENING_SENTENCES if too_long else None)


def _typed(text: str) -> list[slice]:
    too_long = len(text) > MAX_CHARACTERS
    masked, sentences = _unpasted(text)
    spans: list[slice] = []
    for span in sentences:
        sentence = masked[span].strip()
        if private := _OFF_THE_RECORD.search(sentence):
            # "Don't save this, but…" is about what follows. Otherwise it may be about any of it.
            leads = private.start() == 0 and re.match(r"[,:] \w", sentence[private.end() :])
            return spans if leads else []
        cut_short = too_long and span.stop == len(masked)
        if _WORD.search(sentence) and not (
            cut_short or _LONG_QUOTATION in sentence or _FORGET.search(_with_forget(sentence))
        ):
            start = masked.index(sentence, span.start)
            spans.append(slice(start, start + len(sentence)))
    return spans
