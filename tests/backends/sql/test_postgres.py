import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

import turnkeep
from tests.support.postgres import free_port, running_pgbouncer
from tests.support.tcp import running_tcp_proxy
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


@pytest.mark.backends("postgres")
def test_the_timeout_ends_a_wait_for_a_table_lock_on_the_server_too(place):
    ann = place.connect(timeout=0.3, worker=False).user("ann")
    say(ann, "Hello")
    with psycopg.connect(place.url) as admin:
        admin.execute(f"LOCK TABLE {place.options['schema']}.users")
        for call in (lambda: ann.history.list("s"), ann.history.sessions, lambda: say(ann, "Hi")):
            with pytest.raises(UnavailableError, match=r"no answer in 0\.3 seconds"):
                call()
        time.sleep(0.2)
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
        assert not admin.execute(waiting, [f"{place.options['schema']}.users"]).fetchall()
    assert [turn.content for turn in ann.history.list("s")] == ["Hello"]


@pytest.mark.backends("postgres")
def test_the_timeout_ends_a_wait_for_a_stalled_server(place):
    with (
        running_tcp_proxy(place.url) as proxy,
        turnkeep.connect(proxy.url, timeout=0.5, worker=False, **place.options) as keep,
    ):
        say(ann := keep.user("ann"), "Hello")
        with proxy.stalled():
            for call in (lambda: ann.history.list("s"), lambda: say(ann, "Hi")):
                with pytest.raises(UnavailableError, match=r"in 0\.5 seconds"):
                    call()
        assert [turn.content for turn in ann.history.list("s")] == ["Hello"]


@pytest.mark.backends("postgres")
def test_racing_commits_succeed_whatever_the_servers_default_isolation(place):
    strict = "options=-cdefault_transaction_isolation%3Dserializable"
    url = f"{place.url}{'&' if '?' in place.url else '?'}{strict}"

    def write(name):
        for _ in range(20):
            keep.user("ann").thread(name, source="test").update(lambda d: d.add("user", "Hi"))
        return len(keep.user("ann").history.list(name))

    with turnkeep.connect(url, worker=False, **place.options) as keep, ThreadPoolExecutor() as pool:
        assert list(pool.map(write, "abcd")) == [20] * 4


def test_it_works_under_a_publication_of_all_tables(postgres_url):
    url = urlsplit(postgres_url)._replace(path=f"/published_{uuid.uuid4().hex}")
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {url.path[1:]}")
        try:
            with psycopg.connect(url.geturl(), autocommit=True) as owner:
                owner.execute("CREATE PUBLICATION everything FOR ALL TABLES")
                with turnkeep.connect(url.geturl(), embedder=None) as keep:
                    say(keep.user("ann"), "I am vegan.")
                    keep.wait()
                    assert keep.user("ann").erase().facts == 1
                keyless = "SELECT tablename FROM pg_publication_tables WHERE NOT EXISTS (SELECT 1"
                keyless += " FROM pg_index WHERE indisprimary"
                keyless += " AND indrelid = (schemaname || '.' || tablename)::regclass)"
                assert owner.execute(keyless).fetchall() == []
        finally:
            admin.execute(f"DROP DATABASE {url.path[1:]} WITH (FORCE)")
