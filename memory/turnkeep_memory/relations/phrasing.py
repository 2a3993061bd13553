"""The phrasings that the classifier recognises, as patterns over lower-case text.

A predicate is a clause without its subject, with "am", "have" and "do" in the first person.
"""

import re
from typing import NamedTuple

from turnkeep_memory.relations.claims import Values


def any_of(words: str) -> str:
    return "(?:" + "|".join(" ".join(word.split()) for word in words.split(",")) + ")"


def _cue(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b{any_of(words)}\b")


NUMBERS = {
    word: number
    for words, first, step in (
        ("zero one two three four five six seven eight nine ten eleven twelve", 0, 1),
        ("thirteen fourteen fifteen sixteen seventeen eighteen nineteen", 13, 1),
        ("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10),
    )
    for position, word in enumerate(words.split())
    for number in [first + step * position]
}
PRODUCTS = {"Teams": "MS Teams", "Go": "Golang"}
"""Names that only their capital tells from a common word."""
TITLES = {"dr", "mr", "mrs", "ms", "prof"}
NATIONALITY = re.compile(r"\w+(?:[dlnrsz]ian|ican|ese|ish|eli|tani)")
ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "sixth": 6}
ORDINAL = "|".join(ORDINALS)

_UNNAMED = "(?! york| zealand| delhi| jersey| orleans| mexico| relic| to\\b)"
"""After "new": it is not a part of a name."""

ADDED = _cue(
    """also, too(?! [a-z]), as well, another, in addition, additionally, besides, on the side,
    on top of, side (?:job|gig|business), second (?:job|home|phone|car|language), sometimes,
    occasionally, backup, spare, extra"""
)
ACQUIRED = _cue("(?:got|bought|adopted|rescued) an?(?! job| divorce)")
SWITCHED = _cue(
    """switch(?:ed|ing)?(?= to| from| over| back), switched, migrated, upgraded, downgraded,
    changed?(?= my| our| to| from| of| that| it), changed, instead, from now on, going forward,
    moving forward, from here on, in (?:the )?future, replaced, traded, swapped, promoted,
    transferred, converted, transitioned, correction, i meant, scratch that, make that,
    on second thoughts?, moved(?! me| by), relocated, emigrated, rescheduled, renamed,
    pushed(?! me| us| myself), postponed,
    rewrote, rewritten, ported, rebuilt, (?:went|gone|going) back to,
    (?:starting|as of|effective|beginning|from) (?:next|this|today|tomorrow|now|on|[a-z]+day)"""
)
NOW = _cue(
    f"""now, these days, nowadays, currently, at the moment, lately, new{_UNNAMED}, bought,
    different, updated?, actually, turns out,
    got an?(?! job| part), increased, decreased, raised(?! in| by| on), lowered, reduced,
    dropped to, (?:up|down|grown|grew) to, (?:went|gone) (?:up|down), turned"""
)
BEGAN = _cue(
    """again, recently, finally, started, began, begun, became, become, got, took up, taken up,
    picked up, joined, adopted, went(?! to), gone, learn(?:ed|t), passed, developed, diagnosed,
    found, landed, accepted, hired, graduated, broke up, split up, gave birth, cut, retrained,
    had (?:a|the|our)(?: [a-z]+)? (?:baby|child|son|daughter),
    grown to, come to, back (?:to|on|in|at), just(?= [a-z]+ed| had| ran| came), yesterday, today,
    (?:last|this) (?:week|weekend|month|year|night|[a-z]+day), since"""
)
MONTH = any_of(
    """january, february, march, april, may, june, july, august, september, october, november,
    december"""
)
_PERIOD = any_of("week, weekend, month, year, night, morning, spring, summer, autumn, fall, winter")
WHEN = re.compile(
    rf"\b(?:(?:starting|as of|effective|beginning|from|since) )?"
    rf"(?:(?:last|this|next) (?:{_PERIOD}|[a-z]+day)|yesterday|today|tomorrow"
    r"|(?:an?|a few|a couple of|\d+) (?:day|week|month)s? ago)\b|\bsince \w+$"
)
LONG_AGO = _cue(
    """years ago, as a (?:child|kid|teen|teenager|student), when i was, growing up, back then,
    formerly, previously, in the past, (?:in|until) (?:19|20)[0-9][0-9]"""
)
PASSING = re.compile(
    r"^(?!.*\b(?:have|has|now|starting|from|as of)\b).*\bfor (?:lent|a while|a bit"
    r"|(?:an?|the|the next|a few|a couple of|\d+) (?:\d+ )?(?:day|week|weekend|month|summer)s?)$"
    r"|\b(?:for now|for the time being|temporarily)\b"
    r"|\b(?:(?:am|are) (?:not )?(?!start|begin|switch|mov|quit|stop|turn)\w+ing|(?:do|did|can) not)"
    r"\b(?!.*\b(?:any ?more|starting|as of|since|from today)\b)"
    r".*\b(?:today|tonight|yesterday|last night|this (?:morning|week|weekend))\b"
)
NO_MORE = _cue("no longer, any ?more, any longer, no more")
ASIDES = _cue(
    """from now on, going forward, moving forward, from here on, in (?:the )?future, these days,
    nowadays, at the moment, right now, for now, as of now, now, currently, lately, recently,
    finally, actually, again, also, too(?! [a-z]), as well, instead(?! of), any ?more, any longer,
    just, really, very, quite, pretty, truly, absolutely, definitely, totally, completely, fully,
    strictly, strict, extremely, super, highly, deeply, simply(?= ), always, usually, often,
    generally, normally, typically, mostly, mainly, primarily, regularly, still, officially,
    honestly, basically, happily, at all, whatsoever, for good, after all,
    altogether, by the way, btw,
    fyi, in general, (?:if|when|whenever|where) (?:possible|you can|i can),
    in my (?:free|spare) time, for fun, as a hobby, in my life, all the time, only, exclusively,
    a lot, so much, brand(?= new),
    (?<!brand )new"""
    + _UNNAMED
)
OPENERS = re.compile(
    r"^(?:\W|(?:oh|ok|okay|well|so|yes|hey|hi|and|but|update|correction|sorry|note|remember"
    r"|good news|scratch that|on second thoughts?|i changed my mind|i have changed my mind"
    r"|change of plans?|it turns out|turns out|i think|i meant|that(?= i | my | we ))\b)+"
)

_VERBS = """am, have, had, live, work, like, love, hate, prefer, enjoy, use, own, drive, play,
    speak, bought, got, moved, started, joined, switched, took, went, became, do not, never, now,
    will, no longer"""
CONTINUES = re.compile(rf"{any_of(_VERBS)}\b")
CLAUSE_BREAK = re.compile(
    r"[;!?—–]|\.(?= |$)|: (?![+(\d])| - "
    r"|,? (?:but|because|although|though|so(?= i | we | please | \w+ me\b| use )) "
    r"|,? (?:and|while) (?=(?:i(?! (?:broke|split|got|are|have been)\b)|we|it|she|he|please)\b"
    r"|(?:my|our) \w+ (?:is|are|has|\w+s)\b)|, (?=(?:e-?mail|text|call|message|ping) me\b)"
    rf"|,? and (?={any_of(_VERBS)} )|, (?=(?:i|we|my|our|it|that|she|he|please|use|now)\b)"
)

ORDER = re.compile(
    r"(?:(?:can|could|would|will) you |you (?:can|should|must|may) |feel free to |please "
    r"|(?:i|we) (?:want|need|would like|prefer|like) you to |make sure (?:to|you) )+"
)
_GIVE = """use, keep, give, show, include, add, provide, put, make, book, pick, choose, get, be,
    stick to, stick with, go with, display, list, express, quote, format, write, set, reserve"""
GIVE = re.compile(
    rf"^((?:do not |never |stop )?)(?:{any_of(_GIVE)}(?:ing)?|(?:us|giv|includ|provid|writ)ing)\b"
)
COMMAND = re.compile(
    any_of(
        _GIVE
        + """, do not, never, no, stop, avoid, skip, send, call, e-?mail, text, contact, reach,
        reply, answer, respond, speak, talk, address, refer, schedule, ping, message, notify,
        remind, explain, cc, ship, deliver, bill, charge, switch, change, leave, drop, suggest,
        recommend, cite, sign, phone, ring, tell, ask, default to, summari[sz]e, translate, order"""
    )
    + r"\b(?! (?:is|are|gets|works)\b)"
)

HELPER = any_of(
    """manager, boss, supervisor, doctor, gp, dentist, therapist, landlord, accountant, lawyer,
    assistant, vet, coach, trainer, ceo, cto, lead, advisor, adviser, mentor, physician"""
)
_OTHERS = any_of(
    """wife, husband, spouse, partner, girlfriend, boyfriend, fianc[eé]e?, mother, mom, mum, father,
    dad, friend, colleague, coworker, cousin, neighbou?r, client, student, uncle, aunt,
    son, daughter, kid, child, children, baby, brother, sister, sibling, parent, grandmother,
    grandma, grandfather, grandpa, grandson, granddaughter, niece, nephew, roommate, flatmate, ex,
    dog, puppy, cat, kitten, rabbit, hamster, parrot, horse, pet, twin, oldest, eldest, youngest"""
)
PERSON = rf"(?:{HELPER}|{_OTHERS})s?(?:-in-law)?"
_MODIFIER = any_of(
    """older, younger, oldest, eldest, youngest, little, big, baby, best, other, twin, late, old,
    ex, former, step, half, first, second, line, team, tech, account, family, primary care"""
)
_SOMEONE = rf"(?P<role>(?:{_MODIFIER}[ -])?{PERSON})(?![\w-])"
ABOUT_SOMEONE = re.compile(rf"(?:my|our) {_SOMEONE}(?P<owns>'s?)?,? (?P<rest>.+)")
MENTIONED = re.compile(rf"\b(?:my|our) (?:(?:twin|older|younger|eldest) )?({PERSON}|car)\b")

ATTRIBUTE = re.compile(
    r"(?:my|our|the) (?P<name>[\w':. -]+?) (?:is|are|will be|became) (?P<rest>.+)"
)
FIXED_ATTRIBUTE = _cue(
    """name, surname, birthday, birth, blood, eyes?, native, mother tongue, first language, height,
    anniversary, nationality, sign"""
)
SINGLE_ATTRIBUTE = _cue(
    """favou?rite, address, number, e-?mail, time ?zone, pronouns, username, handle, major, budget,
    salary, rent, code, size, best, record, deadline, website, provider, bank"""
)

_QUIT = any_of(
    """quit, stopped(?! at | by | for | in | to | off | the ), stop, gave up(?: on)?,
    given up(?: on)?, sold(?! an? ), cancell?ed, dropped out of, dropped(?! my | off ),
    left(?! (?:my|our|the) [a-z]+ (?:with|at|behind)\\b),
    got rid of, gotten rid of, ditched, deleted, cut out, came off,
    come off, am off, am done with, am over, got over, gotten over, overcame, outgrew, outgrown,
    grew out of, grown out of, recovered from, resigned from, retired from, moved out of,
    moved away from, moved off, paid off(?=.* (?:loan|mortgage|debt)),
    closed, gave away, rehomed, uninstalled, unsubscribed from,
    abandoned, finished, completed, lost(?= my| our),
    used to(?!.* (?:more|less)$), shaved off,
    had to (?:rehome|sell|give up|quit|stop|cancel|close),
    kicked, ended, retired(?= our| the)"""
)
QUIT = re.compile(rf"(?:have )?{_QUIT} (?!\d)")
# Said of a meal, a workout or a device, these tell of one occasion: "I finished my run".
ONE_OCCASION = re.compile(r"(?:have )?(?:finished|completed|ended|closed|cancell?ed) (?!\w+ing\b)")
# When a change took place does not narrow it, as "on Mondays" would.
DATED_CHANGE = re.compile(
    rf"^((?:have )?(?:{_QUIT}|retired|got \w+ed|(?:moved|relocated|emigrated) to)\b.*?)"
    rf" (?:back )?(?:in|on) (?:[a-z]{{3,6}}day|{MONTH})$"
)
NOT = re.compile(
    r"(?:(?P<verb>am|have|was) |(?:do|did|can|will|would|should|must) )?"
    r"(?:not|never|no longer|no more|no|0) (?:ever )?"
)
NTH = re.compile(rf"^(?:have )?(?:had|have|adopted|welcomed|got) (?:our|my|a) ({ORDINAL}) (\w+)$")

SWAPS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<verb>(?:have )?(?:switched|moved|migrated|upgraded|downgraded|changed|went|relocated"
        r"|transferred|converted|switch)(?: \w+){0,2}?) from (?P<old>.+?)(?P<new> to .+)",
        r"(?P<verb>(?:have )?(?:switched|moved|migrated|upgraded|changed|relocated))"
        r"(?P<new> to .+?) from (?P<old>.+)",
        r"(?:have )?(?:replaced|traded(?: in)?|swapped|ditched|dropped|left(?!.* with )|gave up"
        r"|quit) (?P<old>.+?) (?:in )?(?:with|for|in favou?r of|to join)(?P<new> .+)(?P<verb>)",
        r"am off (?P<old>.+?) and on(?P<new> .+)(?P<verb>)",
        r"(?P<verb>)(?P<new>.+?),? instead of (?P<old>.+)",
    )
]
OVER = re.compile(
    r",? (?:over|rather than|(?:more|better) than|than)(?! \d) |, not |(?<!prefer) to "
)

_FOND = r"(?:an? )?(?:(?:big|huge|great|massive|much of a|die-?hard|lifelong) )?"
LIKES = re.compile(
    r"(?:(?P<firm>prefers?|would (?:rather|prefer)|favou?rs?)"
    r"|(?:like|love|enjoy|adore|appreciate)s?|care for"
    rf"|am (?:into|fond of|keen on|passionate about|crazy about|obsessed with|{_FOND}fan of))"
    r" (?:to |it when )?(?P<rest>.+?)"
    r"(?P<best> (?:better|best|more|(?:the )?most)(?P<than> than .+)?)?$"
    rf"|am {_FOND}(?P<thing>(?!(?:an? )?(?:morning|night|evening)).+)"
    r" (?:fan|lover|person|enthusiast|addict|buff)$"
)
WANTS = re.compile(r"(?:want|need|would like)s? (?!to |an? )")
WISHES = re.compile(
    r"(?:(?:want|plan|hope|intend|need|would like|would love|wish|dream)s?|might|may|will|could"
    r"|am (?:thinking|considering|planning|hoping|going to|about to|moving|looking|applying|saving"
    r"|interviewing|trying to|getting)|applied|almost|nearly)\b"
)
PAST = re.compile(
    r"(?:was|were|had|did|went|saw|met|ran|won|ate|drank|took|spent|grew|flew|drove|wrote|came|gave"
    r"|tried|have been to|(?:have )?(?!need|feed|breed|speed)[a-z]{2,}ed)\b"
)
QUALIFIER = re.compile(
    r" (?=(?:for|on|in|at|when|whenever|during|with|without|if|before|after|every|unless|except"
    r"|while|until|about) )"
)


class Frame(NamedTuple):
    """A predicate that gives a value to a known attribute. The value follows the match."""

    pattern: re.Pattern[str]
    slot: str
    values: Values


_HIRED = (
    r"(?:have )?(?:(?:started|got|took|accepted|landed|began|found|have|start) (?:an? |my )?"
    r"(?:job|role|position|work|working)|(?:took|accepted) an offer)"
)
_JOINED = r"(?:have )?(?:joined|started at) (?!an? |the |my |night|\d)"
_FRAMES: list[tuple[str, str, Values]] = [
    (r"(?:lives?|living|am living) with\b", "@household", "cued"),
    (r"(?:lives?|resides?|living|am (?:living|based|located)|have (?:lived|been living)"
     r"|(?:have )?settled) (?:in|at) |(?:have )?(?:moved|relocated|emigrated|became)"
     r"(?: back| house| over)? (?:to|into(?= an? | the | my | our )) ",
     "@home", "one"),
    (r"(?:works?|working|am (?:working|employed)|have (?:worked|been working)|am an employee"
     rf"|{_HIRED}|(?:got|was) hired) (?:at|for|by|of)\b"
     r"(?! (?:night|home|weekends|\d|.*\b(?:desk|table|pace)$))"
     rf"|{_HIRED} (?:with|from) ",
     "@employer", "one"),
    (_JOINED, "@member", "many"),
    (rf"(?:works?|working|am (?:working|employed)|{_HIRED}|started|qualified"
     r"|(?:have )?retrained|(?:got|was) hired(?: \S+)?) as (?!\w+ as )"
     r"|(?:(?:got|was|have been|been) )?promoted to "
     r"|(?:have )?moved into (?!an? |the |my |our )",
     "job", "cued"),
    (r"(?:works?|working|am working) in (?!an? |the )", "@field", "cued"),
    (r"(?:study|studies|am studying|am enrolled) at |(?:have )?transferred to (?!the )"
     r"|(?:go to|attend) (?=.+ (?:high|school|college|university|academy)$)",
     "@school", "cued"),
    (r"was born (?:in )?(?=\d{4}$)", "@birth year", "fixed"),
    (r"was born on ", "birthday", "fixed"),
    (r"was born (?:and raised )?in ", "@birthplace", "fixed"),
    (r"(?:am|come|comes|hail)(?: originally)? from |(?:grew up|was raised|was brought up) in "
     r"|originally from ", "@origin", "fixed"),
    (r"(?:am(?: aged)?|(?:have )?turned) (?=\d{1,3}(?: years?(?: old| of age)?)?$)",
     "@age", "one"),
    (r"am (?=\d.*(?:tall|cm|feet|foot|ft|'))", "height", "fixed"),
    (r"(?:weighs?|am down to|am up to) (?=\d)", "@weight", "one"),
    (r"am (?:called|named) ", "name", "fixed"),
    (r"(?:go by|(?:call|address|refer to) me(?: as)?|(?:prefer|like) (?:to be|being) called) "
     r"(?!(?:for|on|in|at|if|when|after|before|about|by|during|back|instead|between|with)\b)",
     "name", "one"),
    (r"(?:(?:have )?(?:been|travell?ed|flown)|went|flew) to |(?:have )?visited "
     r"|(?:got|came) back from |(?:spent(?: .+)?|was|lived|holidayed) in ", "@visit", "many"),
    (r"have (?=\d+ (?!years?\b|months?\b)[a-z]+$)", "@count", "one"),
]  # fmt: skip
FRAMES = [Frame(re.compile(pattern), slot, values) for pattern, slot, values in _FRAMES]
