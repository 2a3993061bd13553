"""Gives every test that asks for `place`, `keep` or `ann` a fresh store on each back end."""

import gc
import os
import re
import shutil
import uuid
from contextlib import ExitStack, closing

import pytest
from hypothesis import settings

import examples  # noqa: F401  Importing it keeps the frameworks off the network.
import turnkeep
from tests.support import openai3

BACKENDS = ("sqlite", "postgres", "http")
# The suites that also run on "packed": over HTTP, in the form that the vendor's service holds.
ALSO_PACKED = re.compile(r"core/(threads/|test_(history|state)\.py)|/test_contract\.py")
# The suites that neither make nor alter tables.
ABOVE_THE_TABLES = ("tests/adapters/", "tests/core/", "tests/backends/sql/memory/")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

for _name in ("TURNKEEP_URL", "TURNKEEP_API_KEY", "TURNKEEP_ENCRYPTION_KEY", "TURNKEEP_SCHEMA"):
    os.environ.pop(_name, None)


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*kinds): run on these back ends alone")
    config.addinivalue_line("markers", "openai3: run in the environment that has openai 3")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # Tests spend a third of their time waiting for servers and jobs. Each worker takes over 1 GB.
    return min(os.cpu_count() + 1, 8)


def pytest_collection_modifyitems(items):
    if not openai3.ACTIVE:
        items[:] = [item for item in items if not item.get_closest_marker("openai3")]


def pytest_collection_finish():
    # Otherwise every full collection walks the millions of objects that the frameworks define.
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        packed = ["packed"] if ALSO_PACKED.search(metafunc.definition.nodeid) else []
        metafunc.parametrize("backend", marker.args if marker else [*BACKENDS, *packed])


class Place:
    """Where one test's data lives. Every `connect`, in any process, reaches the same data."""

    def __init__(self, kind, url, **options):
        self.kind = kind
        self.url = url
        self.options = options
        self._keeps = ExitStack()

    def connect(self, **options):
        """Return a new Keep, which is closed when the test ends."""
        return self._keeps.enter_context(turnkeep.connect(self.url, **self.options | options))

    @property
    def env(self):
        """The environment in which a bare `turnkeep.connect()` comes here."""
        settings = {"url": self.url, **self.options}
        return os.environ | {f"TURNKEEP_{name.upper()}": value for name, value in settings.items()}

    def close(self):
        self._keeps.close()


@pytest.fixture(scope="session")
def require_program():
    """Skip a test that needs a missing program, except in CI, where it fails."""
    from tests.support.postgres import find_program

    def require(name):
        if not find_program(name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return require


@pytest.fixture(scope="session")
def postgres_url(require_program):
    if url := os.environ.get("TURNKEEP_TEST_POSTGRES"):
        yield url
        return
    from tests.support.postgres import running_postgres

    require_program("initdb")
    with running_postgres() as postgres:
        yield postgres.url


@pytest.fixture(scope="session")
def schemas(postgres_url):
    import psycopg

    from tests.support.postgres import Schemas

    connection = psycopg.connect(postgres_url, autocommit=True)
    with connection, closing(Schemas(connection)) as schemas:
        yield schemas


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Our own HTTP server, on SQLite."""
    from tests.support.server import running_server

    with running_server(str(tmp_path_factory.mktemp("server") / "server.db")) as running:
        yield running


@pytest.fixture(scope="session")
def packing_url(server):
    """The server, passing for the first release's, so that its clients store the packed form."""
    from tests.support.proxy import running_proxy
    from turnkeep_backends.wire import ROWS_HEADER

    with running_proxy(server.url, strict=False, disguise=False) as proxy:
        proxy.dropped_headers = {ROWS_HEADER}
        yield proxy.url


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The first release's own code, in another process."""
    from tests.support.release import running_release

    with running_release(tmp_path_factory.mktemp("release")) as running:
        yield running


# Playwright holds this thread's event loop while it runs, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser(require_program):
    from playwright.sync_api import expect, sync_playwright

    require_program("chromium")
    expect.set_options(timeout=20_000)
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    arguments = ["--no-first-run", *(f"--disable-{feature}" for feature in off)]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture
def place(backend, request, tmp_path):
    name = f"test_{uuid.uuid4().hex}"
    with ExitStack() as stack:
        if backend == "sqlite":
            place = Place(backend, str(tmp_path / "turnkeep.db"))
        elif backend == "postgres":
            place = Place(backend, request.getfixturevalue("postgres_url"), schema=name)
            reuse = request.node.nodeid.startswith(ABOVE_THE_TABLES)
            stack.enter_context(request.getfixturevalue("schemas").lend(name, reuse=reuse))
        else:
            server = request.getfixturevalue("server")
            url = request.getfixturevalue("packing_url") if backend == "packed" else server.url
            place = Place(backend, url, api_key=server.new_key(tenant=name))
        yield stack.enter_context(closing(place))


@pytest.fixture
def keep(place):
    return place.connect()


@pytest.fixture
def ann(keep):
    return keep.user("ann")
