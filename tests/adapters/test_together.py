import sys

import pytest

from examples import travel, travel_across


@pytest.mark.parametrize("first", travel_across.FRAMEWORKS)
def test_what_is_said_in_one_framework_is_recalled_in_the_others(ann, first, capsys):
    threads = travel_across.carry(ann, first)
    assert capsys.readouterr().out.count("Your usual window seat.") == len(threads) - 1
    assert [fact.text for fact in ann.memory.list()] == ["I prefer window seats."]
    for thread, asked in zip(
        threads, [travel.ASK_FOR_FLIGHT, *[travel.ASK_FOR_SEAT] * (len(threads) - 1)], strict=True
    ):
        turns = ann.history.list(thread)
        assert [turn.content for turn in turns if turn.role == "user"] == [asked]
        assert turns[-1].role == "assistant"
        assert turns[-1].content.startswith(("I found TK", "Your usual"))


@pytest.mark.backends("sqlite")
def test_the_example_runs(place, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["travel_across.py", "--url", place.url])
    travel_across.main()
    assert "I prefer window seats." in capsys.readouterr().out.partition("Memory")[2]
