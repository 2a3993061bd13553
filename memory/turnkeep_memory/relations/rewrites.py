"""Rewrites the many ways to say a thing into the one that the classifier reads."""

import re
from typing import TypeAlias

from turnkeep_memory.relations.phrasing import HELPER, ORDINAL, PERSON, any_of

Rewrites: TypeAlias = list[tuple[re.Pattern[str], str]]


def rewrite(rules: Rewrites, text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _rewrites(*rules: tuple[str, str]) -> Rewrites:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


SPELLING = _rewrites(
    (r"\blet's\b", "please"),
    (r"\b(dr|mr|mrs|ms|prof|st)\.", r"\1"),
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
        r"\b(my|an?|new|work|android|samsung|pixel) (?:cell |mobile )?phone\b"
        r"(?! number| call| is [+(\d])",
        r"\1 smartphone",
    ),
    (r"\b(?:changed|switched) jobs\W+(?:and )?(?:i am|am) (?:now )?(?:at|with)\b", "now work at"),
    (r"\b(of \w+|have \w+) boys\b", r"\1 sons"),
    (r"\b(of \w+|have \w+) girls\b", r"\1 daughters"),
    (r"\bdriver's\b", "driving"),
)


_BECAME = any_of(
    """changed, moved, switched, increased, decreased, dropped, risen, rose, grown, grew, raised,
    lowered, reduced, cut, pushed, pushed back, rescheduled, postponed, updated, extended, improved,
    went up, went down, gone up, gone down, upgraded, bumped, renamed, shifted"""
)
_OVER = any_of(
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
    (r"^(?:we|(?:my|our) (?:company|team)) (?:is|are) (?:based|located) in ", "my office is in "),
    (r"^(?:my|our|the) (?:team|company|startup) (?:has )?(?:moved|relocated) to ",
     "we switched to "),
    (r"^(?:my|our|the) (?:team|company|family|startup) (?!\w+ (?:is|has)\b|is\b|name\b|size\b)",
     "we "),
    (r"^(?:there are|we are) (\d+) (?:people|of us) (?:on|in) (?:my|our|the) (\w+)",
     r"my \2 size is \1"),
    (rf"^(?!(?:i|we|my|our|the|he|she|have|and) )(\w+ (?:has|was|is) (?:been )?{_BECAME}) ",
     r"the \1 "),
    (rf"^({_THING}) (?:(?:has|have|was|been|got|is) )*{_BECAME}(?: from .+?)? to ",
     r"\1 became "),
    (rf"^(?:(?:i|we) )?(?:have )?(?:{_BECAME}|change|update|move) ({_THING})(?: from .+?)? to ",
     r"\1 is "),
    (rf"^(?:i|we) (?:have )?{_BECAME} ([a-z]+) to (?=\d)", r"the \1 is "),
    (r"^the (?:best|easiest|quickest) way to (\w+(?: hold of| in touch with)?) me is (.+)",
     r"i prefer \1 \2"),
    (rf"^(?!i |we |my |our )(.+?) {_BEST}\b(?: for (?:me|us)\b)?", r"i prefer \1 "),
    (r"^(?!i |we |my |our )(.+?) (?:is|are) ((?:my|our) .+)", r"\2 is \1"),
    (r"^(?!i |we |my |our )(.+?) is (?:something|what|how) (i .+)", r"\2 \1"),
    (r"^(?!i |we |my |our )(.+?) (?:is|are) not (?:for me|my thing)$", r"i do not like \1"),
    (r"^(?!i |we |my |our )(.+?) is the (?:best|easiest|quickest) way to \w+ me$", r"i prefer \1"),
    (rf"^(?:i|we) (?:have|got|see) an? (?:different )?({HELPER}),? (?=\w)(?!in |at |who |for )",
     r"my \1 is "),
    (rf"^my (?!{PERSON} )(.+?) (?:has |is |was |got )?{_OVER}$", r"i no longer have \1"),
    (r"^my ((?:room|flat|house)mate) (?:has )?(?:moved out|left)", r"i no longer have \1"),
    (r"^(?:i|we) (?:have )?(?:rewrote|rewritten|ported|rebuilt) ((?:my|our|the) .+?)"
     r" (?:in|to|with) ", r"\1 is "),
    (r"^i (?:have )?(?:cut|dyed) (my hair) ", r"\1 is "),
    (r"^we are an? (\d+)[ -]person (\w+)$", r"my \2 size is \1"),
    (r"^i am an? (\w+) (?:resident|local)$", r"i live in \1"),
    (r"^my (?:preferred|go-to) (.+?) (?:is|are) (.+)", r"i prefer \2 \1"),
    (r"^my (?:preference|preferred) is (?:for )?", "i prefer "),
    (r"^my (.+?) of choice is (.+)", r"i prefer \2 \1"),
    (r"^my (?:hobby|hobbies|passion|favou?rites?) (?:is|are|includes?) ", "i like "),
    (r"^my (?:home|house) is (in|at) ", r"i live \1 "),
    (r"^my (?:home|city) is ", "i live in "),
    (r"^(?!i |we )(.+) is (?:home(?: for me)?|where (?:i|we) live)$", r"i live in \1"),
    (r"^my employer is ", "i work at "),
    (r"^my (?:job|occupation|profession|role|(?:job )?title|position) is (?:as )?", "i work as "),
    (r"^my (?:birthplace|place of birth) is ", "i was born in "),
    (r"^(?:i|we) (?:have|got) an? ((?:\w+ )?(?:number|address|e-?mail))[:,]? (?=\S*[\d@])",
     r"my \1 is "),
    (r"^(?:i|we) (?:have )?(?:switched|changed) to (?=dr )", "my doctor is "),
    (rf"^(?:my|our) ({ORDINAL}) (?:baby|child) (?:was born|arrived)",
     r"we had our \1 child"),
    (r"^(?:my|our) (dog|cat) is (an? \w+(?: \w+)?)$", r"i have \2 \1"),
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
    (r"^(?:do not|never) eat (?:any )?meat or fish$", "am vegetarian"),
    (r"^(?:do not|never) eat (?:any )?animal products$", "am vegan"),
    (r"^(?:am unable to|do not know how to|never learn(?:ed|t) (?:how )?to) ", "can not "),
    (r"^(?:know how to|(?:have )?learn(?:ed|t) (?:how )?to) ", "can "),
    (r"\bdrink(?:ing)?$", "drink alcohol"),
    (r"^am (not )?an? (.+) (?:owner|user)$", r"do \1have \2"),
    (r"^am fluent in (.+)", r"speak \1 fluently"),
    (r"^am an? (\w+(?: \w+)?) (?:student|major)(?= at )", r"study \1"),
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
    (r"^(?:have )?passed my (?:driving|road) test|^got my (?:driv\S+ )?licen[cs]e$",
     "can drive"),
    (r"^(?:have )?(?:found|got|landed|accepted) an? (?:job|offer)$", "work for someone"),
    (r"^(?:have )?majored in ", "have a degree in "),
    (r"^(?:support|root for|cheer for) ", "like "),
    (r"^need (?=glasses|a wheelchair|hearing aids)", "use "),
    (r"^(?:have )?(?:broke|broken|split) up\b(?! (?:an?|the|my|our) ).*", "breakup"),
    (r"^runs? (?=(?:an?|the|our|my) (?!(?:half[ -])?marathon|mile|\d))", "manage "),
    (r"^am (?:retired|a retiree|a pensioner)$", "do not work as anyone"),
    (r"^(?:am looking|am searching|am hunting) for (?:an? job|work)\b", "job hunt"),
    (r"^have never left the country", "have never been abroad"),
    (r"^work for myself$", "am self-employed"),
    (r"^(?:have )?(?:finished|completed) (?:university|college|school|my degree)$", "graduated"),
    (r"^have never been (?=abroad|overseas)", "have never been to "),
    (r"^am (?:down|up) to (?=\d+ (?!kg|kilo|lb|pound|stone)[a-z]+$)", "have "),
    (r"^(?:became|have become|turned) (?!\d)", "am "),
    (r"^am an? (?:great|good|keen) (cook|swimmer|driver|runner|dancer|singer)$", r"\1"),
    (r"^(?:have )?(?:died|passed away|was put down)\b.*", "died"),
    (r"^(?:have )?(?:switched|migrated|upgraded|downgraded|changed|converted|transitioned|went|gone"
     r"|switch|am switching|change)(?: over| back| everything| things)?(?: (\w+s))? to "
     r"(?:be(?:ing)? )?(?<!went to )(?<!gone to )", r"use \1 "),
    (r"^(?:have )?(?:went|gone) back to ", "use "),
    (r"^(?:like|prefer|tend) to (?:get|wake) up early$", "am an early riser"),
    (r"^(?:like|prefer|tend) to stay up late$", "am a night owl"),
    (r"^(?:have )?(?:moved|rewrote|rewritten|ported) (?:everything|it all|things|over) (?:to|in) ",
     "use "),
    (r"^(?:have )?(?:switched|changed|moved) (?:jobs|companies|employers) to ", "work at "),
    (r"^(?:have )?(?:started|began|begun|taken up|took up|picked up|am back to|am back on|resumed)"
     r" (?:to )?(?!(?:an? |my )?(?:job|role|position)|at |as |with )", ""),
    (rf"^(?:have )?(?:had|adopted|welcomed|got|gave birth to) (?:our|my|a) ({ORDINAL}) baby\b",
     r"had our \1 child"),
    (r"^(?:have )?(?:had|welcomed|gave birth to) (?=(?:an?|our|my|the) (?:baby|son|daughter))",
     "have "),
    (r"^(?:have )?(?:adopted|bought|got|purchased|rescued) (?=an? |\d|the )"
     r"(?!a (?:house|home|flat|job))", "have "),
)  # fmt: skip
