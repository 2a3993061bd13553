"""What the inspector's tests do with a page."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode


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


def text_of(response):
    """Return the words of a page's main part, with single spaces."""
    main = response.raise_for_status().text.partition("<main>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", main)).split())


def read(api, name, **params):
    return text_of(api.request("GET", address(api, name, **params)))


def off_loop(function, *args):
    """Playwright holds this thread's event loop, and a framework wants to run its own."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *args).result()
