"""Transcripts: paging, tool calls, attachments, and what each reply was told from memory."""

import re

import pytest
from playwright.sync_api import expect

import turnkeep
from examples import travel
from examples.chat_app.agent import create_assistant
from examples.travel_across import FRAMEWORKS
from tests.tools.inspector.browsing import address, follow, off_loop, read
from turnkeep import Attachment, ToolCall, ToolResult
from turnkeep.context import DictCodec, Prompter
from turnkeep_tools.inspector.paging import PAGE_SIZE

pytestmark = pytest.mark.backends("sqlite")

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.mark.backends("sqlite", "postgres")
def test_a_transcript_opens_at_its_newest_turns_and_pages_both_ways(page, served, api, ann):
    texts = ["TK12 " * 2000 + "the end", *(f"Turn {n}" for n in range(1, 2 * PAGE_SIZE + 10))]
    turns = ann.history.append("s", [{"role": "tool", "content": text} for text in texts])
    shown = page.locator(".turn .text")

    page.goto(served.url + address(api, "transcript", session="s"))
    expect(shown).to_have_text(texts[-PAGE_SIZE:])
    follow(page, "↑ Older", "↑ Older", "↓ Newer")
    expect(shown).to_have_text(texts[10:-PAGE_SIZE])
    follow(page, "↑ Older")
    expect(page.locator("main")).not_to_contain_text("the end")
    follow(page, "Show all 10,007 characters")
    expect(page.locator("main")).to_contain_text("the end")
    follow(page, "s")
    expect(page.locator(".turn:target")).to_have_id(turns[0].id)
    page.goto(served.url + address(api, "transcript", session="s", turn=turns[40].id))
    expect(page.locator(f"#{turns[40].id}")).to_be_in_viewport()


@pytest.mark.parametrize("form", ["rows", "packs"])
def test_calls_results_attachments_and_data_are_each_shown_as_what_they_are(
    page, served, api, packing_url, form
):
    calls = [ToolCall(id=id, name="roll", arguments={"sides": 6}) for id in "abc"]
    files = [Attachment(media_type="image/png", data=PIXEL), Attachment(url=f"{packing_url}/a.png")]
    with turnkeep.connect(served.url if form == "rows" else packing_url, api_key=api.key) as keep:
        with keep.user("ann").thread("s", source="mine").write() as draft:
            draft.add("user", "", {"name": "Ann", "input": "a form"})
            draft.add("user", "", parts=files)
            draft.add("assistant", "", parts=calls)
            draft.add("tool", "", parts=[ToolResult(call_id="a", output={"rolled": 4})])
            draft.add("tool", "Lost", parts=[ToolResult(call_id="b", output="Lost", failed=True)])
            draft.set_waiting([{"approve": "c"}])
        keep.user("ann").history.update("s", title="Dice")

    page.goto(served.url + address(api, "sessions"))
    expect(page.locator("tbody tr")).to_contain_text("Dice paused")
    follow(page, "Dice")
    data, attached, called, result, failure = page.locator(".turn").all()

    expect(page.get_by_role("status")).to_contain_text('"approve": "c"')
    expect(data).to_contain_text('"input": "a form"')
    expect(data.locator(".call")).to_have_count(0)
    expect(attached.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(attached).to_contain_text("/a.png")
    call = 'tool call roll {"sides": 6}'
    expect(called.locator(".call")).to_have_text([call, call, f"{call} no result"])
    expect(result).to_contain_text(re.compile(r'result\s+roll.*"rolled": 4', re.DOTALL))
    expect(failure).to_contain_text("failed roll its call Lost")
    follow(page, "its call")
    expect(page.locator(".turn:target")).to_contain_text("tool call")


def test_the_current_branch_leaves_out_an_abandoned_reply(page, served, api, ann):
    with ann.thread("s", source="mine").write() as draft:
        asked, first = draft.add("user", "Hi", extract=False), draft.add("assistant", "First")
    with ann.thread("s", source="mine").write() as draft:
        draft.follow([asked, first], [asked, draft.add("assistant", "Second")], rewound=True)

    page.goto(served.url + address(api, "transcript", session="s"))
    expect(page.locator(".turn .text")).to_have_text(["Hi", "First", "Second"])
    expect(page.locator(".turn", has_text="abandoned").locator(".text")).to_have_text(["First"])
    follow(page, "current branch")
    expect(page.locator(".turn .text")).to_have_text(["Hi", "Second"])


@pytest.mark.parametrize("form", ["rows", "packed"])
def test_turns_that_an_edit_left_behind_are_marked(page, served, packing_url, api, form):
    url = packing_url if form == "packed" else served.url
    with turnkeep.connect(url, api_key=api.key) as keep:
        agent = create_assistant(keep, None)
        config = {"configurable": {"thread_id": "s", "user_id": "ann"}}
        for text in ("Hello.", "I live in Leeds."):
            off_loop(agent.invoke, {"messages": [("user", text)]}, config)
        [sent] = agent.get_state_history(config, filter={"source": "input"}, limit=1)
        config["configurable"] |= sent.config["configurable"]
        off_loop(agent.invoke, {"messages": [("user", "I live in York.")]}, config)

    page.goto(served.url + address(api, "transcript", session="s"))
    marks = ["abandoned" in text for text in page.locator(".turn header").all_inner_texts()]
    assert marks == [False, False, True, True, False, False]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_frameworks_reply_shows_its_call_and_what_it_was_told(api, keep, name):
    ann = keep.user("ann")
    fact = ann.memory.add("I prefer aisle seats on a flight.")
    answer = off_loop(FRAMEWORKS[name], ann, "s", travel.ASK_FOR_SEAT, None)
    off_loop(FRAMEWORKS[name], ann, "s", "Find me a flight to Lisbon.", None)

    shown = read(api, "transcript", session="s")
    assert len(re.findall(r"tool call search_flights {[^}]*Lisbon", shown)) == 1
    assert "result search_flights its call" in shown
    assert f"Told from memory fact {fact.text}" in shown

    ann.memory.forget(fact.id)
    shown = read(api, "transcript", session="s")
    assert "Told from memory forgotten A fact that has since been forgotten" in shown
    assert fact.text not in shown.replace(answer, "")


def test_quotes_shared_memories_and_receipts_in_working_memory_are_traced(page, served, api, keep):
    ann, team = keep.user("ann"), keep.user("team")
    team.memory.add("We always book the Hotel Bristol in Oslo.")
    ann.history.append("old", [{"role": "user", "content": "Is the Oslo hotel near the opera?"}])
    keep.wait()
    prompter = Prompter(DictCodec(), shared=[team])
    history = [{"role": "user", "content": "Which hotel in Oslo?"}]
    receipt = prompter.build(history, user=ann, session_id="s").receipt
    prompter.prepare(history, user=ann, session_id="s")
    ann.history.append(
        "s", [{"role": "assistant", "content": "", "payload": {"turnkeep": receipt}}]
    )

    page.goto(served.url + address(api, "transcript", session="s"))
    expected = [re.compile("quote.*opera"), re.compile("fact.*Bristol.*from team", re.DOTALL)]
    expect(page.locator(".told li")).to_have_text(expected)
    follow(page, "working memory")
    expect(page.locator(".told li")).to_have_text(expected)
    page.locator(".told a").first.click()
    expect(page.locator(".turn:target")).to_contain_text("opera")

    team.erase()
    ann.history.delete("old")
    for shown in (
        read(api, "transcript", session="s"),
        read(api, "thread", session="s", source="turnkeep:working"),
    ):
        assert shown.count("forgotten A ") == 2
        assert not re.search("Bristol|opera", shown)
