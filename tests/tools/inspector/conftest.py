import pytest
from playwright.sync_api import expect

import turnkeep
from tests.tools.inspector.browsing import sign_in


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


@pytest.fixture
def keep(served, api, tmp_path, monkeypatch):
    """A client of the server, for a framework to write through."""
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    with turnkeep.connect(served.url, api_key=api.key) as keep:
        yield keep
