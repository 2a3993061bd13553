"""The phrasings that the classifier recognises, as patterns over lower-case text.

A predicate is a clause without its subject, with "am", "have" and "do" in the first person.
"""

import re

from turnkeep_memory.extraction.lexicon import COMMAND, KIN, any_of
from turnkeep_memory.relations.propositions import Arity, Cue

_WHEN = r"(?:last|this|next) (?:week|weekend|month|year|night|summer|[a-z]+day)|yesterday|today"
_HENCEFORTH = rf"from now on|going forward|in (?:the )?future|(?:starting|as of) (?:{_WHEN})"
_NOW = "now|these days|nowadays|currently|actually|new(?! york| zealand| to)"

CUES = {
    Cue.SWITCHED: re.compile(
        any_of("switch(?:ed)? migrated upgraded downgraded changed instead replaced promoted")
        + rf"|\b(?:{_HENCEFORTH}|(?:moved|relocated|pushed|postponed) (?:back |over )?to)\b"
    ),
    Cue.NOW: re.compile(rf"\b(?:{_NOW}|turned|(?:up|down|grown) to)\b"),
    Cue.BEGAN: re.compile(
        any_of(
            "again recently finally started bec[ao]me got bought adopted gone went(?!_to) diagnosed"
        )
    ),
}
ADDED = re.compile(any_of("also too(?!_[a-z]) as_well another other second_job on_the_side"))
TEMPORARY = re.compile(
    r"\bfor (?:now|a while|(?:an?|the|a few|\d+) (?:day|week|weekend|month|summer)s?)\W*$"
    r"|\b(?:years ago|when i was|temporarily|(?:moved|joined|started|got) .*in (?:19|20)\d\d)\b"
    r"|\b(?:am \w+ing|(?:do|did|can) not)\b.*\b(?:today|tonight|yesterday|this week(?:end)?)\b"
)
NO_MORE = re.compile(any_of("no_longer any_?more"))
# Words that cue or stress a proposition, and are no part of it.
ASIDES = re.compile(
    rf"\b(?:{_HENCEFORTH}|{_WHEN}|{_NOW})\b|"
    + any_of("""
    recently finally again also too(?!_[a-z]) as_well instead(?!_of) any_?more just really very
    absolutely definitely totally completely fully strictly always usually mostly still at_all
    originally a_lot for_a_living
    """)
)
CLAUSE_BREAK = re.compile(
    r"[;!?—–]|\.(?= |$)| - |,? (?:but|because|so) |(?:,? and|,) (?=(?:i(?! (?:broke|got|are))|we"
    r"|it|she|he|please|use|now|am|have|live|work|prefer|bought|moved|joined|started|no longer)\b)"
)

SOMEONE = re.compile(
    rf"(?:my|our) (?P<role>(?:(?:older|younger|best|old|ex)[ -])?{KIN})"
    r"(?P<owns>'s?)?,? (?P<rest>.+)"
)
ORDER = re.compile(r"(?:(?:can|could) you |you can |please |i (?:want|would like) you to )*")
IMPERATIVE = re.compile(rf"(?:{COMMAND}|(?:do not|never|keep|be|include|reach|avoid)\b)(?! gets? )")
ATTRIBUTE = re.compile(r"(?:my|our|the) (?P<name>[\w':. -]+?) (?:is|are) (?P<rest>.+)")
FIXED_ATTRIBUTE = re.compile(any_of("name birthday blood anniversary hometown native"))

_QUIT = any_of("""
    quit stop(?:ped)?(?=_\\w+ing) g[ai]ven?_up sold cancell?ed got_rid_of cut_out am_off
    dropped_out_of resigned_from left(?=_\\w+$) moved_out_of used_to
""")
QUIT = re.compile(rf"(?:have )?{_QUIT} ")
NOT = re.compile(r"(?:(?P<verb>am|have) |(?:do|can) )?(?:not|never|no longer|no) (?:ever )?")
# Each names what was given up, and what took its place.
SWAPS = [
    re.compile(r"(?P<verb>(?:have )?(?:switched|moved|migrated)) from (?P<old>.+?)(?P<new> to .+)"),
    re.compile(
        r"(?:have )?(?:replaced|traded|left(?!.* with )) (?P<old>.+?) "
        r"(?:with|for)(?P<new> .+)(?P<verb>)"
    ),
    re.compile(r"(?P<verb>)(?P<new>.+?),? instead of (?P<old>.+)"),
]
LIKES = re.compile(
    r"(?:(?P<prefers>prefers?|would (?:rather|prefer)|(?:want|would like)(?! to | an? ))"
    r"|(?:like|love|enjoy|adore)s?|am (?:into|an? (?:\w+ )?fan of)) (?P<rest>.+?)"
    r"(?P<best> (?:better|best))?$"
)
WISHES = re.compile(
    r"(?:(?:want|plan|hope|need|would)s?|might|may|will|could"
    r"|am (?:thinking|considering|planning|hoping|going to|moving|looking|trying))\b"
)
NATIONALITY = re.compile(r"\w+(?:[dlnrsz]ian|ican|ese|ish)")
QUALIFIER = re.compile(r" (?=(?:for|on|in|at|when|during|with|if|before|after|every|about) )")

_BECAME = any_of("""
    changed moved switched increased dropped grown pushed postponed rescheduled
    (?:went|gone)_(?:up|down)
""")
_THING = r"(?:my|our|the) [\w' -]+?"
_NO_SUBJECT = r"^(?!(?:i|we|my|our) )(.+?)"
# The many ways to say a thing, and the one way that is then read.
CLAUSES = [
    (r"^(my \w+|\w+) and i (?:have )?(?:broke|split) up.*", r"i no longer have \1"),
    (r"^(?:my \w+|\w+) and i ", "i "),
    (rf"^(?!my {KIN} )({_THING}) (?:(?:has|was|been|got) )*{_BECAME}(?: from .+?)? to ", r"\1 is "),
    (rf"^(?:i|we) (?:have )?changed ({_THING})(?: from .+?)? to ", r"\1 is "),
    (r"^the best way to (\w+) me is ", r"i prefer \1 "),
    (rf"{_NO_SUBJECT},? (?:that )?(?:is|are|works?) best\b", r"i prefer \1"),
    (rf"{_NO_SUBJECT} (?:is|are) ((?:my|our) .+)", r"\2 is \1"),
    (r"^my (?:home|house) is in ", "i live in "),
    (r"^my employer is ", "i work at "),
    (r"^i report to ", "my manager is "),
    (rf"^(?:i|we) have an? ({KIN}),? (?:named|called) ", r"my \1 is called "),
]
PREDICATES = [
    (r"^(?:is|are)\b", "am"),
    (r"^has\b", "have"),
    (r"^does\b", "do"),
    (r"^am an only child", "have no siblings"),
    (r"^am an? (?:parent|mother|father|mom|mum|dad) of ", "have "),
    (r"\bdrink(?:ing)?$", "drink alcohol"),
    (r"^(?:hate|dislike|can not stand)s? ", "do not like "),
    (r"^avoid ", "do not "),
    (r"^(?:(?:have )?(?:lost|quit|left) my job|(?:got|was) (?:laid off|fired))(?: (?:at|from) |$)",
     "no longer work at "),
    (r"^(?:have )?retired\b.*", "no longer work as "),
    (r"^(?:became|have become|went(?= \w+$)|have gone|got(?= \w+ed\b)) ", "am "),
    (r"^(?:have )?(?:switch|switched|migrated|upgraded|downgraded|changed)(?: over| back)? to ",
     "use "),
    (r"^(?:have )?(?:started|took up) (?=\w+ing\b(?<!working))", ""),
    (r"^(?:have )?(?:adopted|bought|got) (?=an? (?!job)|\d)", "have "),
]  # fmt: skip

_HIRED = r"(?:have )?(?:started|got|took|accepted) (?:an? |my )?(?:job|role|position|working)"
# Predicates that give a value, which follows the match, to a known attribute.
FRAMES: list[tuple[str, str, Arity]] = [
    (r"(?:lives?|am (?:living|based)) (?:in|at) |(?:have )?(?:moved|relocated)(?: back)? to ",
     "@home", "one"),
    (rf"(?:works?|am (?:working|employed)|{_HIRED}) (?:at|for|by) (?!night|home|\d)"
     r"|(?:have )?(?:joined|started at) (?=.+ as )", "@employer", "one"),
    (r"(?:have )?(?:joined|started at) (?!an? |the |my |\d)", "@employer", "many"),
    (rf"(?:works?|am working|{_HIRED}) as |(?:got|was|have been) promoted to ",
     "job", "usually one"),
    (r"was born in (?=\d{4}$)", "@birth year", "fixed"),
    (r"was born in ", "@birthplace", "fixed"),
    (r"(?:am|come) from |grew up in ", "@origin", "usually one"),
    (r"(?:am|(?:have )?turned) (?=\d{1,3}(?: years? old)?$)", "@age", "one"),
    (r"am (?:called|named) ", "name", "fixed"),
    (r"(?:go by|call me) (?!(?:for|on|in|at|if|when|after|before|about)\b)", "name", "one"),
    (r"(?:(?:have )?been|went) to |(?:have )?visited ", "@visit", "many"),
    (r"drives? (?=an? )", "drive", "usually one"),
    (r"have (?=\d+ [a-z]+$)", "@count", "one"),
]  # fmt: skip
