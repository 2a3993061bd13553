"""The adapter that `docs/adapters.md` shows passes the contract, and faulty ones fail it."""

import inspect

import pytest

from tests.support.contract import OnEveryBackend
from tests.test_docs import ROOT, SNIPPET, read

ADAPTER, ITS_TEST = SNIPPET.findall(read(ROOT / "docs" / "adapters.md"))[:2]


def documented(old="", new=""):
    """Return the manual's test class, after an edit to the manual's adapter."""
    assert old in ADAPTER
    exec(ADAPTER.replace(old, new, 1) + ITS_TEST, names := {})
    return names["TestTurnkeepChat"]


class TestTheManualsAdapter(OnEveryBackend, documented()):
    pass


@pytest.mark.backends("sqlite")
def test_the_manuals_adapter_takes_content_in_parts_or_none(ann):
    exec(ADAPTER, names := {})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "I live in Oslo."}, image]},
        {"role": "assistant", "tool_calls": []},
    ]
    chat = names["TurnkeepChat"](ann, "s")
    chat.add(messages)
    assert chat.load() == messages
    assert [turn.content for turn in ann.history.list("s")] == ["I live in Oslo.", ""]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("old", "new", "case"),
    [
        ("content.text,", "content.text.strip(),", "verbatim"),
        ('return message["role"],', 'return message["role"].replace("tool", "user"),', "only_the"),
        ("user=self.user", "user=None", "until_it_is_forgotten"),
        ("user=self.user", 'user=self.user.keep.user("ann_lee")', "kept_apart"),
        ("__init__(user,", '__init__(user.keep.user("ann"),', "same_session_id"),
        ('and not message.get("tool_calls")', "", "two_adds"),
        ('and not message.get("tool_calls")', "and False", "two_adds"),
    ],
)
def test_a_faulty_adapter_fails_the_case_for_its_fault(place, old, new, case):
    suite = documented(old, new)()
    [test] = [getattr(suite, name) for name in dir(suite) if case in name]
    given = {name: place.connect(embedder=None).user("ann") for name in ("ann", "elsewhere")}
    given["connect"] = place.connect
    with pytest.raises(AssertionError):
        test(**{name: given[name] for name in inspect.signature(test).parameters})
