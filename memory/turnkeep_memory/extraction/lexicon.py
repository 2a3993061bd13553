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


def spell_out(text: str) -> str:
    """Return lower-case `text` without its contractions."""
    for pattern, full in _CONTRACTIONS:
        text = pattern.sub(full, text)
    return text


def any_of(words: str) -> str:
    """Return a pattern for any of the whole `words`, in which `_` stands for a space."""
    return r"\b(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


AUXILIARY = any_of("""
    am is are was were do does did have has had can could will would shall should may might must
""")
COMMAND = any_of("""
    add adjust answer arrange ask assist book bring build buy calculate call cancel change check
    clear close compare confirm connect contact convert create debug define delete describe dim
    disable display draft draw e-?mail enable explain fetch figure find fix freeze generate get give
    go help implement increase inform let list locate lock look lower make message move mute notify
    open order pause pay pick plan play post print provide pull put raise rate read recommend
    refactor remind remove rename repeat replace reply report reserve reset respond resume review
    rewrite run save say schedule search see send set share show skip speak start stop suggest
    summari[sz]e switch take teach tell text track transfer translate try turn update use verify
    wake walk write ship deliver forward charge bill
""")
KIN = (
    any_of("""
    (?:wife|husband|spouse|partner|(?:boy|girl)friend|fianc[eé]e?|ex|son|daughter|kid|child|twin)s?
    (?:step|grand|god)?(?:mother|father|mom|mum|dad|parent|son|daughter|kid|child|children)s?
    (?:sister|brother|sibling|aunt|uncle|cousin|niece|nephew|friend|roommate|flatmate|toddler)s?
    (?:boss|manager|colleague|co-?worker|neighbou?r|landlord|doctor|dentist|therapist|mentor)s?
    (?:dog|cat|pet|kitten|horse|rabbit|parrot|hamster|bird|turtle|snake)s? grandma grandpa family
    baby puppy puppies eldest oldest youngest in-laws
""")
    + r"(?! appointment)"
)
ATTRIBUTE = any_of("""
    (?:nick|sur)?name pronouns age birthday anniversary hometown home address e-?mail job career
    profession occupation role title employer company team major degree hobby hobbies passion
    dreams? time_?zone language religion diet allergy allergies size height weight blood_type hair
    eyes personal_best stack editor salary post_?code zip_code postal_code
    (?:phone|mobile|cell|new|work|home|office|personal|^)_?number
""")
TRAIT = any_of("""
    allergic intolerant vegan vegetarian pescatarian diabetic co?eliac asthmatic pregnant married
    single divorced engaged widowed retired unemployed self-employed [a-z]+-handed colou?r-?blind
    deaf blind dyslexic autistic disabled sober [a-z]+-free muslim jewish christian catholic hindu
    called_\\w+$ named_\\w+$ seeing_someone (?:\\w+_){1,2}time_?zone
    buddhist atheist gay lesbian fluent based_in originally_from years_old
""")
CONDITION = any_of("""
    allerg(?:y|ies) intolerance diabetes asthma adhd dyslexia arthritis epilepsy anxiety depression
    migraines disease disorder syndrome disability degree phd years_of_experience
""")
LIKING = any_of("""
    like love enjoy prefer hate dislike adore detest despise loathe can_not_stand favou?r
""")
# Verbs whose present tense describes a life, whatever else the message asks for.
LIVING = any_of("""
    live reside work_(?:at|as|for|in|from|on|with|remotely|nights|part|full) study teach speak own
    drive volunteer commute report_to go_by grew_up come_from bank_with suffer_from identify_as
    speciali[sz]e
""")
LIFE_EVENT = any_of("""
    moved(?!_(?:some|the|my|it|money|\\W?\\d)) relocated emigrated married divorced graduated
    retired quit resigned joined adopted passed_away died founded born raised promoted hired fired
    laid_off diagnosed engaged switched_(?:to|from|jobs) upgraded_to downgraded_to migrated_to
    gave_up took_up broke_up became turned_\\d+ used_to
    started_(?:a|an|my|at|as|work|school|college|(?!getting|seeing|having)\\w+ing) studied majored
    stopped_(?!getting|receiving)\\w+ing lived worked served inherited got_(?:an?_(?:\\w+_)?job)
    lost_my_(?:job|father|mother|dad|mom|mum|wife|husband) dropped_out sold_(?:the|my|our) traded_in
    transferred_to_the_\\w+_(?:office|team|branch|campus) paid_off_(?:my|our|the)
    got_rid_of changed_(?:my_name|jobs|careers) replaced_\\w+_with ditched
    gone_(?!to|through|ahead|back|out|over|in)\\w+
    left_(?:my|the)_(?:\\w+_)?(?:job|club|team|company|band)
    (?:bought|got)_(?:an?|my_first)_(?:new_)?(?:house|home|flat|apartment|car)
""")
UNDERTAKING = any_of("""
    learning studying training expecting moving relocating saving majoring living dating raising
    renovating teaching developing preparing_for reading(?!_(?:the|a|about|through|up)) recovering
    getting_(?:married|a_divorce|divorced) attending working_(?:at|as|for|on|in|towards?|from)
    starting retiring pursuing practi[sc]ing taking_(?:\\w+_){0,2}(?:lessons|classes|courses?)
    having_(?:a_baby|twins|(?:\\w+_)?surgery)
""")
# What one would tell a friend about afterwards.
EXPERIENCE = any_of("""
    visited travell?ed went_(?:to|on|\\w+ing) attended met won passed finished completed published
    signed started launched celebrated hiked climbed competed performed ran_(?:a|my)
    had_(?:a|my|our)
""")
PAST = any_of("""
    \\w+[^e\\W]ed was were had did went got made took gave came saw met ran won lost left sent paid
    bought sold spent found put broke wrote read built began grew ate drank flew drove rode swam
    sang fell felt kept held heard told said thought knew forgot brought caught taught chose threw
    withdrew woke wore became quit hit
""")
IRREGULAR_PARTICIPLE = any_of("been gone done seen taken given written eaten flown driven broken")

# What a speaker does in the conversation, rather than in life.
WANTING = any_of("""
    need needs needed want wanted wanna require request demand wish would should must gotta have_to
    have_got_to could might may wonder wondered wondering looking_(?:for|to|at|into) seeking
    searching trying tried attempted attempting hoping asking calling contacting writing_to curious
    interested_in_(?:\\w+ing|a|an|the) thinking_(?:of|about) considering in_the_mood feel_like
    craving in_need ready waiting unable
""")
MUSING = any_of("""
    think thought guess suppose believe(?!_in) know knew see understand understood agree disagree
    mean meant said say told asked appreciate thank apologi[sz]e hope bet doubt assume suspect
    reckon expect expected notice noticed reali[sz]ed? heard seem recogni[sz]e remember recall
    forgot forget forgotten care mind get_it got_it promise swear admit confirm accept approve
    insist beg changed_my_mind give_up take_(?:it|that) imagine last_(?:spoke|talked|chatted) choose
    pick(?!_up) vote_(?:yes|no) repeat rate fancy hear owe_you stand_corrected messed_up figured
    have_no_(?:idea|clue|preference) have_(?:a|any)_(?:clue|preference) have_(?:everything|one_more)
""")
PASSING_FEELING = any_of("excited thrilled stoked glad thankful grateful sorry lucky off_to sure")
MOOD = any_of("""
    sorry glad happy(?!ily) sad fine good(?!_(?:at|with)) great ok okay well alright sure unsure
    certain positive confused lost stuck done finished back(?!_(?:in|at|to|on)) here there tired
    sleepy hungry starving thirsty bored cold hot busy free late early excited thrilled stoked
    grateful thankful pleased upset angry annoyed frustrated disappointed worried concerned
    surprised shocked afraid(?!_of) aware kidding joking serious all_set set out(?!_as) about_to
    able allowed supposed home leaving going heading headed off on_(?:my|the)_way
    in_a_(?:hurry|rush|meeting) low running_(?:late|low|out) getting having seeing being doing
    feeling saying talking listening following checking missing lucky swamped satisfied impressed
    proud_of_you right wrong flexible open_to all_ears in_town at_the abroad
    an?_(?:\\w+_)?(?:customer|client|party|group)
""")
TROUBLE = any_of("""
    errors? bugs? issues? problems? troubles? questions? mistakes? exceptions? warnings? complaint
    fail\\w* crash\\w* declined denied rejected refused blocked frozen froze locked stuck pending
    missing stolen stole lost(?!_\\w+_(?:pounds|kilos)) misplaced damaged wrong incorrect\\w*
    expired? expir(?:es|ing) overdue (?:over)?(?:charged|billed) charges? timeouts? typos? \\w+error
    debited deducted refund\\w* reverted delayed hacked fraud\\w* (?:is|was|been|got)_cancell?ed
    cancell?ed_(?:the|an?|it) compromised unauthori[sz]ed
    (?:paid|sent|taken|out|through)_(?:\\w+_)?twice
    accident(?:ally)? yet
    (?:is|are|was|seems?|looks?)_(?:broken|down|dead|slow|off|empty|flat|low|gone|late|acting)
    not_(?:\\w+_)?(?:work|show|load|arriv|receiv|appear|open|start|respond|connect|updat|accept)\\w*
    not_(?:\\w+_)?(?:let|let?ting|go(?:ne|ing)?_through|come|there|here|right|compil\\w+|turn\\w*)
    stopped_working keeps?_(?!bees)\\w+ing throws? returns? ran_out hurts?
""")
# Things that a task is done to. What is said of them seldom outlives the task.
TASK_OBJECT = r"\b(?:the|my|our|an?|this|that|some|two) (?:[\w-]+ ){0,2}" + any_of("""
    (?:card|account|payment|transaction|transfer|deposit|withdrawal|statement|balance|bill|fee)s?
    (?:order|package|parcel|delivery|purchase|item|receipt|invoice|subscription|claim|request)s?
    (?:reservation|booking|ticket|alarm|timer|reminder|playlist|calendar|list|notification)s?
    (?:code|function|script|file|query|test|build|output|input|variable|column|table|string)s?
    (?:app|application|page|screen|button|link|form|device|setting|password|pin|login|message)s?
    (?:array|method|component|dataframe|branch|commit|loop|folder|essay|draft|answer)s? money cash
    funds atm top-?_?up che(?:ck|que) endpoint regex id guess approach destination luggage wallet
    tires? tyres? battery lights volume wi-?fi
""")
# Steps of a task, which a user recounts to get help with it.
TASK_STEP = any_of("""
    (?:order|return|contact|check|add|deposit|transferr?|click|enter|attach|install|select)(?:ed)?
    (?:request|submitt?|restart|press|push|call|book|park|upload)(?:ed)? pass deleted? pasted? sent
    paid received? withdrew exchanged? purchased changed updated typed used spoke emailed
    left_(?:my|the|it) created? renamed arrive leave depart
    (?:got|get|made|took|gave|bought)_(?:the|some|less|it|\\d+)
""")
HABIT = any_of("""
    always usually often sometimes rarely seldom regularly normally typically mostly daily weekly
    every each_(?:day|week|month|year|morning|night) (?:week|satur|sun|mon|tues|fri)days wednesdays
    thursdays weekends mornings evenings (?:free|spare)_time for_a_living for_fun
    (?:once|twice|times|hours)_(?:a|per)_(?:day|week|month|year) these_days nowadays no_longer
    any_?more in_production for_\\w+_years since_(?:\\d{4}|i_was|childhood)
""")
LONG_AGO = any_of("""
    when_i_was as_a_(?:child|kid|teen\\w*) in_(?:19|20)\\d\\d in_(?:high_school|college|school)
    years? once growing_up at_(?:the_)?age
""")
ASPIRATION = any_of("""
    to_(?:be|become)_(?:a|an|famous|rich) one_day some_?day grow_up always_wanted my_own
    in_the_future the_world
    to_(?:learn_to_(?:play|speak)|learn_(?!more|about|how|what|to|a_|the|some)\\w+|live|retire|marry|own|quit|lose_weight|graduate|adopt)
    new_job careers? to_go_to_(?:\\w+_)?(?:school|college|university)
""")
STANDING = any_of("""
    from_now_on from_here_on(?:_out)? going_forwards? moving_forward in_(?:the_)?future by_default
    whenever every_time each_time any_?time_(?:i|you) henceforth at_all_times as_a_rule
    (?:starting|as_of|from)_(?:today|tomorrow|next_\\w+)(?=,) in_all_(?:your|future) ever_again
""")
CHANNEL = any_of("e-?mail slack teams sms texts? phone calls whatsapp signal telegram discord post")
# Plurals that, with no article, mean every one from now on.
RECURRING = any_of("""
    reports invoices summaries updates alerts temperatures dates distances measurements citations
    commit_messages code_comments things
""")
# What a speaker's team or household has just one of, so that "the" means "our".
FIXTURE = any_of("deadline stand-?up launch budget rent office wedding")
REPLY = any_of("""
    reports terms casual answers replies responses explanations summaries messages e-?mails examples
    suggestions recipes recommendations emojis? jargon bullet_points bullets markdown metric
    imperial celsius fahrenheit spelling english units disclaimers comments type_hints tabs spaces
    24-hour sources tone concise brief formal informal
""")
