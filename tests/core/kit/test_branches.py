"""The rule that tells an edit or a rollback from a trim or a summary."""

import asyncio

import httpx
import pytest

from turnkeep.kit import block_turns, follow_conversation, is_outage

SAID = {"1": "I am vegan.", "2": "I live in Leeds.", "3": "I work at Acme.", "4": "I have a cat."}
OTHERS = {
    "a": ("assistant", "Noted."),
    "b": ("assistant", "I see."),
    "p": ("system", "Be brief."),
    "s": ("system", "So far: small talk."),
    "S": ("user", "So far: small talk."),
}


def turns(code):
    return [("user", SAID[c]) if c in SAID else OTHERS[c] for c in code]


def change(user, before, now, **options):
    with user.thread("chat", source="test").write() as draft:
        follow_conversation(draft, turns(before), turns(now), **options)
        for c in sorted(SAID.keys() & set(now)):
            draft.add("user", SAID[c], ref=c)


def known(user):
    texts = {fact.text for fact in user.memory.list(wait=20)}
    return "".join(c for c, text in SAID.items() if text in texts)


CASES = {
    "append": ("1a", "1a2a", "12"),
    "edit in the middle": ("1a2a3a", "1a4a3a", "134"),
    "edit and go on from there": ("1a2a3a", "1a4a", "14"),
    "edit the first message": ("p1a2a", "p4a", "4"),
    "edit one of two in a row": ("12a", "42a", "24"),
    "roll back": ("1a2a3a", "1a", "1"),
    "refuse the last message": ("1a2", "1ab", "1"),
    "trim and edit": ("1a2a3a", "2a4", "124"),
    "regenerate": ("1a2a", "1a2b", "12"),
    "trim": ("p1a2a3a", "p3a", "123"),
    "trim to the last reply": ("1a2b", "b3", "123"),
    "trim the middle": ("1a2a3a", "1a3a", "123"),
    "reset": ("p1a2a", "p", "12"),
    "summarise the start": ("1a2a", "s2a", "12"),
    "summarise the start as the user": ("1a2a", "S2a", "12"),
    "summarise everything": ("1a2a", "s3a", "123"),
    "summarise everything as the user": ("1a2a", "S3a", "123"),
    "summarise the end": ("1a2a3a", "1as", "123"),
}


@pytest.fixture
def ann(place):
    return place.connect(embedder=None).user("ann")


def test_each_kind_of_change_leaves_the_right_facts(ann):
    found = {}
    for name, (before, now, _) in CASES.items():
        user = ann.keep.user(name)
        change(user, "", before)
        change(user, before, now)
        found[name] = known(user)
    assert found == {name: case[2] for name, case in CASES.items()}


def test_going_back_to_a_branch_restores_all_but_what_was_blocked(ann):
    change(ann, "", "1a2a3")
    with ann.thread("chat", source="test").write() as draft:
        block_turns(draft, ["3"])
    change(ann, "1a2a3", "", rewound=True)
    assert known(ann) == ""
    change(ann, "", "1a2a3", rewound=True)
    assert known(ann) == "12"


@pytest.mark.backends("sqlite")
def test_a_named_deletion_takes_back_the_middle_and_not_the_start(ann):
    change(ann, "", "1a2a3a4a")
    change(ann, "1a2a3a4a", "2a4a", redacted=True)
    assert known(ann) == "124"


def test_only_the_networks_errors_are_outages():
    wrapped = RuntimeError()
    wrapped.__cause__ = httpx.ReadError("")
    assert all(map(is_outage, [asyncio.CancelledError(), TimeoutError(), wrapped]))
    assert not any(map(is_outage, [ValueError(), PermissionError()]))
