from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import turnkeep
from tests.support.postgres import free_port, running_pgbouncer
from turnkeep import UnavailableError, ValidationError


def say(user, text):
    user.history.append("s", [{"role": "user", "content": text}])


@pytest.mark.backends("postgres")
def test_it_reconnects_when_the_server_closes_its_connections(place):
    name = place.options["schema"]
    separator = "&" if "?" in place.url else "?"
    url = f"{place.url}{separator}application_name={name}"
    terminate = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = %s"
    )
    with (
        turnkeep.connect(url, schema=name, worker=False) as keep,
        psycopg.connect(place.url, autocommit=True) as admin,
    ):
        for text in "abc":
            say(keep.user("ann"), text)
            assert admin.execute(terminate, [name]).fetchall()
        assert [turn.content for turn in keep.user("ann").history.list("s")] == ["a", "b", "c"]


@pytest.mark.backends("postgres")
def test_it_works_behind_a_pooler_in_transaction_mode(place, require_program):
    require_program("pgbouncer")

    def work(url, name):
        with turnkeep.connect(url, embedder=None, **place.options) as keep:
            for step in range(10):
                say(keep.user(name), f"Step {step}")
                keep.user(name).thread("t", source="test").update(
                    lambda draft: (draft.put("a", 1), draft.put("b", 2))
                )
            say(keep.user(name), "I am vegan.")
            keep.wait()
            return len(keep.user(name).history.list("s")), len(keep.user(name).memory.list())

    with running_pgbouncer(place.url) as url, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [url] * 4, "abcd")) == [(11, 1)] * 4


def test_a_schema_name_stays_text(postgres_url):
    name = 'we"ird; FROM users ? %s'
    with turnkeep.connect(postgres_url, schema=name, embedder=None) as keep:
        say(keep.user("ann"), "Hello")
        assert keep.user("ann").erase().turns == 1


def test_connection_errors_hold_no_password():
    for url, error in [
        (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", UnavailableError),
        ("postgresql://me:hunter2%zz@127.0.0.1/db", ValidationError),
        (f"postgresql://me:a@/hunter2@127.0.0.1:{free_port()}/db", ValidationError),
    ]:
        with pytest.raises(error) as raised:
            turnkeep.connect(url)
        assert "hunter2" not in str(raised.value)
