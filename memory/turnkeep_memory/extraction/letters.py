"""Finds pasted correspondence that nothing introduces, by its voice and its layout.

A user tells of themselves as "I". A mail speaks for a firm, addresses its reader, gives orders and
addresses, and is signed. No one sign is enough, and a question beside the text counts for two.
"""

import re
from collections.abc import Sequence

from turnkeep_memory.extraction.lexicon import AUXILIARY, COMMAND, REPLY, any_of
from turnkeep_memory.extraction.orders import POLITE, is_standing_order
from turnkeep_memory.extraction.rules import plain
from turnkeep_memory.extraction.sentences import sentence_spans

_ENOUGH = 4
_REQUEST_WEIGHT = 2
_SHORT_LINE = 80
_LONG_BLOCK = 300

_FLAGS = re.IGNORECASE | re.MULTILINE
_SELF = re.compile(any_of("i im my me mine"), _FLAGS)
_ASKS = re.compile(
    rf"\?\W{{0,3}}$|^{POLITE}(?:{COMMAND}|(?:what|how|why|tl;?dr)\b|{AUXILIARY} (?:i|you|this)\b)",
    re.IGNORECASE,
)
_DEMAND = re.compile(r"(?:please|kindly) (?!note\b)\w+ \S", re.IGNORECASE)
_READER = re.compile(rf"\byour (?!{REPLY}|help\b)\w|\byou (?:have|must|owe|will|need to)\b", _FLAGS)
_ADDRESS = re.compile(r"\w@\w|https?://|www\.|\d[\d -]{6}\d")
_GREETING = re.compile(r"\s{0,8}(?i:hi|hello|hey|good \w+) (?:[A-Z]\w+|all|team|everyone)[,!]")
_SIGNATURE = re.compile(r"^\w{2,12}(?: \w{2,12})?,[ \r]{0,4}\n[A-Z]\w+", re.MULTILINE)
_SET_OFF = re.compile(rf"\s{{0,8}}([^\n]{{1,{_SHORT_LINE}}})\n\s{{0,8}}\n")
_GREETS = re.compile(r"(?:hi|hello|hey|thanks|ok|okay|yes|no|sure|you)\b", re.IGNORECASE)


def find_letter(text: str) -> slice | None:
    """Return the part of a turn that reads as someone else's message, or None."""
    spans = [span for span in sentence_spans(text) if text[span].strip()]
    if len(spans) < 2:
        return None
    first, last = (_is_request(text[span]) for span in (spans[0], spans[-1]))
    if (line := _SET_OFF.match(text)) and _hands_over(line[1].strip(), text[line.end() :]):
        return slice(line.end(), len(text))
    asked = next((i for i, span in enumerate(spans[:-1]) if _is_request(text[span])), None)
    if asked is not None and (found := _letter(text, spans[asked + 1 :], _REQUEST_WEIGHT)):
        return found
    if last and not first:
        return _letter(text, spans[:-1], _REQUEST_WEIGHT, before_request=True)
    return _letter(text, spans, 0)


def _is_request(sentence: str) -> bool:
    return bool(_ASKS.search(sentence.strip())) and not _is_order(sentence)


def _is_order(sentence: str) -> bool:
    return is_standing_order(plain(sentence[:_LONG_BLOCK]))


def _hands_over(line: str, block: str) -> bool:
    """Whether a request has no subject but the block under it: "Thoughts?", "Summarise"."""
    if not _is_request(line) or _SELF.search(line) or _GREETS.match(line) or "?" in block:
        return False
    return " " not in line or len(block) > _LONG_BLOCK


def _letter(
    text: str, spans: Sequence[slice], weight: int, *, before_request: bool = False
) -> slice | None:
    whole = slice(spans[0].start, spans[-1].stop)
    told = [span for span in spans if not text[span].rstrip().endswith("?")]
    orders = [s for s in told if _is_order(text[s]) or _DEMAND.match(text[s].strip())]
    prose = " ".join(text[span] for span in told if span not in orders)
    if not prose:
        return None
    # The user's own order tends to come first, and a letter's after its reasons.
    is_ordering = bool(orders) and orders[0] is not spans[0]
    signs = {
        "order": is_ordering,
        "signature": _SIGNATURE.search(text[whole]),
        "reader": _READER.search(prose),
        "address": _ADDRESS.search(text[whole]),
        "greeting": _GREETING.match(text[whole]),
        "impersonal": not _SELF.search(text[whole]),
    }
    found = {name for name, sign in signs.items() if sign}
    is_directed = found & {"order", "signature"} or {"reader", "address"} <= found
    if not is_directed or weight + len(found) < _ENOUGH:
        return None
    is_set_off = "\n" in text[whole.start - 1 : whole.start + 2] + text[whole.stop : whole.stop + 1]
    if found == {"order", "impersonal"} and not is_set_off:
        # "Any ideas? We are vegan. Never suggest tofu." may be the user's, but an order needs more.
        return None if before_request else slice(orders[0].start, whole.stop)
    return whole
