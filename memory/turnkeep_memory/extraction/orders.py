"""Tells a standing instruction ("never call me") from an order for now ("call me a taxi")."""

import re

from turnkeep_memory.extraction import lexicon as w

POLITE = r"(?:(?:please|pls|kindly|just|also|and|but|now|then|actually),? )*"
_ADDRESS = (
    rf"{POLITE}(?:(?:(?:can|could|would|will) you|(?:i|we) (?:want|need|would like) you to"
    rf"|you (?:should|must|can)|make sure (?:to|you)|remember to) {POLITE})?"
)
_VERB = rf"(?:{w.COMMAND}|(?:do not|always|never|only|keep|be|include|avoid|address|reach)\b)"
_CONDITION = r"(?:(?:when(?:ever)?|if|for|in|until|while|during|this|just for) [^,]+, )"
_PLAINEST = "(?:from now on|going forward)"
_NO_ORDER = w.any_of("i we my our you your he she it they the this that there let what how why so")
# Says in so many words that it holds from now on.
_EXPLICIT = re.compile(
    rf"(?=.*{w.STANDING})(?:.*, |{w.STANDING} )?{_ADDRESS}(?!let me){_VERB}"
    # After the plainest cues any verb will do, so long as the clause has no subject of its own.
    rf"|(?:{_PLAINEST},? |(?:whenever|every time|each time) you [^,]+, |(?=.+ {_PLAINEST}$))"
    rf"{POLITE}+(?!{_NO_ORDER}|{w.AUXILIARY}|{w.MOOD}|\w+ing\b|\w+ (?:is|are|will)\b)\w+ \S"
    rf"|when (?:i ask|you)\b[^,]*, {POLITE}(?!let|what|how|why|is |can |it |i |you |the )"
    r"|(?:i|we) (?:want|need|would like) you to (?:always|never) "
)
# "Always happy to help" and "never give up" are small talk.
_ALWAYS = re.compile(
    rf"{_CONDITION}?(?!you can){_ADDRESS}(?:always|never) (?!(?!bring)\w+ing\b|{w.PAST}|{w.MOOD}"
    r"|\w+ (?:to (?:see|hear|have|be)|up)\b|"
    r"(?:mind|again|an?|on|up|the|so|there|heard|stop|lose|quit)\b)\w+ \S"
    rf"|when \w+ing\b[^,]*, {POLITE}{_VERB}"
)
# How to reach the user or to answer. These stand unless they name one occasion or one thing.
_GENERAL = re.compile(
    rf"{_CONDITION}?{_ADDRESS}(?:(?:only |do not (?:ever )?|stop )?"
    r"(?:contact|call|e-?mail|text|message|reach|address|refer to)(?:ing)? (?:me|us)\b"
    r"(?! (?:an?|the|my|some|when|once|what|how|directions)\b)"
    r"|(?:answer|reply|respond|talk|speak|write)(?: to me| me)? (?:only )?in \w+(?: \w+)?$"
    r"|(?:do not )?(?:keep|use|be|give|send|show|include|cite|avoid|no) (?:me |your |all |my )*"
    rf"(?!an? |the |some )(?:[\w-]+,? ){{0,2}}{w.REPLY}"
    r"|(?:do not(?: ever)?|stop|only) (?:(?:suggest|recommend|mention)\w* \S|apologi[sz]"
    r"|(?:us|ask|includ|add|send)\w* (?:me )?(?!an? |the |my )(?:[\w-]+ ){0,2}\w+[^s\W]s$))"
)
_ONE_OFF = re.compile(
    r"\b(?:this(?! week| month)|that(?! works)|these|it|now|today|tomorrow|back|at \d+|taxi)\b"
)
FOR_NOW = re.compile(
    r"\b(?:(?:for|just|only) (?:now|today|tonight|the moment|(?:the rest of )?the day)|today only"
    r"|this (?:time|once|one|chat|conversation|session|thread|task))\b"
    r"|(?:^|[.!?] )(?:today|tonight),",
    re.IGNORECASE,
)
"""A limit that ends with the conversation."""


def is_standing_order(text: str) -> bool:
    """Whether a clause, in the form that `rules.plain` gives it, reads as a standing order."""
    general = _GENERAL.match(text) and not _ONE_OFF.search(text)
    return bool(general or _ALWAYS.match(text) or is_explicit(text))


def is_general(text: str) -> bool:
    """Whether such a clause is about more than one answer: "be brief" may not be."""
    return re.search(r"\b(?:always|n?ever|stop|me|your|answers|replies)\b", text) is not None


def is_explicit(text: str) -> bool:
    """Whether such a clause says that it holds beyond the task in hand: "from now on"."""
    return _EXPLICIT.match(text) is not None
