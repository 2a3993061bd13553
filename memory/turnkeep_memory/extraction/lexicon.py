"""The English word classes that the extraction rules are written in."""

import re

_CONTRACTIONS = [
    (re.compile(pattern), full)
    for pattern, full in {
        r"\bi'?m\b": "i am",
        r"\b(i|we)'?ve\b": r"\1 have",
        r"\b(i|we)'d\b|\b(i)d(?= like| love| rather| prefer)": r"\1\2 would",
        r"\b(i|we)'ll\b": r"\1 will",
        r"\b(we|you|they)'re\b": r"\1 are",
        r"\b(?:can'?t|cannot)\b": "can not",
        r"\bwon'?t\b": "will not",
        r"\b(do|does|did|is|are|was|were|has|have|had|[cw]ould|should)n'?t\b": r"\1 not",
        r"\b(what|where|when|who|how|that|there|here|it|he|she)'s\b": r"\1 is",
        r"\b(what|where|how)s\b": r"\1 is",
        r"\b(name|my birthday|my job)'s\b": r"\1 is",
        r"\bhave got\b(?! to)": "have",
    }.items()
]
_WORD = re.compile(r"[^\W\d_]+")
# "I", "im", "my" and "we" are also words of German, Dutch, Italian, and the Nordic and Slavic
# languages. These are the commonest of theirs that English lacks.
_FOREIGN = """
    der das ist es und ich nicht ein eine wir sind gibt habe het een en zijn hebben niet naar wonen
    gaan voor il che di sono miei mio un gli och jag det att har jeg og er ikke vi nie jest jak w z
    na jsme je se su de la le les el que
"""
_PREPOSITION = r"(?:^I|\b[Ii]m)(?= [A-Z][a-z])"  # "Im Sommer", "I Stockholm"
_ENGLISH = "i my we our the a an and to of in at for with is am are was have like love it you m ve"


def spell_out(text: str) -> str:
    """Return lower-case `text` without its contractions."""
    for pattern, full in _CONTRACTIONS:
        text = pattern.sub(full, text)
    return text


def any_of(words: str) -> str:
    """Return a pattern for any of the whole `words`, in which `_` stands for a space."""
    return r"\b(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


def is_english(text: str) -> bool:
    """Whether `text` has no sign of another language, or more signs of English.

    A capitalised word may be a name in any script. A short one may be inside one, like "de".
    """
    words, others, ours = _WORD.findall(text), _FOREIGN.split(), _ENGLISH.split()
    foreign = sum(1 + (len(word) > 2) for word in words if word in others)
    foreign += sum(not (word.isascii() or word[0].isupper()) for word in words)
    foreign += bool(re.search(_PREPOSITION, text))
    return not foreign or foreign < sum(word.lower() in ours for word in words)


AUXILIARY = any_of("""
    am is are was were do does did have has had can could will would shall should may might must
""")
COMMAND = any_of("""
    add answer ask book build buy calculate call cancel change check compare contact convert create
    describe design draft e-?mail explain find fix generate get give help implement let list make
    message order pay play provide put read recommend remind remove reply respond rewrite schedule
    search send set show solve speak start stop suggest summari[sz]e switch take tell text transfer
    translate turn update use write
""")
KIN = any_of("""
    (?:wife|husband|spouse|partner|(?:boy|girl)friend|fianc[eé]e?|ex|twin|baby|family|children)s?
    (?:step|grand)?(?:mother|father|mom|mum|dad|parent|son|daughter|kid|child)s? grandma grandpa
    (?:sister|brother|sibling|aunt|uncle|cousin|niece|nephew|friend|roommate)s?
    (?:boss|manager|colleague|co-?worker|neighbou?r|landlord|doctor|dentist|therapist)s?
    (?:dog|cat|pet|puppy|kitten|horse|rabbit|hamster)s?
""")
PAST = any_of("""
    \\w+[^e\\W]ed was were had did went got made took gave came saw met ran won lost left sent paid
    bought sold spent found put broke wrote built began grew ate drank flew drove been gone seen
""")

# What lasts, whatever else the message asks for.
ATTRIBUTE = any_of("""
    name pronouns age birthday hometown address e-?mail job employer major hobby time_?zone
    language diet zip_code postcode number
""")
TRAIT = any_of("""
    allergic intolerant vegan vegetarian diabetic pregnant married single divorced engaged retired
    [a-z]+-handed [a-z]+-free based_in years_old allerg(?:y|ies) diabetes asthma degree called named
""")
LIVING = any_of("live work_(?:at|as|for|in|from) study teach speak own drive report_to grew_up")
LIFE_EVENT = any_of("""
    moved(?!_(?:some|the|my|it|money|\\W?\\d)) relocated married divorced engaged graduated retired
    quit joined adopted died born promoted laid_off diagnosed switched upgraded gave_up broke_up
    became used_to started_(?:an?|at) stopped_(?!getting|receiving)\\w+ing sold changed_.+_to
""")
UNDERTAKING = any_of(
    "learning studying training expecting moving saving living working_(?:at|as|on)"
)
LIKING = any_of("like love enjoy prefer hate dislike adore can_not_stand")
HABIT = any_of("""
    always usually often sometimes every (?:week|satur|sun|mon|tues|wednes|thurs|fri)days weekends
    these_days no_longer any_?more again years? when_i_was one_day some_?day
""")

# What a speaker does in the conversation, rather than in life.
WANTING = any_of("""
    need needed want wanted wanna require wish would should must have_to could might may wonder
    wondering looking_(?:for|to|at|into) trying tried hoping asking curious ready waiting unable
    interested_in_(?:\\w+ing|an?|the) thinking considering feel_like in_the_mood
""")
MUSING = any_of("""
    think thought guess suppose believe(?!_in) know(?!_how) see understand agree mean meant said
    told asked appreciate thank hope bet assume noticed? reali[sz]ed? heard hear seem remember
    forgot have_no_(?:idea|preference) care mind choose repeat rate fancy last
""")
MOOD = any_of("""
    sorry glad happy sad fine good(?!_(?:at|with)) great ok sure confused lost stuck done back here
    tired hungry bored busy late excited thrilled grateful thankful lucky worried about_to
    cold flexible open_to in_town at_the an?_(?:\\w+_)?(?:customer|party)
""")
TROUBLE = any_of("""
    errors? bugs? issues? problems? trouble questions? fail\\w* crash\\w* declined blocked locked
    stuck pending missing stolen wrong expired charged refund\\w* yet timeouts? typos?
    keeps?_\\w+ing
    not_(?:\\w+_)?(?:work|show|load|arriv|receiv|appear|open|start|let|go(?:ne|ing)?_through)\\w*
""")
# Things that a task is done to. What is said of them seldom outlives the task.
TASK_OBJECT = r"\b(?:the|my|our|an?|this|that|some) (?:[\w-]+ ){0,2}" + any_of("""
    (?:card|account|payment|transaction|transfer|balance|bill|fee|order|package|purchase|item)s?
    (?:reservation|booking|ticket|alarm|reminder|list|(?<!zip_)code|function|script|file|query|table)s?
    (?:app|page|screen|button|password|pin|message|array|essay|answer)s? money cash
    dataframe component endpoint tests approach battery appointment
""")
# Steps of a task, which a user recounts to get help with it.
TASK_STEP = any_of("""
    (?:order|return|check|add|transferr?|click|enter|install|call|book|park)(?:ed)? sent paid
    received exchanged updated used arrive leave
""")

STANDING = any_of("""
    from_now_on from_here_on(?:_out)? (?:going|moving)_forwards? in_(?:the_)?future by_default
    (?:whenever|(?:every|each|any)_?time)(?=_(?:i|you|we)\\b) at_all_times ever_again
    (?:starting|as_of)_(?:today|tomorrow|next_\\w+)(?=,) in_all_(?:your|future)
""")
# How an assistant answers, or what it sends again and again.
REPLY = any_of("""
    answers replies responses explanations summaries reports invoices updates alerts e-?mails
    examples sources emojis? jargon bullet_points markdown metric imperial celsius fahrenheit
    spelling english units tabs spaces tone concise brief formal
""")
