"""Tells a standing instruction ("never call me") from an order for now ("call me a taxi")."""

import re

from turnkeep_memory.extraction import lexicon as w

POLITE = r"(?:(?:please|pls|kindly|just|also|and|but|now|then|actually|if you can),? )*"
_ADDRESS = r"(?:(?:can|could|would|will) you|(?:i|we) (?:want|need|would like) you to|you should) "
_ONE_OFF = re.compile(
    r"\b(?:this|that(?! works| is (?:best|better|easie))|these|it|now|today|tonight|tomorrow"
    r"|back|asap|at \d+|in \w+ (?:minutes?|hours?)|cab|taxi|uber|mind)\b"
)
_MANNER = "(?:short|brief|concise|simple|formal|casual|informal|professional|friendly)"
_STANDING_ORDERS = [
    re.compile(rf"{POLITE}(?:{_ADDRESS}{POLITE})?(?:{pattern})")
    for pattern in (
        r"(?:make sure (?:to|you) |remember to |you must )?(?:always|never|do not ever) "
        rf"(?!mind|again|been|{w.PAST}|{w.MOOD}|an? |on |nice)\w+ \S",
        rf"(?=.*{w.STANDING})(?:.*, |{w.STANDING} )?{POLITE}(?:{_ADDRESS})?"
        rf"(?:{w.COMMAND}|do not|keep|be|include|avoid|address|assume|only|refer|always|never"
        r"|reach|ping|page|phone)\b",
        r"(?:if|when|for|in) (?!you )[^,]+, (?:please )?(?:call|e-?mail|text|page|contact) me$",
        rf"you can .*{w.STANDING}$",
        rf"keep it {_MANNER}(?: with me)?$",
        r"when(?:ever)? (?:i ask|you \w+|\w+ing) [^,]+, (?!what|how|why|is|can|it|i |the )",
    )
]
# These are standing orders unless they name one occasion or one thing.
_GENERAL_ORDERS = [
    re.compile(rf"{POLITE}(?:{_ADDRESS}{POLITE}|you can )?(?:only |do not )?(?:{pattern})")
    for pattern in (
        r"(?:contact|call|e-?mail|text|message|phone|ping|page|reach(?: out to)?|address"
        r"|refer to|slack|whatsapp) (?:me|us)\b"
        r"(?! (?:an?|the|my|some|when|once|what|how|directions)\b)",
        r"(?:send|forward|deliver|route) (?:me |us )?(?:all (?:my |our )?)?(?!(?:an?|the|my|\d+) )"
        r"(?:[a-z]+ )?(?!dollars|pounds|euros|funds|flowers|directions)[a-z]+[^s\W]s "
        r"(?:by|via|over|through|as|to (?:my|our|\S+@\w+)|only)\b",
        rf"(?:keep|make|format) (?:all )?(?:your |the |my )?(?:{w.REPLY}|things) \w",
        r"(?:answer|reply|respond|talk|speak|write)(?: to me| me)? (?:only )?in \w+(?: \w+)?$",
        rf"(?:use|avoid|stick to|be|no more|no(?= \w+s\b.*please)) "
        rf"(?!an? |the |my )(?:[\w-]+ ){{0,2}}{w.REPLY}",
        rf"(?:do not|stop) (?:us|includ|add|giv|put|send|show|writ)\w* (?:[\w-]+ ){{0,2}}{w.REPLY}",
        r"(?:do not|stop) (?:suggest|recommend|mention|offer)\w* \S",
        r"(?:do not|stop) (?:ask|book|us[ei])\w* (?:me )?(?!an? |the |my )"
        r"(?:[\w-]+ ){0,2}\w+[^s\W]s$",
        r"(?:do not|stop) (?:apologi[sz]|sugar-?coat|lectur)|cite (?:your )?sources$",
        r"no (?:meetings|calls|e-?mails|messages) (?:before|after|on \w+s$)",
        r"(?:b?cc|copy) .+ on (?:all|every)\b|(?:bill|invoice|charge) (?:me|us) \w+ly$",
        r"stop (?:call|e-?mail|text|messag|contact)ing me\b",
        rf"(?:use|switch to) (?:our |my )?{w.CHANNEL}(?: \w+)?,? (?:instead|rather|not|for)",
        r"(?:give|send) me (?:(?!an? |the |some )\w+,? ){1,2}(?:answers|replies|explanations)$",
        rf"(?:send|show|write|give|explain|put) (?:me )?{w.RECURRING} (?:in \w+|as \w+|\w+ly)$",
        rf"include (?:{w.RECURRING}|sources|code examples)$",
        r"do not send me (?!an? |the )(?:\w+ ){0,2}\w+s$",
        r"use (?!an? |the |my )[\w.+#-]+ for (?:(?!an? |the |my )(?:\w+ )?\w+s|the \w+ ?end)$",
        r"use an? \w+ tone with \w+s$|keep an? \w+ tone$",
        r"(?:give me a call|send me (?:a text|an e-?mail))(?:, that works best)?$",
        r"(?:skip|drop|no) (?:the )?(?:pleasantries|small talk|preambles?|disclaimers|apologies)\b",
        r"switch to (?:celsius|fahrenheit|metric|imperial)\b",
        r"send (?:me )?(?:the|my) [\w ]+ (?:on \w+days|every \w+)(?: instead)?$",
        r"send me an? (?:daily|weekly|monthly) ",
        r"(?:schedule|ship|deliver) (?:all )?(?:my )?(?:meetings|calls|orders|packages) \w+ ",
    )
]


def is_standing_order(text: str) -> bool:
    """Whether a clause, in the form that `rules.plain` gives it, holds beyond this conversation."""
    if any(order.match(text) for order in _STANDING_ORDERS):
        return True
    return any(order.match(text) for order in _GENERAL_ORDERS) and not _ONE_OFF.search(text)
