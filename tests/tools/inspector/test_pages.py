"""The inspector, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

import turnkeep
from tests.tools.inspector.browsing import address, facts, follow, read
from turnkeep_tools.inspector import search

pytestmark = pytest.mark.backends("sqlite")

HTML = (
    "\"'><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>{{7*7}}"
)


def test_a_fact_is_traced_to_its_turns_and_forgotten(page, api):
    for session, text, month in [
        ("intro", "I work at Acme.", 1),
        ("news", "I now work at Globex.", 6),
    ]:
        turn = {"role": "user", "content": text, "occurred_at": f"2025-0{month}-10T09:00:00Z"}
        api.append(turn, session_id=session)
    api.settle()
    [fact] = api.call("/turnkeep/v1/memory/list")["facts"]

    page.reload()
    follow(page, "ann", "Facts", fact["text"])
    newer, older = page.locator(".versions li").nth(0), page.locator(".versions li").nth(1)
    expect(newer).to_contain_text(re.compile("current.*Globex.*news.*10 Jun 2025", re.DOTALL))
    expect(older).to_contain_text(re.compile("replaced.*Acme.*intro", re.DOTALL))
    expect(page.locator("aside")).to_contain_text("replaces")
    expect(page.locator("aside")).to_contain_text(fact["reason"])
    follow(page, "intro")
    expect(page.locator(".turn:target")).to_contain_text("I work at Acme.")

    page.go_back()
    page.get_by_text("Forget…").click()
    page.get_by_role("button", name="Forget this fact").click()
    expect(page.get_by_role("status")).to_contain_text("forgotten")
    assert api.usage == (2, 1)
    assert facts(api) == []


def test_html_stays_text_on_every_page(page, served, api):
    names = {"user_id": HTML, "source": HTML}
    function = {"name": HTML, "arguments": json.dumps({HTML: HTML})}
    call = {"role": "assistant", "tool_calls": [{"id": HTML, "function": function}]}
    turn = {"role": "<i>", "content": f"{HTML} nul \0 lone \ud800", "payload": call}
    api.append(turn, session_id=HTML, **names)
    api.put(HTML, {HTML: HTML}, namespace=[HTML], **names)
    user = served.keep.user(HTML, tenant=api.tenant)
    user.history.update(HTML, title=HTML, metadata={HTML: HTML})
    with user.thread(HTML, source="mine").write() as draft:
        draft.put(HTML, {HTML: HTML})
    api.call("/turnkeep/v1/memory/add", text=HTML, metadata={HTML: HTML}, user_id=HTML)

    def check(selector):
        expect(page.locator(selector).first).to_contain_text(HTML)
        expect(page.locator("img, script, i")).to_have_count(0)
        assert page.title() != "ran"

    page.reload()
    for name, selector in [
        (HTML, "form label"),
        ("Sessions", "table"),
        ("Threads", "table"),
        (HTML, ".item"),
        ("State", ".item"),
        ("Facts", ".row"),
    ]:
        follow(page, name)
        check(selector)
    follow(page, HTML)
    check(".statement")
    follow(page, "Sessions", HTML)
    check(".call")
    expect(page.locator(".turn .text")).to_have_text(rf"{HTML} nul \0 lone \ud800")
    follow(page, "details")
    check(".card.text")
    page.get_by_label("Search this user").fill("<img onerror")
    page.keyboard.press("Enter")
    for store in ("Facts", "Turns", "State", "Thread state"):
        expect(page.get_by_label(store, exact=True)).to_contain_text("<script>")
    check("[aria-label=Turns]")


def test_the_chart_draws_usage_to_scale_in_light_and_dark(page, api):
    api.put("k", {})
    for _ in range(3):
        api.keys()

    follow(page, "Usage")
    expect(page.locator("figcaption")).to_contain_text(re.compile(r"1 adds\s+3 retrievals"))
    expect(page.locator("tbody tr")).to_have_count(1)
    adds, retrievals = (
        sum(float(bar.get_attribute("height")) for bar in page.locator(f"rect.{unit}").all())
        for unit in ("adds", "retrievals")
    )
    assert retrievals == 3 * adds > 0
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("rect.retrievals").last).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("color", "rgb(29, 35, 33)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("color", "rgb(229, 234, 232)")


@pytest.mark.backends("sqlite", "postgres")
def test_the_user_filter_ignores_case_spaces_and_accents_and_takes_wildcards_as_text(api):
    for user in ("Ann_Lee", "ann-lee", "ann%", "Émile  Z!"):
        api.put("k", {}, user_id=user)

    def found(q):
        shown = api.request("GET", "/inspector/", params={"q": q}).text
        return re.findall(r"<td><a [^>]*><bdi>(.*?)<", shown)

    assert [found("n_l"), found("%"), found("nobody")] == [["Ann_Lee"], ["ann%"], []]
    assert found(" ann  LEE ") == ["Ann_Lee", "ann-lee"]
    assert found("emilez!") == found("e\u0301mile z") == found("éMILE") == ["Émile  Z!"]
    assert len(found("")) == 4


@pytest.mark.parametrize("bad", [{"page": "0"}, {"page": "9" * 30}, {"user": "a\0"}, {"user": ""}])
def test_a_bad_address_gets_a_page_that_explains(api, bad):
    api.put("k", {})
    response = api.request("GET", address(api, "sessions", **bad))

    assert response.status_code == 422
    assert f"query.{next(iter(bad))}" in response.text


def test_an_unknown_user_or_session_is_not_an_empty_one(api):
    api.append("Hello", extract=False)

    for name, wrong, message in [
        ("sessions", {"user": "Ann"}, "Nothing is held on this user"),
        ("transcript", {"session": "other"}, "no such session"),
        ("thread", {"session": "s", "source": "langgraph"}, "no such thread"),
    ]:
        response = api.request("GET", address(api, name, **wrong))
        assert (response.status_code, message in response.text) == (404, True)


class Plan(BaseModel):
    city: str = ""


def hold_things(keep, tenant):
    """Put the word Zürich in each store."""
    ann = keep.user("ann", tenant=tenant)
    ann.history.append("trip", [{"role": "user", "content": "To Zürich."}], extract=False)
    ann.history.update("trip", title="A week in Zürich")
    ann.memory.add("I live in Zürich.")
    ann.state.put(["notes"], "own", {"n": 1}, text="A note on Zürich", index=False, ttl=600)
    keep.state.put(["trips"], "owned", {"to": "Zürich"}, owner="ann", index=False)
    keep.state.put(["trips"], "bobs", {"to": "Zürich"}, owner="bob", index=False)
    ann.session("trip").scratchpad(Plan).update(city="Zürich")
    with ann.thread("trip", source="mine").write() as draft:
        draft.put("run", {"stops": ["Basel", "Zürich"]})
    with keep.user("bob", tenant=tenant).thread("team", source="mine").write() as draft:
        draft.add("user", "Zürich suits me.", speaker="ann", extract=False)
        draft.add("user", "Zürich is far.", extract=False)


@pytest.mark.parametrize("form", ["rows", "packs"])
def test_all_that_is_held_on_a_user_is_counted_found_exported_and_erased(
    page, served, api, packing_url, form
):
    with turnkeep.connect(served.url if form == "rows" else packing_url, api_key=api.key) as keep:
        hold_things(keep, api.tenant)

    page.reload()
    follow(page, "ann")
    counts = ["1 turn in 1 session", "1 fact", "2 items", "1 thread", "1 session with working"]
    expect(page.locator(".counts li")).to_contain_text(counts)
    expect(page.locator(".row")).to_have_text("team of bob 1 turn")
    follow(page, "State")
    expect(page.locator(".item")).to_contain_text(
        ["owned in the tenant's state", "A note on Zürich"]
    )
    expect(page.locator("main")).not_to_contain_text("$turnkeep")

    page.get_by_label("Search this user").fill("zurich")
    page.keyboard.press("Enter")
    stores = {"Turns": 2, "State": 2}
    stores |= dict.fromkeys(["Facts", "Sessions", "Working memory", "Thread state"], 1)
    for store, hits in stores.items():
        expect(page.get_by_label(store, exact=True).locator("mark")).to_have_text(["Zürich"] * hits)
    follow(page, "scratchpad/")
    expect(page.locator(".item")).to_contain_text('"city": "Zürich"')

    follow(page, "Overview")
    with page.expect_download() as download:
        follow(page, "Download an export")
    lines = download.value.path().read_text().splitlines()
    assert download.value.suggested_filename == "ann.jsonl"
    assert [*map(json.loads, lines)] == [*served.keep.user("ann", tenant=api.tenant).export()]

    def erase(typed):
        page.goto(served.url + address(api, "user"))
        page.get_by_text("Erase…").click()
        page.get_by_label("to confirm").fill(typed)
        page.get_by_role("button", name="Erase this user").click()

    erase("bob")
    expect(page.locator("main")).to_contain_text("nothing was erased")
    assert facts(api) == ["I live in Zürich."]
    erase("ann")
    expect(page.get_by_label("Removed")).to_contain_text(re.compile(r"Items\s*2\s*Facts\s*1"))
    expect(page.get_by_role("alert").first).to_contain_text("blanked")
    assert api.request("GET", address(api, "user")).status_code == 404
    assert "1 item" in read(api, "user", user="bob")


@pytest.mark.backends("postgres")
def test_what_is_held_is_counted_and_found_on_postgresql(served, api):
    with turnkeep.connect(served.url, api_key=api.key) as keep:
        hold_things(keep, api.tenant)

    assert re.search("1 turn .* 1 fact .* 2 items .* 1 thread .* team of bob", read(api, "user"))
    assert read(api, "search", q="zurich").count("Zürich") == 8


def test_the_shared_state_cannot_be_erased_as_a_user(served, api):
    api.put("k", {}, user_id="turnkeep:shared")
    shown = api.request("GET", address(api, "user", user="turnkeep:shared")).text
    form = {
        "token": re.search(r'name="token" value="(\w+)"', shown)[1],
        "confirm": "turnkeep:shared",
    }

    response = api.request("POST", address(api, "erase", user="turnkeep:shared"), data=form)

    assert ("Erase" in shown, response.status_code) == (False, 403)
    assert api.keys(user_id="turnkeep:shared") == ["k"]


def test_search_marks_an_excerpt_pages_its_hits_and_says_when_nothing_matches(page, served, api):
    long = "Filler words. " * 500 + "We booked the ferries to Oslo. " + "More filler. " * 500
    api.append(long, *(f"Ferry {n} to Oslo" for n in range(search.HITS)), "Oslo", extract=False)

    page.goto(served.url + address(api, "search", q="ferry to oslo"))
    hits = page.get_by_label("Turns", exact=True).locator("blockquote")
    expect(hits).to_have_count(search.HITS)
    follow(page, "Next →")
    expect(hits).to_have_text(re.compile(r"^….{40,90}ferries to Oslo.{100,330}…$"))
    expect(page.locator("mark")).to_have_text(["ferries", "Oslo"])

    page.goto(served.url + address(api, "search", q="boat"))
    expect(page.get_by_role("status")).to_have_text("Nothing matches “boat”.")
    follow(page, "Search by meaning instead")
    expect(page.locator(".quote").first).to_contain_text("Ferry")
