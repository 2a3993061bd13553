"""The phrasings that the classifier recognises, as patterns over lower-case text.

A predicate is a clause without its subject, with "am", "have" and "do" in the first person.
"""

import re
from typing import NamedTuple, TypeAlias

from turnkeep.engine.formation.relations.claims import Values

Rewrites: TypeAlias = list[tuple[re.Pattern[str], str]]


def _any(words: str) -> str:
    return "(?:" + "|".join(" ".join(word.split()) for word in words.split(",")) + ")"


def _cue(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b{_any(words)}\b")


def _rewrites(*rules: tuple[str, str]) -> Rewrites:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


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

SPELLING = _rewrites(
    (r"\b(?:can't|cant|cannot)\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"(?<=\w)n't\b|(?:(?<=\bdo)|(?<=\bdoes)|(?<=\bdid))nt\b", " not"),
    (r"\b(?:i'm|im)\b", "i am"),
    (r"'re\b", " are"),
    (r"'ve\b", " have"),
    (r"'ll\b", " will"),
    (r"'d\b", " would"),
    (r"\b(it|that|he|she|name)'s\b", r"\1 is"),
    (r"\blet's\b", "please"),
    (r"\b(dr|mr|mrs|ms|prof|st)\.", r"\1"),
    (r"\bhave got (?!to\b)", "have "),
    (r"(?<=\d),(?=\d{3})", ""),
    (r"(?<=\d)(?:st|nd|rd|th|:00)(?![\d:])", ""),
    (r"(?<=\d) ?([ap])\.?m\b\.?", r" \1m"),
    (r"(?<=\d)-?(mg|kg|km|cm|gb|lbs?|years?)\b", r" \1"),
    (r"\$", " dollar "),
    (r"€", " euro "),
    (r"£", " gbp "),
    (r"\bwith no\b", "without"),
    (r"\bone of my favou?rites?(?: things(?: to do)?| hobbies| pastimes)?", "my hobby"),
    (r"\btwice\b", "2 times"),
    (r"\b(?:little|kid|baby) (?=brother|sister)", "younger "),
    (r"\bbig (?=brother|sister)", "older "),
    (r"\bmore of an? ", "a "),
    (
        r"\b(my|an?|new|work|android|samsung|pixel) (?:cell |mobile )?phone\b(?! number| call| is [+(\d])",
        r"\1 smartphone",
    ),
    (r"\bdriver's\b", "driving"),
)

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
    transferred, converted, transitioned, actually, correction, i meant, scratch that, make that,
    on second thoughts?, moved, relocated, rescheduled, renamed, pushed, postponed, rewrote,
    rewritten, ported, rebuilt,
    (?:starting|as of|effective|beginning|from) (?:next|this|today|tomorrow|now|on|[a-z]+day)"""
)
NOW = _cue(
    """now, these days, nowadays, currently, at the moment, lately, new, bought, (?:just )?got an?(?! job| part), different, updated?,
    increased, decreased, raised(?! in| by| on), lowered, reduced, dropped to, (?:up|down|grown|grew) to,
    (?:went|gone) (?:up|down), turned"""
)
BEGAN = _cue(
    """again, recently, finally, started, began, begun, became, become, got, took up, taken up,
    picked up, joined, adopted, went(?! to), gone, learn(?:ed|t), passed, developed, diagnosed,
    found, landed, accepted, hired, graduated, broke up, split up, gave birth, cut, retrained,
    had (?:a|the|our)(?: [a-z]+)? (?:baby|child|son|daughter),
    grown to, come to, back (?:to|on|in|at), just(?= [a-z]+ed| had| ran| came), yesterday, today,
    (?:last|this) (?:week|weekend|month|year|night|[a-z]+day), since"""
)
_PERIOD = _any("week, weekend, month, year, night, morning, spring, summer, autumn, fall, winter")
WHEN = re.compile(
    rf"\b(?:(?:starting|as of|effective|beginning|from|since) )?"
    rf"(?:(?:last|this|next) (?:{_PERIOD}|[a-z]+day)|yesterday|today|tomorrow"
    r"|(?:an?|a few|a couple of|\d+) (?:day|week|month)s? ago)\b|\bsince \w+$"
)
LONG_AGO = _cue(
    """years ago, as a (?:child|kid|teen|teenager|student), when i was, growing up, back then,
    formerly, previously, in the past, (?:in|until) (?:19|20)[0-9][0-9]"""
)
NO_MORE = _cue("no longer, any ?more, any longer, no more")
ASIDES = _cue(
    """from now on, going forward, moving forward, from here on, in (?:the )?future, these days,
    nowadays, at the moment, right now, for now, as of now, now, currently, lately, recently,
    finally, actually, again, also, too(?! [a-z]), as well, instead(?! of), any ?more, any longer,
    just, really, very, quite, pretty, truly, absolutely, definitely, totally, completely, fully,
    strictly, strict, extremely, super, highly, deeply, simply(?= ), always, usually, often, generally,
    normally, typically, mostly, mainly, primarily, regularly, still, officially, honestly,
    basically, happily, at all, whatsoever, for good, altogether, by the way, btw, fyi, in general,
    (?:if|when|whenever|where) (?:possible|you can|i can), in my (?:free|spare) time, for fun,
    as a hobby, in my life, all the time, only, exclusively, a lot, so much, brand(?= new),
    (?<!brand )new(?! york| zealand| delhi| jersey| orleans| mexico| relic| to)"""
)
OPENERS = re.compile(
    r"^(?:\W|(?:oh|ok|okay|well|so|yes|hey|hi|and|but|update|correction|sorry|note|remember"
    r"|good news|scratch that|on second thoughts?|i changed my mind|i have changed my mind"
    r"|change of plans?|it turns out|turns out|i think|i meant|that(?= i | my | we ))\b)+"
)

_VERBS = """am, have, had, live, work, like, love, hate, prefer, enjoy, use, own, drive, play, speak,
    bought, got, moved, started, joined, switched, took, went, became, do not, never, now, will"""
CONTINUES = re.compile(rf"{_any(_VERBS)}\b")
CLAUSE_BREAK = re.compile(
    r"[;!?—–]|\.(?= |$)|: (?![+(\d])| - |,? (?:but|because|although|though|so(?= i | we | please )) "
    r"|,? (?:and|while) (?=(?:i(?! (?:broke|split|got|are|have been)\b)|we|it|she|he|please)\b"
    r"|(?:my|our) \w+ (?:is|are|has|\w+s)\b)|, (?=(?:e-?mail|text|call|message|ping) me\b)"
    rf"|,? and (?={_any(_VERBS)} )|, (?=(?:i|we|my|our|it|that|she|he|please|use|now)\b)"
)

ORDER = re.compile(
    r"(?:(?:can|could|would|will) you |you (?:can|should|must|may) |feel free to |please "
    r"|(?:i|we) (?:want|need|would like|prefer|like) you to |make sure (?:to|you) )+"
)
_GIVE = """use, keep, give, show, include, add, provide, put, make, book, pick, choose, get, be,
    stick to, stick with, go with, display, list, express, quote, format, write, set, reserve"""
GIVE = re.compile(
    rf"^((?:do not |never |stop )?)(?:{_any(_GIVE)}(?:ing)?|(?:us|giv|includ|provid|writ)ing)\b"
)
COMMAND = re.compile(
    _any(
        _GIVE
        + """, do not, never, no, stop, avoid, skip, send, call, e-?mail, text, contact, reach,
        reply, answer, respond, speak, talk, address, refer, schedule, ping, message, notify,
        remind, explain, cc, ship, deliver, bill, charge, switch, change, leave, drop, suggest,
        recommend, cite, sign, phone, ring, tell, ask, default to, summari[sz]e, translate, order"""
    )
    + r"\b(?! (?:is|are|gets|works)\b)"
)

SOLE = _any(
    """wife, husband, spouse, partner, girlfriend, boyfriend, fianc[eé]e?, mother, mom, mum, father,
    dad, manager, boss, supervisor, doctor, gp, dentist, therapist, landlord, accountant, lawyer,
    assistant, vet, coach, trainer, ceo, cto, lead, advisor, adviser, mentor, pcp, physician"""
)
CROWD = _any("friend, colleague, coworker, cousin, neighbou?r, client, student, uncle, aunt")
_OTHERS = _any(
    """son, daughter, kid, child, children, baby, brother, sister, sibling, parent, grandmother,
    grandma, grandfather, grandpa, grandson, granddaughter, niece, nephew, roommate, flatmate, ex,
    dog, puppy, cat, kitten, rabbit, hamster, parrot, horse, pet, twin, oldest, eldest, youngest"""
)
PERSON = rf"(?:{SOLE}|{CROWD}|{_OTHERS})s?(?:-in-law)?"
_MODIFIER = _any(
    """older, younger, oldest, eldest, youngest, little, big, baby, best, other, twin, late, old,
    ex, former, step, half, first, second, line, team, tech, account, family, primary care"""
)
SOMEONE = rf"(?P<role>(?:{_MODIFIER}[ -])?{PERSON})(?![\w-])"
ABOUT_SOMEONE = re.compile(rf"(?:my|our) {SOMEONE}(?P<owns>'s?)?,? (?P<rest>.+)")
MENTIONED = re.compile(rf"\b(?:my|our) ({PERSON}|car)\b")

_BECAME = _any(
    """changed, moved, switched, increased, decreased, dropped, risen, rose, grown, grew, raised,
    lowered, reduced, cut, pushed, pushed back, rescheduled, postponed, updated, extended, improved,
    went up, went down, gone up, gone down, upgraded, bumped, renamed, shifted"""
)
_OVER = _any(
    "healed, ended, expired, over, gone, closed, cured, cleared up, stolen, cancell?ed, paid off"
)
_THING = r"(?:my|our|the) [\w' -]+?"
_BEST = r"(?:is|are|works?|suits?)(?: me)? (?:the )?(?:best|better|easiest|ideal|preferred)"
CLAUSES = _rewrites(
    (r"^(?:my \w+|\w+) and i ", "we "),
    (rf"^my {PERSON} (?:has )?{_BECAME} (my .+?)(?: from .+?)? to ", r"\1 is "),
    (r"^(?:i|we) (?:am|are|got) married to (\w+)$", r"my spouse is called \1"),
    (r"^i have (\w+) (eyes|hair)$", r"my \2 is \1"),
    (r"^(?:you can |please )?(?:reach|contact|e-?mail) me (?:at|on) (?=\S+@)", "my email is "),
    (r"^(?:you can |please )?(?:reach|contact|call) me (?:at|on) (?=[+(\d][\d ()-]{6})",
     "my number is "),
    (r"^(?:my|our|the) (team|company) (?:has|is|is up to|has grown to|grew to) (\d+)\b.*",
     r"my \1 size is \2"),
    (r"^(?:my|our|the) (?:team|company|family|startup) (?!is\b|name\b|size\b)", "we "),
    (r"^(?:there are|we are) (\d+) (?:people|of us) (?:on|in) (?:my|our|the) (\w+)",
     r"my \2 size is \1"),
    (rf"^(?!(?:i|we|my|our|the|he|she|have|and) )(\w+ (?:has|was|is) (?:been )?{_BECAME}) ",
     r"the \1 "),
    (rf"^({_THING}) (?:(?:has|have|was|been|got|is) )*{_BECAME}(?: from .+?)? to ",
     r"\1 became "),
    (rf"^(?:(?:i|we) )?(?:have )?(?:{_BECAME}|change|update|move) ({_THING})(?: from .+?)? to ",
     r"\1 is "),
    (r"^the (?:best|easiest|quickest) way to (\w+(?: hold of| in touch with)?) me is (.+)",
     r"i prefer \1 \2"),
    (rf"^(?!i |we |my |our )(.+?) {_BEST}\b(?: for (?:me|us)\b)?", r"i prefer \1 "),
    (r"^(?!i |we |my |our )(.+?) (?:is|are) ((?:my|our) .+)", r"\2 is \1"),
    (r"^(?!i |we |my |our )(.+?) is (?:something|what|how) (i .+)", r"\2 \1"),
    (r"^(?!i |we |my |our )(.+?) (?:is|are) not (?:for me|my thing)$", r"i do not like \1"),
    (r"^(?!i |we |my |our )(.+?) is the (?:best|easiest|quickest) way to \w+ me$", r"i prefer \1"),
    (rf"^(?:i|we) (?:have|got|see) an? (?:different )?({SOLE}),? (?=\w)(?!in |at |who |for )",
     r"my \1 is "),
    (rf"^my (?!{PERSON} )(.+?) (?:has |is |was |got )?{_OVER}$", r"i no longer have \1"),
    (r"^my ((?:room|flat|house)mate) (?:has )?(?:moved out|left)", r"i no longer have \1"),
    (r"^(?:i|we) (?:have )?(?:rewrote|rewritten|ported|rebuilt) ((?:my|our|the) .+?) (?:in|to|with) ",
     r"\1 is "),
    (r"^i (?:have )?(?:cut|dyed) (my hair) ", r"\1 is "),
    (r"^we are an? (\d+)[ -]person (\w+)$", r"my \2 size is \1"),
    (r"^i am an? (\w+) (?:resident|local)$", r"i live in \1"),
    (r"^my (?:preferred|go-to) (.+?) (?:is|are) (.+)", r"i prefer \2 \1"),
    (r"^my (?:preference|preferred) is (?:for )?", "i prefer "),
    (r"^my (.+?) of choice is (.+)", r"i prefer \2 \1"),
    (r"^my (?:hobby|hobbies|passion|favou?rites?) (?:is|are|includes?) ", "i like "),
    (r"^my (?:home|house|home town now) is (in|at) ", r"i live \1 "),
    (r"^my (?:home|city) is ", "i live in "),
    (r"^(?!i |we )(.+) is (?:home|where (?:i|we) live)$", r"i live in \1"),
    (r"^my employer is ", "i work at "),
    (r"^my (?:job|occupation|profession|role|(?:job )?title|position) is (?:as )?", "i work as "),
    (r"^my (?:birthplace|place of birth) is ", "i was born in "),
    (r"^(?:i|we) (?:have|got) an? ((?:\w+ )?(?:number|address|e-?mail))[:,]? (?=\S*[\d@])", r"my \1 is "),
    (r"^(?:i|we) (?:have )?(?:switched|changed) to (?=dr )", "my doctor is "),
    (rf"^(?:my|our) ({'|'.join(ORDINALS)}) (?:baby|child) (?:was born|arrived)", r"we had our \1 child"),
    (r"^my age is ", "i am "),
    (r"^my home ?town is ", "i am from "),
    (r"^my weight is ", "i weigh "),
    (r"^my (?:nickname is|friends call me) |^(?:everyone|people) calls? me ", "i go by "),
    (r"^(?:i|we) report (?:directly )?to ", "my manager is "),
    (r"^(?!i |we )(\w+) manages me$", r"my manager is \1"),
    (rf"^(?:i|we) have an? ({PERSON}),? (?:named|called|whose name is) ", r"my \1 is called "),
    (rf"^(?:i|we) have an? (\d+)[ -]years?[ -]old ({PERSON})$", r"my \2 is \1"),
    (r"^(?!i |we )(.+?) (?:scares?|terrif(?:y|ies)|frightens?) me$", r"i am afraid of \1"),
)  # fmt: skip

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

_QUIT = _any(
    """quit, stopped, stop, gave up(?: on)?, given up(?: on)?, sold, cancell?ed, dropped(?: out of)?,
    left, got rid of, gotten rid of, ditched, deleted, cut out, came off, come off, am off,
    am done with, am over, got over, gotten over, overcame, outgrew, outgrown, grew out of,
    grown out of, recovered from, resigned from, retired from, moved out of, moved away from,
    moved off, paid off, closed, gave away, rehomed, uninstalled, unsubscribed from, abandoned,
    finished, completed, lost(?= my| our), used to, shaved off, kicked, ended, retired(?= our| the)"""
)
QUIT = re.compile(rf"(?:have )?{_QUIT} (?!\d)")
NOT = re.compile(
    r"(?:(?P<verb>am|have|was) |(?:do|did|can|will|would|should|must) )?"
    r"(?:not|never|no longer|no more|no|0) (?:ever )?"
)
_ORDINAL = "|".join(ORDINALS)
PREDICATES = _rewrites(
    (r"^(?:is|are)\b", "am"),
    (r"^has\b", "have"),
    (r"^does\b", "do"),
    (r"^am an only child", "have no siblings"),
    (r"^am (?:an? |the )?(?:parent|mother|father|mom|mum|dad) (?:of|to) (\d+)$", r"have \1 kids"),
    (r"^am (?:an? |the )?(?:parent|mother|father|mom|mum|dad) (?:of|to) ", "have "),
    (r"^(?:am|became) an? (?:parent|mother|father|mom|mum|dad)$", "have kids"),
    (r"^am (?:childless|child-?free)", "have no kids"),
    (r"^am (?:an? )?(?:teetotal\w*|sober|non-?drinker)$", "do not drink"),
    (r"^(?:got|have been|am) sober\b.*", "quit drinking"),
    (r"^am (?:an? )?non-?smoker", "do not smoke"),
    (r"^(?:am|eat|went|have gone|follow an?) (\w+)[ -]free(?: diet)?$", r"do not eat \1"),
    (r"^(?:avoid|stay away from|steer clear of|skip|leave out|omit) ", "do not "),
    (r"^can not (?:have|tolerate|digest) ", "do not eat "),
    (r"^(?:do not|never) eat (?:any )?meat(?: or fish)?$", "am vegetarian"),
    (r"^(?:do not|never) eat (?:any )?animal products$", "am vegan"),
    (r"^(?:am unable to|do not know how to|never learn(?:ed|t) (?:how )?to) ", "can not "),
    (r"^(?:know how to|(?:have )?learn(?:ed|t) (?:how )?to) ", "can "),
    (r"\bdrink(?:ing)?$", "drink alcohol"),
    (r"^am (not )?an? (.+) (?:owner|user)$", r"do \1have \2"),
    (r"^am an? (native )?(\w+) speaker$", r"speak \1\2"),
    (r"^(?:hate|dislike|detest|loathe|despise|can not (?:stand|bear))s? ", "do not like "),
    (r"^(?:have )?(?:gone off|went off|lost interest in) ", "no longer like "),
    (r"^(?:have )?(?:grown|come|started|begun) to (?=like|love|enjoy|prefer)", ""),
    (r"^would rather not ", "do not want "),
    (r"^prefer not to ", "do not want "),
    (r"^live (?:alone|by myself|on my own)", "do not live with anyone"),
    (r"^(?:have )?moved in with ", "live with "),
    (r"^(?:am (?:unemployed|jobless|between jobs|out of work)|do not (?:work|have a job))$",
     "do not work for anyone"),
    (r"^(?:(?:have )?(?:lost|quit|left) my job|(?:got|was|have been) (?:laid off|fired|let go|made "
     r"redundant)|resigned)(?: (?:at|from|by|with) (.+))?$", r"no longer work for \1"),
    (r"^(?:have )?retired$", "no longer work as anyone"),
    (r"^(?:have )?passed my (?:driving|driver's|road) test|^got my (?:driv\S+ )?licen[cs]e$",
     "can drive"),
    (r"^(?:have )?(?:found|got|landed|accepted) an? (?:job|offer)$", "work for someone"),
    (r"^(?:have )?majored in ", "have a degree in "),
    (r"^(?:support|root for|cheer for) ", "like "),
    (r"^need (?=glasses|a wheelchair|hearing aids)", "use "),
    (r"^(?:have )?(?:broke|broken|split) up\b.*", "breakup"),
    (r"^runs? (?=(?:an?|the|our|my) (?!(?:half[ -])?marathon|mile|\d))", "manage "),
    (r"^am (?:retired|a retiree|a pensioner)$", "do not work as anyone"),
    (r"^(?:am looking|am searching|am hunting) for (?:an? job|work)\b.*", "job hunt"),
    (r"^have never left the country", "have never been abroad"),
    (r"^work for myself$", "am self-employed"),
    (r"^(?:have )?(?:finished|completed) (?:university|college|school|my degree)$", "graduated"),
    (r"^have never been (?=abroad|overseas)", "have never been to "),
    (r"^am (?:down|up) to (?=\d+ (?!kg|kilo|lb|pound|stone)[a-z]+$)", "have "),
    (r"^(?:became|have become|turned) (?!\d)", "am "),
    (r"^am an? (?:great|good|keen) (cook|swimmer|driver|runner|dancer|singer)$", r"\1"),
    (r"^(?:have )?(?:died|passed away|was put down|ran away)\b.*", "died"),
    (r"^(?:have )?(?:switched|migrated|upgraded|downgraded|changed|converted|transitioned|went|gone"
     r"|switch|am switching|change)(?: over| back| everything| things)?(?: (\w+s))? to "
     r"(?:be(?:ing)? )?(?<!went to )(?<!gone to )", r"use \1 "),
    (r"^(?:have )?moved (?:everything|it all|things|over) to ", "use "),
    (r"^(?:have )?(?:switched|changed|moved) (?:jobs|companies|employers) to ", "work at "),
    (r"^(?:have )?(?:started|began|begun|taken up|took up|picked up|am back to|am back on|resumed)"
     r" (?:to )?(?!(?:an? |my )?(?:job|role|position)|at |as |with )", ""),
    (rf"^(?:have )?(?:had|adopted|welcomed|got|gave birth to) (?:our|my|a) ({_ORDINAL}) baby\b",
     r"had our \1 child"),
    (r"^(?:have )?(?:had|welcomed|gave birth to) (?=(?:an?|our|my|the) (?:baby|son|daughter))",
     "have "),
    (r"^(?:have )?(?:adopted|bought|got|purchased|rescued) (?=an? |\d|the )(?!a (?:house|home|flat|job))",
     "have "),
)  # fmt: skip
NTH = re.compile(rf"^(?:have )?(?:had|have|adopted|welcomed|got) (?:our|my|a) ({_ORDINAL}) (\w+)$")

SWAPS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<verb>(?:have )?(?:switched|moved|migrated|upgraded|downgraded|changed|went|relocated"
        r"|transferred|converted|switch)(?: \w+){0,2}?) from (?P<old>.+?)(?P<new> to .+)",
        r"(?P<verb>(?:have )?(?:switched|moved|migrated|upgraded|changed|relocated))"
        r"(?P<new> to .+?) from (?P<old>.+)",
        r"(?:have )?(?:replaced|traded(?: in)?|swapped|ditched|dropped|left|gave up|quit)"
        r" (?P<old>.+?) (?:in )?(?:with|for|in favou?r of|to join)(?P<new> .+)(?P<verb>)",
        r"(?P<verb>)(?P<new>.+?),? instead of (?P<old>.+)",
    )
]
OVER = re.compile(
    r",? (?:over|rather than|(?:more|better) than|than)(?! \d) |, not |(?<!prefer) to "
)

_FOND = r"(?:an? )?(?:(?:big|huge|great|massive|much of a|die-?hard|lifelong) )?"
LIKES = re.compile(
    r"(?:(?P<firm>prefers?|would (?:rather|prefer)|favou?rs?)|(?:like|love|enjoy|adore|appreciate)s?"
    rf"|care for|am (?:into|fond of|keen on|passionate about|crazy about|obsessed with|{_FOND}fan of))"
    rf" (?:to |it when )?(?P<rest>.+?)(?P<best> (?:better|best|more|(?:the )?most)(?P<than> than .+)?)?$"
    rf"|am {_FOND}(?P<thing>(?!(?:an? )?(?:morning|night|evening)).+) (?:fan|lover|person|enthusiast|addict|buff)$"
)
WANTS = re.compile(r"(?:want|need|would like)s? (?!to |an? )")
WISHES = re.compile(
    r"(?:(?:want|plan|hope|intend|need|would like|would love|wish|dream)s?|might|may|will|could"
    r"|am (?:thinking|considering|planning|hoping|going to|about to|moving|looking|applying|saving"
    r"|interviewing|trying to|getting)|applied|almost|nearly)\b"
)
PAST = re.compile(
    r"(?:was|were|had|did|went|saw|met|ran|won|ate|drank|took|spent|grew|flew|drove|wrote|came"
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


_POST = r"(?:an? |my )?(?:job|role|position|offer|work|working)"
_HIRED = r"(?:have )?(?:started|got|took|accepted|landed|began|found|have|start)"
FRAMES = [
    Frame(re.compile(pattern), slot, values)
    for pattern, slot, values in (
        (r"(?:lives?|living|am living) with\b", "@household", "cued"),
        (r"(?:lives?|resides?|living|am (?:living|based|located)|have (?:lived|been living)"
         r"|(?:have )?settled) (?:in|at) |(?:have )?(?:moved|relocated|emigrated|became)"
         r"(?: back| house| over)? (?:to|into) ", "@home", "one"),
        (r"am with (?!an? |my )|(?:works?|working|am (?:working|employed)|have (?:worked|been working)"
         rf"|am an employee|{_HIRED} {_POST}|(?:got|was) hired|started) (?:at|for|by|of|from)\b"
         rf"(?! (?:night|home|weekends|the office|\d))(?<!work from)(?<!works from)(?<!working from)"
         rf"|{_HIRED} {_POST} with |(?:have )?joined (?!an? |the |my )",
         "@employer", "one"),
        (rf"(?:works?|working|am (?:working|employed)|{_HIRED} {_POST}|started|(?:have )?retrained|(?:got|was) hired(?: \S+)?"
         r"|qualified) as |(?:(?:got|was|have been|been) )?promoted to ", "job", "cued"),
        (r"(?:works?|working|am working) in (?!an? |the )", "@field", "cued"),
        (r"(?:study|studies|am studying|am enrolled) at |(?:have )?transferred to ",
         "@school", "cued"),
        (r"was born (?:in )?(?=\d{4}$)", "@birth year", "fixed"),
        (r"was born on ", "birthday", "fixed"),
        (r"was born (?:and raised )?in ", "@birthplace", "fixed"),
        (r"(?:am|come|comes|hail)(?: originally)? from |(?:grew up|was raised|was brought up) in |originally from ",
         "@origin", "fixed"),
        (r"(?:am(?: aged)?|(?:have )?turned) (?=\d{1,3}(?: years?(?: old| of age)?)?$)",
         "@age", "one"),
        (r"am (?=\d.*(?:tall|cm|feet|foot|ft|'))", "height", "fixed"),
        (r"(?:weighs?|am down to|am up to) (?=\d)", "@weight", "one"),
        (r"am (?:called|named) ", "name", "fixed"),
        (r"(?:go by|(?:call|address|refer to) me(?: as)?|(?:prefer|like) (?:to be|being) called) "
         r"(?!(?:for|on|in|at|if|when|after|before|about|by|during|back|instead|between|with)\b)",
         "name", "one"),
        (r"(?:(?:have )?(?:been|travell?ed|flown)|went|flew) to |(?:have )?visited "
         r"|(?:got|came) back from |(?:spent .+|was|lived|holidayed) in ", "@visit", "many"),
        (r"have (?=\d+ (?!years?\b|months?\b)[a-z]+$)", "@count", "one"),
    )
]  # fmt: skip
