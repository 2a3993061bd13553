"""Signing in, what a key reaches, and forms from other sites."""

import re
import threading
from contextlib import contextmanager
from datetime import timedelta
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from tests.tools.inspector.browsing import address, facts, sign_in
from turnkeep.server import create_app
from turnkeep_tools.inspector import pages, search, sessions
from turnkeep_tools.server.api import transfer

pytestmark = pytest.mark.backends("sqlite")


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


def test_signing_in_returns_to_the_page_that_was_asked_for(page, served, api):
    api.append("Hello", session_id="a b&c/é", extract=False)
    wanted = served.url + address(api, "transcript", session="a b&c/é")
    page.context.clear_cookies()

    page.goto(wanted)
    sign_in(page, "tk_wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, api.key)

    expect(page.locator(".turn")).to_contain_text("Hello")
    assert page.url == wanted


def test_signing_in_never_leads_out_of_the_inspector(api):
    elsewhere = [
        "//localhost:1",
        "http://localhost:1",
        "\\\\localhost",
        "../health",
        "%2e%2e/",
        "a\n",
    ]
    for then in [*elsewhere, "usage?a\r\nSet-Cookie: b=c"]:
        response = api.request("POST", "/inspector/sign-in", data={"key": api.key, "then": then})
        assert (response.status_code, response.headers["location"]) == (303, "./")


@pytest.mark.parametrize(("host", "name"), [("127.0.0.1", "erase"), ("localhost", "forget")])
def test_another_origin_cannot_post_even_with_the_csrf_token(page, served, api, host, name):
    fact = api.call("/turnkeep/v1/memory/add", text="I am vegan.")["fact"]
    token = page.locator("[name=token]").input_value()
    action = served.url + address(api, name, id=fact["id"])
    fields = f"<input name=token value={token}><input name=confirm value=ann>"
    form = f'<form method=post action="{escape(action)}">{fields}<button>'

    with other_origin(form) as port:
        other = page.context.new_page()
        other.goto(f"http://{host}:{port}/")
        with other.expect_response(action) as posted:
            other.get_by_role("button").click()

    assert posted.value.status == 403
    assert facts(api) == ["I am vegan."]


@pytest.mark.parametrize(("name", "done"), [("forget", 303), ("erase", 200)])
def test_a_post_needs_the_csrf_token_and_our_own_origin(served, api, name, done):
    fact = api.call("/turnkeep/v1/memory/add", text="I am vegan.")["fact"]
    shown = api.request("GET", address(api, "fact", id=fact["id"]))
    token = re.search(r'name="token" value="(\w+)"', shown.text)[1]

    def post(token, origin):
        path, headers = address(api, name, id=fact["id"]), {"origin": origin}
        form = {"token": token, "confirm": "ann"}
        return api.request("POST", path, data=form, headers=headers).status_code

    assert "default-src 'none'" in shown.headers["content-security-policy"]
    assert [post("", served.url), post("é", served.url), post(token, "null")] == [403] * 3
    assert facts(api) == ["I am vegan."]
    assert (post(token, served.url), facts(api)) == (done, [])


@pytest.mark.backends("sqlite", "postgres")
def test_every_page_needs_a_key_that_reaches_the_tenant(served, http, new_api):
    mine, theirs = new_api(), new_api()
    [turn] = theirs.append("I am vegan.")["items"]
    theirs.put("k", {})
    with served.keep.user("ann", tenant=theirs.tenant).thread("s", source="mine").write() as draft:
        draft.put("k", {})
    [fact] = theirs.call("/turnkeep/v1/memory/list")["facts"]
    expired = served.keys.sign_in(served.keys.find(theirs.key), timedelta(0))

    for route in [*pages.routes.routes, *search.routes.routes, *sessions.routes.routes]:
        [method], name = route.methods, route.path[1:]
        given = {"session": "s", "turn": turn["id"], "q": "an", "source": "mine"}
        path = address(theirs, name, id=turn["id"] if name == "whole" else fact["id"], **given)
        for cookie in ("", f"turnkeep_inspector={expired}"):
            anonymous = http.request(method, served.url + path, headers={"cookie": cookie})
            assert anonymous.status_code == 401, name
        other = mine.request(method, path)
        assert other.status_code == (200 if name in ("", "usage") else 403), name
        assert theirs.tenant not in other.text
        if method == "GET":
            assert theirs.tenant in theirs.request(method, path).raise_for_status().text
    mine.put("k", {})
    assert mine.request("GET", address(mine, "whole", id=turn["id"])).status_code == 404


def test_a_download_counts_towards_the_servers_limit_on_exports(served, api, ann, monkeypatch):
    ann.history.append("s", [{"role": "user", "content": "Hello."}])
    monkeypatch.setattr(transfer, "_exports", slots := threading.Semaphore(1))
    client = TestClient(create_app(served.keep), headers={"x-api-key": api.key})
    whom = {"tenant": api.tenant, "user": "ann"}
    with slots:
        assert client.get("/inspector/export", params=whom).status_code == 429
    assert "Hello." in client.get("/inspector/export", params=whom).text
