import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.tools.inspector.browsing import sign_in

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


@pytest.fixture
def ann(served, api):
    """The API's user, on the server's database itself."""
    return served.keep.user("ann", tenant=api.tenant)
