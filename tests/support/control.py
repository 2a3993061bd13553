"""Says things to a thread, and reads what memory then holds."""

LEEDS, PORTO = "I live in Leeds.", "I moved to Porto."
PEANUTS, VEGAN = "I'm allergic to peanuts.", "I'm vegan."
ASIDE = "The Zanzibar invoice totals 4,200 euros."
"""It is quoted, and is no fact."""


def say(thread, text, **options):
    with thread.write() as draft:
        return draft.add("user", text, **options)


def retract(thread, *refs):
    with thread.write() as draft:
        draft.retract(refs)


def restore(thread, *refs):
    with thread.write() as draft:
        draft.restore(refs)


def facts(user):
    assert user.keep.wait(60)
    return sorted(fact.text for fact in user.memory.list())


def told(user, query):
    assert user.keep.wait(60)
    return user.brief(query, tokens=1000).text
