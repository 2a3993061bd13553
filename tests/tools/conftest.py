"""Here `backend` is the database behind the server, so each module names the ones it needs."""

import uuid
from functools import partial

import httpx
import pytest

from tests.support.server import running_server
from tests.tools.server.client import Api


@pytest.fixture(scope="session")
def postgres_server(postgres_url):
    """With two processes, so that no promise can rest on one process's memory."""
    schema = f"test_{uuid.uuid4().hex}"
    with running_server(postgres_url, "--workers", "2", schema=schema) as running:
        yield running


@pytest.fixture
def served(backend, request):
    return request.getfixturevalue("postgres_server" if backend == "postgres" else "server")


@pytest.fixture(scope="session")
def http():
    with httpx.Client(timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def new_api(served, http):
    return partial(Api, served, http)


@pytest.fixture
def api(new_api):
    return new_api()
