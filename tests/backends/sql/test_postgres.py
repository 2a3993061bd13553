import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest

import turnkeep
from tests.support.postgres import free_port, running_pgbouncer
from tests.support.server import running_server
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


def commit(user, name, change):
    user.thread(name, source="test").update(change)


WRITES = {
    "append": lambda user, name: say(user, name),
    "commit": lambda user, name: commit(user, name, lambda draft: draft.add("user", "Hi")),
    "record": lambda user, name: commit(user, name, lambda draft: draft.put("step", 1)),
    "delete record": lambda user, name: commit(user, name, lambda draft: draft.delete(["step"])),
    "item": lambda user, name: user.state.put(("notes",), name, {}),
    "owned item": lambda user, name: user.keep.state.put(("all",), name, {}, owner=user.id),
    "claim": lambda user, name: user.keep.directory("test").claim(user.id + name, user_id=user.id),
}


@pytest.mark.backends("postgres")
@pytest.mark.parametrize("through", ["direct", "server"])
def test_writes_that_wait_for_one_users_lock_hold_up_no_other_user(place, through):
    schema, names = place.options["schema"], [f"t{number}" for number in range(15)]
    with ExitStack() as stack:
        url, options = place.url, place.options
        if through == "server":
            server = stack.enter_context(running_server(url, "--no-jobs", schema=schema))
            url, options = server.url, {"api_key": server.new_key()}
        else:
            options = options | {"worker": False, "embedder": None}
        keep = stack.enter_context(turnkeep.connect(url, timeout=120, **options))
        ann, bob = keep.user("ann"), keep.user("bob")
        pool = stack.enter_context(ThreadPoolExecutor(len(names) + 1))
        for kind, write in WRITES.items():
            for name in names:
                commit(ann, name, lambda draft: draft.put("step", 0))
            with psycopg.connect(place.url) as other:
                other.execute(
                    f"SELECT 1 FROM {schema}.users u JOIN {schema}.sessions s ON s.user_id = u.id"
                    " WHERE u.name = 'ann' FOR UPDATE"
                )
                waiting = [pool.submit(write, ann, name) for name in names]
                assert not wait(waiting, 0.7).done, kind
                assert wait([pool.submit(write, bob, "b")], 10).done, kind
                assert ann.history.sessions()
            for each in waiting:
                each.result()


@pytest.mark.backends("postgres")
def test_the_timeout_ends_a_wait_behind_a_users_other_writes(place):
    ann = place.connect(timeout=0.5, worker=False).user("ann")
    say(ann, "Hello")
    with ThreadPoolExecutor(20) as pool, psycopg.connect(place.url) as other:
        other.execute(f"UPDATE {place.options['schema']}.users SET version = version + 1")
        writes = [pool.submit(say, ann, "Hi") for _ in range(20)]
        assert not wait(writes, 4).not_done
    assert {type(each.exception()) for each in writes} == {UnavailableError}
    say(ann, "Again")
    assert [turn.content for turn in ann.history.list("s")] == ["Hello", "Again"]
