"""The chat app, in Chromium."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from playwright.sync_api import expect

from examples.chat_app import chats
from examples.chat_app.app import create_app
from examples.chat_app.scripted import ScriptedModel
from tests.support.postgres import free_port
from tests.support.providers.prompts import Call
from tests.support.providers.server import Provider

MARKUP = "<img src=x onerror=\"document.title='ran'\">"


def wait_for(url):
    for _ in range(2400):
        try:
            return httpx.get(url, trust_env=False).raise_for_status()
        except httpx.ConnectError:
            time.sleep(0.05)
    raise TimeoutError(url)


@pytest.fixture
def url(keep):
    server = uvicorn.Server(uvicorn.Config(create_app(keep), port=free_port(), log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    yield str(wait_for(f"http://127.0.0.1:{server.config.port}").url)
    server.should_exit = True
    thread.join()


class Visitor:
    def __init__(self, page):
        self.page = page
        self.messages = page.get_by_label("Messages").get_by_role("listitem")
        self.sidebar = page.get_by_label("Chats").get_by_role("listitem")
        self.facts = page.get_by_label("Facts").locator("span")

    def click(self, name, within=None, answer=None):
        if answer is not None:
            self.page.once("dialog", lambda dialog: dialog.accept(answer))
        (within or self.page).get_by_role("button", name=name).click()

    def new_chat(self, button="New chat"):
        self.click(button)
        expect(self.messages).to_have_count(0)

    def say(self, text):
        self.page.get_by_label("Message", exact=True).fill(text)
        self.click("Send")
        return self.reply()

    def reply(self):
        expect(self.page.locator("#app")).not_to_have_attribute("inert", "")
        return self.messages.last.inner_text()

    def expect_facts(self, *texts):
        self.click("What you remember about me")
        expect(self.page.get_by_role("dialog")).to_be_visible()
        expect(self.facts).to_have_text(texts)
        self.click("Close")


@pytest.fixture
def visit(browser, url):
    errors = []
    with ExitStack() as contexts:

        def visit(name):
            page = contexts.enter_context(browser.new_context()).new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(url)
            page.get_by_label("Your name").fill(name)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_role("heading", name="New chat")).to_be_visible()
            return Visitor(page)

        yield visit
    assert not errors


def test_memory_follows_edits_and_crosses_chats_but_for_temporary_ones(visit, keep):
    ann = visit("ann")
    first = ann.say("I'm allergic to peanuts.")
    ann.click("Regenerate")
    assert ann.reply() != first
    expect(ann.messages).to_have_count(2)
    ann.say("I live in Leeds.")
    keep.wait()
    ann.expect_facts("I live in Leeds.", "I'm allergic to peanuts.")

    ann.click("Edit", ann.messages.first, "I'm allergic to shellfish.")
    ann.reply()
    expect(ann.messages).to_have_count(2)
    ann.new_chat("Temporary chat")
    ann.say("I'm allergic to sesame.")
    keep.wait()

    ann.new_chat()
    answer = ann.say("What am I allergic to?")
    assert [food in answer for food in ("shellfish", "peanuts", "sesame")] == [True, False, False]
    ann.expect_facts("I'm allergic to shellfish.")
    expect(ann.sidebar).to_contain_text(["What am I allergic to?", "Temporary", "peanuts"])


def test_a_reply_goes_on_through_a_reload(visit, monkeypatch):
    may_finish = threading.Event()

    def stream(*args, **options):
        yield ChatGenerationChunk(message=AIMessageChunk("One moment. "))
        may_finish.wait(40)
        yield ChatGenerationChunk(message=AIMessageChunk("Done."))

    monkeypatch.setattr(ScriptedModel, "_stream", stream)
    ann = visit("ann")
    ann.page.get_by_label("Message", exact=True).fill("Plan my trip.")
    ann.click("Send")
    streaming = ann.page.locator("[aria-busy]")
    expect(streaming).to_have_text("One moment.")
    ann.page.reload()
    expect(streaming).to_be_visible()
    expect(streaming).to_have_text("One moment.")
    again = ann.page.url.replace("#", "api/chats/") + "/messages"
    assert ann.page.request.post(again, data={"text": "Hi"}).status == 409
    may_finish.set()
    assert ann.reply() == "One moment. Done."
    expect(ann.messages).to_contain_text(["Plan my trip.", "Done."])


def test_a_booking_waits_for_approval(visit):
    ann = visit("ann")
    ann.say("Book a flight to Oslo.")
    ann.page.reload()
    expect(ann.sidebar).to_contain_text(["Waiting for you"])
    expect(ann.page.get_by_label("Approval")).to_contain_text('{"destination":"Oslo"}')
    ann.click("Approve")
    assert ann.reply() == "Done. Booked TK729 to Oslo."
    expect(ann.sidebar).not_to_contain_text(["Waiting for you"])

    ann.say("Book a flight to Rome.")
    ann.click("Reject")
    assert ann.reply() == "I have not booked it."
    expect(ann.page.locator(".failed")).to_contain_text("book_flight")

    ann.say("Book a flight to Riga.")
    assert "another chat" in ann.say("Never mind.")
    expect(ann.page.get_by_label("Approval")).to_be_hidden()


@pytest.mark.backends("sqlite")
def test_an_edit_brings_back_nothing_forgotten_and_a_long_call_can_be_approved(visit, keep):
    ann, memory = visit("ann"), keep.user("ann").memory
    ann.say("I live in Leeds.")
    keep.wait()
    memory.forget(memory.list()[0].id)
    ann.click("Edit", ann.messages.first, "I live in Leeds. I'm vegan.")
    ann.reply()
    keep.wait()
    ann.expect_facts("I'm vegan.")

    ann.say(f"Book a flight to {'o' * 5000}.")
    ann.click("Approve")
    assert ann.reply().startswith("Done.")


@pytest.mark.backends("sqlite")
def test_a_user_corrects_forgets_exports_and_erases_what_is_theirs(visit, keep):
    ann, bob = visit("ann"), visit("Bob Ø; x")
    ann.say("I live in Leeds. I'm allergic to peanuts.")
    bob.say("I live in Porto.")
    keep.wait()

    ann.click("What you remember about me")
    fact = ann.page.get_by_label("Facts").get_by_role("listitem")
    expect(fact.first).to_contain_text("You said: I live in Leeds. I'm allergic to peanuts.")
    ann.click("Forget", fact.filter(has=ann.page.locator("span", has_text="peanuts")))
    expect(fact).to_have_count(1)
    ann.click("Correct", answer="I live in York.")
    expect(ann.facts).to_have_text(["I live in York."])
    with ann.page.expect_download() as download:
        ann.page.get_by_role("link", name="Export my data").click()
    exported = Path(download.value.path()).read_text()
    assert "Porto" not in exported

    theirs = ann.page.url.replace("#", "api/chats/")
    assert bob.page.request.get(theirs).status == 404
    assert bob.page.request.post(f"{theirs}/messages", data={"text": "Hi"}).status == 404

    ann.click("Erase my data", answer="")
    expect(ann.facts).to_have_count(0)
    expect(ann.sidebar).to_have_count(0)
    bob.expect_facts("I live in Porto.")
    keep.load(map(json.loads, exported.splitlines()))
    assert [fact.text for fact in keep.user("ann").memory.list()] == ["I live in York."]


@pytest.mark.backends("sqlite")
def test_a_reply_streams_and_a_long_chat_is_paged_renamed_and_deleted(visit, monkeypatch):
    monkeypatch.setattr(chats, "PAGE_SIZE", 3)
    ann = visit("ann")
    ann.page.evaluate(
        """() => new MutationObserver(() => {
            const text = document.querySelector("[aria-busy]")?.textContent;
            if (text) (window.streamed ??= new Set()).add(text);
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    ann.say(MARKUP)
    ann.say("I live in Leeds.")
    assert ann.page.evaluate("streamed.size") > 2
    expect(ann.messages).to_have_count(3)
    ann.click("Earlier messages")
    expect(ann.messages.first).to_contain_text(MARKUP)
    expect(ann.page.get_by_role("button", name="Earlier messages")).to_be_hidden()
    assert ann.page.locator("img").count() == 0

    ann.click("Rename", answer="Home")
    expect(ann.sidebar).to_have_text(["Home"])
    ann.click("Delete", answer="")
    expect(ann.sidebar).to_have_count(0)
    ann.expect_facts()


@contextmanager
def started(place, provider):
    """Yield a client of the app as its README starts it, with a real model's client."""
    port = free_port()
    command = [sys.executable, "-m", "examples.chat_app", "--port", str(port)]
    env = place.env | {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "test-key"}
    with subprocess.Popen([*command, "--model", f"anthropic:{provider.model}"], env=env) as app:
        try:
            url = wait_for(f"http://127.0.0.1:{port}").url.join("/api/")
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.put("me", json={"name": "ann"})
                yield client
        finally:
            app.terminate()


@pytest.mark.backends("sqlite")
def test_a_real_model_resumes_what_another_process_paused(place, url):
    with httpx.Client(base_url=f"{url}/api/", cookies={"name": "ann"}, trust_env=False) as client:
        chat = f"chats/{client.post('chats', json={'title': 'Oslo'}).json()['id']}"
        client.post(f"{chat}/messages", json={"text": "Book a flight to Oslo."}, timeout=60)

    def script(request):
        return "Enjoy Oslo." if request.results else Call("book_flight", {"destination": "Oslo"})

    with Provider("anthropic", script) as provider, started(place, provider) as client:
        events = client.post(f"{chat}/decision", json={"decision": "approve"}).text.splitlines()
        assert "".join(json.loads(line)["text"] for line in events) == "Enjoy Oslo."
        assert client.post(f"{chat}/decision", json={"decision": "approve"}).status_code == 409
    [request] = provider.requests
    assert not request.faults
    assert "Booked TK729 to Oslo." in str(request.body)
