"""The inspector, in Chromium."""

import re
import shutil
import threading
from contextlib import contextmanager
from datetime import timedelta
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

import turnkeep
from turnkeep_tools.inspector import pages
from turnkeep_tools.inspector.rendering import tool_calls

pytestmark = pytest.mark.backends("sqlite")

HTML = (
    "\"'><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>{{7*7}}"
)
CALL = {"id": "c1", "function": {"name": "search_flights", "arguments": '{"to": "Oslo"}'}}
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=20_000)


# Playwright holds this thread's event loop while it runs, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser(require_program):
    require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser, served, api):
    """Signed in with the test's key. No page may load from elsewhere or break its own policy."""
    requested, logged = [], []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: logged.append(message.text))
        page.goto(served.url)
        sign_in(page, api.key)
        expect(page.get_by_role("heading", name="Users")).to_be_visible()
        yield page
    assert all(url.startswith(served.url) for url in requested)
    assert not [line for line in logged if "Content Security Policy" in line]


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()


def address(api, name, **params):
    return f"/inspector/{name}?{urlencode({'tenant': api.tenant, 'user': 'ann'} | params)}"


def facts(api):
    return [fact["text"] for fact in api.call("/turnkeep/v1/memory/list")["facts"]]


@contextmanager
def other_origin(html):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield site.server_port
        finally:
            site.shutdown()


def test_signing_in_and_out(page, served, api, http):
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (
        True,
        "Strict",
        "/inspector",
    )
    assert api.key not in cookie["value"] + page.content() + page.url

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "tk_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or has been revoked")
    stolen = {"cookie": f"{cookie['name']}={cookie['value']}"}
    assert http.get(f"{served.url}/inspector/", headers=stolen).status_code == 401

    sign_in(page, api.key)
    expect(page.get_by_role("heading", name="Users")).to_be_visible()
    served.keys.revoke(api.key)
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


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


def test_html_stays_text_on_every_page(page, api):
    names = {"user_id": HTML, "source": HTML}
    call = {"tool_calls": [{"name": HTML, "args": {HTML: HTML}}]}
    turn = {"role": "<i>", "content": f"{HTML} nul \0 lone \ud800", "payload": call}
    api.append(turn, session_id=HTML, **names)
    api.put(HTML, {HTML: HTML}, namespace=[HTML], **names)
    api.call("/turnkeep/v1/memory/add", text=HTML, metadata={HTML: HTML}, user_id=HTML)

    def check(selector):
        expect(page.locator(selector).first).to_contain_text(HTML)
        expect(page.locator("img, script, i")).to_have_count(0)
        assert page.title() != "ran"

    page.reload()
    for name, selector in [
        (HTML, "table"),
        ("Sessions", "table"),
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
    page.get_by_label("Search this user").fill(HTML)
    page.keyboard.press("Enter")
    for store in ("Facts", "Turns", "State"):
        expect(page.get_by_label(store, exact=True)).to_contain_text("<script>")
    check("[aria-label=Turns]")


def test_a_long_transcript_is_paged_and_shows_its_tool_calls(page, served, api):
    turns = [{"role": "user", "content": f"Turn {n}"} for n in range(pages.PAGE_SIZE)]
    turns += [
        {"role": "assistant", "content": "", "payload": {"tool_calls": [CALL]}},
        {"role": "tool", "content": "TK12 " * 2000 + "the end"},
    ]
    last = api.append(*turns, extract=False)["items"][-1]

    page.goto(served.url + address(api, "transcript", session="s"))
    expect(page.locator(".turn")).to_have_count(pages.PAGE_SIZE)
    follow(page, "Next →")
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.locator(".call code")).to_have_text('search_flights {"to": "Oslo"}')
    expect(page.locator("main")).not_to_contain_text("the end")
    follow(page, "Show all 10,007 characters")
    expect(page.locator("main")).to_contain_text("the end")
    follow(page, "s")
    expect(page.locator(".turn:target")).to_have_id(last["id"])


def test_a_tool_call_that_came_through_our_http_client_is_shown(served, api):
    with (
        turnkeep.connect(served.url, api_key=api.key) as keep,
        keep.user("ann").thread("s", source="framework").write() as draft,
    ):
        draft.add("assistant", "Searching", {"tool_calls": [CALL]})

    assert (
        "<b>search_flights</b>" in api.request("GET", address(api, "transcript", session="s")).text
    )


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
    expect(page.locator("body")).to_have_css("color", "rgb(29, 35, 33)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("color", "rgb(229, 234, 232)")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["same site", "other site"])
def test_another_origin_cannot_post_even_with_the_csrf_token(page, served, api, host):
    fact = api.call("/turnkeep/v1/memory/add", text="I am vegan.")["fact"]
    token = page.locator("[name=token]").input_value()
    action = served.url + address(api, "forget", id=fact["id"])
    form = f'<form method=post action="{escape(action)}"><input name=token value={token}><button>'

    with other_origin(form) as port:
        other = page.context.new_page()
        other.goto(f"http://{host}:{port}/")
        with other.expect_response(action) as posted:
            other.get_by_role("button").click()

    assert posted.value.status == 403
    assert facts(api) == ["I am vegan."]


def test_a_post_needs_the_csrf_token_and_our_own_origin(served, api):
    fact = api.call("/turnkeep/v1/memory/add", text="I am vegan.")["fact"]
    shown = api.request("GET", address(api, "fact", id=fact["id"]))
    token = re.search(r'name="token" value="(\w+)"', shown.text)[1]

    def forget(token, origin):
        path, headers = address(api, "forget", id=fact["id"]), {"origin": origin}
        return api.request("POST", path, data={"token": token}, headers=headers).status_code

    assert "default-src 'none'" in shown.headers["content-security-policy"]
    assert [forget("", served.url), forget("é", served.url), forget(token, "null")] == [403] * 3
    assert facts(api) == ["I am vegan."]
    assert (forget(token, served.url), facts(api)) == (303, [])


@pytest.mark.backends("sqlite", "postgres")
def test_every_page_needs_a_key_that_reaches_the_tenant(served, http, new_api):
    mine, theirs = new_api(), new_api()
    [turn] = theirs.append("I am vegan.")["items"]
    theirs.put("k", {})
    [fact] = theirs.call("/turnkeep/v1/memory/list")["facts"]
    expired = served.keys.sign_in(served.keys.find(theirs.key), timedelta(0))

    for route in pages.routes.routes:
        [method], name = route.methods, route.path[1:]
        given = {"session": "s", "turn": turn["id"], "q": "an"}
        path = address(theirs, name, id=turn["id"] if name == "whole" else fact["id"], **given)
        for cookie in ("", f"turnkeep_inspector={expired}"):
            anonymous = http.request(method, served.url + path, headers={"cookie": cookie})
            assert anonymous.status_code == 401, name
        other = mine.request(method, path)
        assert other.status_code == (200 if name in ("", "usage") else 403), name
        assert theirs.tenant not in other.text
        if method == "GET":
            assert theirs.tenant in theirs.request(method, path).raise_for_status().text
    assert mine.request("GET", address(mine, "whole", id=turn["id"])).status_code == 404


@pytest.mark.backends("sqlite", "postgres")
def test_the_user_filter_takes_wildcards_as_text(api):
    for user in ("Ann_Lee", "ann-lee", "ann%", "Émile!"):
        api.put("k", {}, user_id=user)

    def found(q):
        shown = api.request("GET", "/inspector/", params={"q": q}).text
        return re.findall(r"<td><a [^>]*><bdi>(.*?)<", shown)

    assert [found("n_l"), found("%"), found("Émile!")] == [["Ann_Lee"], ["ann%"], ["Émile!"]]
    assert len(found("")) == 4


@pytest.mark.parametrize("bad", [{"page": "0"}, {"page": "9" * 30}, {"user": "a\0"}, {"user": ""}])
def test_a_bad_address_gets_a_page_that_explains(api, bad):
    response = api.request("GET", address(api, "sessions", **bad))

    assert response.status_code == 422
    assert f"query.{next(iter(bad))}" in response.text


@pytest.mark.parametrize(
    "payload",
    [
        {"tool_calls": [CALL]},
        {"content": [{"type": "tool_use", "name": "search_flights", "input": {"to": "Oslo"}}]},
        {"parts": [{"tool_name": "search_flights", "args": '{"to": "Oslo"}'}]},
        {"blocks": [{"tool_name": "search_flights", "tool_kwargs": {"to": "Oslo"}}]},
    ],
)
def test_tool_calls_are_found_in_each_frameworks_shape(payload):
    assert [*tool_calls(payload)] == [("search_flights", {"to": "Oslo"})]


def test_a_tool_call_is_found_when_its_arguments_are_in_the_turns_text():
    block = {"block_type": "tool_call", "tool_name": "search_flights", "json": [15, 40]}
    assert [*tool_calls({"blocks": [block]})] == [("search_flights", None)]
