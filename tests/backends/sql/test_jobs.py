import asyncio
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backups import Backup
from tests.support.cli import run
from turnkeep import ValidationError
from turnkeep_backends.sql import leases

pytestmark = pytest.mark.backends("sqlite", "postgres")


def say(user, *texts):
    for text in texts:
        user.history.append("s", [{"role": "user", "content": text}])


def facts(user):
    return {fact.text for fact in user.memory.list()}


def test_a_write_does_not_wait_for_the_extractor(place):
    release = threading.Event()
    keep = place.connect(extractor=lambda text: [text] if release.wait() else [], embedder=None)
    ann = keep.user("ann")
    say(ann, "I am vegan.")
    assert ann.memory.list(wait=0.05) == []
    assert keep.wait(0.05) is False
    release.set()
    assert facts(ann) == {"I am vegan."}


def test_jobs_survive_a_restart_and_wait_for_a_worker(place):
    with place.connect(worker=False, embedder=None) as keep:
        say(keep.user("ann"), "I am vegan.")
        assert keep.wait(0.3) is False
    assert facts(place.connect(embedder=None).user("ann")) == {"I am vegan."}


def test_a_failing_job_is_retried_is_visible_and_holds_up_no_other(place, caplog):
    broken = True

    def extract(text):
        if broken and "dog" in text:
            raise RuntimeError(f"Cannot read {text}")
        return [text]

    keep = place.connect(extractor=extract, embedder=None)
    ann, jobs = keep.user("ann"), keep._backend.tables.jobs
    say(ann, "I am vegan.", "I have a dog.", "I play chess.")
    keep.wait()
    assert facts(ann) == {"I am vegan.", "I play chess."}
    [failed] = jobs.failed()
    assert (failed.user, failed.attempts, failed.error) == ("ann", 4, "RuntimeError")
    assert "RuntimeError" in caplog.text
    assert "dog" not in caplog.text

    broken = False
    assert jobs.retry_failed() == 1
    assert "I have a dog." in facts(ann)


def test_a_cancelled_extractor_does_not_stop_the_queue(place):
    faults = [asyncio.CancelledError()]

    def extract(text):
        if faults:
            raise faults.pop()
        return [text]

    ann = place.connect(extractor=extract, embedder=None).user("ann")
    say(ann, "I am vegan.")
    assert ann.keep.wait(20)
    assert facts(ann) == {"I am vegan."}


def test_workers_share_the_queue_and_keep_each_user_in_order(place):
    seen = []
    keeps = [place.connect(extractor=seen.append, embedder=None) for _ in range(3)]
    for step in range(60):
        say(keeps[step % 3].user(f"user{step % 4}"), f"{step % 4} {step:02}")
        if step % 7 == 0:
            keeps[step % 3].wait(0)
    for keep in keeps:
        keep.wait()
    assert set(Counter(seen).values()) == {1}
    assert sorted(seen, key=lambda text: text[0]) == sorted(seen)
    assert len(seen) == 60


def test_a_dead_workers_job_is_taken_over(place):
    script = """
import os, turnkeep
from turnkeep_backends.sql import leases
leases.LEASE_SECONDS = 0.5
keep = turnkeep.connect(extractor=lambda text: os._exit(9), embedder=None)
keep.user("ann").history.append("s", [{"role": "user", "content": "I am vegan."}])
keep.wait()
"""
    assert subprocess.run([sys.executable, "-c", script], env=place.env).returncode == 9
    keep = place.connect(embedder=None)
    keep.wait()
    assert facts(keep.user("ann")) == {"I am vegan."}


def test_a_worker_that_lost_its_lease_has_no_effect(place, monkeypatch):
    keep = place.connect(worker=False, embedder=None)
    say(keep.user("ann"), "I am vegan.")
    tables, applied = keep._backend.tables, []
    jobs = leases.Leases(tables.db, tables.codec)
    [user] = jobs.ready_users("extract")
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    batches = {name: jobs.take("extract", user.id, name) for name in ("slow", "next")}
    for name, batch in batches.items():
        jobs.finish(batch, name, lambda tx, name=name: applied.append(name))
    assert applied == ["next"]


@pytest.fixture
def release():
    """Yield an event that blocked extractors wait for, and set it before their Keep closes."""
    event = threading.Event()
    yield event
    event.set()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_as_many_users_as_workers_run_side_by_side(place, release):
    started = []

    def extract(text):
        started.append(text)
        release.wait()
        return [text]

    keep = place.connect(extractor=extract, embedder=None, workers=3)
    for name in "abcde":
        say(keep.user(name), f"I am {name}.")
    eventually(lambda: len(started) == 3)
    assert not keep.wait(0.3)
    assert len(started) == 3
    release.set()
    assert keep.wait(20)
    assert [facts(keep.user(name)) for name in "abcde"] == [{f"I am {n}."} for n in "abcde"]


def test_backfills_leave_workers_for_a_live_user(place, release):
    started = []

    def extract(text):
        started.append(text)
        return [text] if text != "Old" or release.wait() else []

    with place.connect(worker=False, embedder=None) as importer:
        for name in "abcdef":
            importer.user(name).history.append("s", [{"role": "user", "content": "Old"}] * 20)
    keep = place.connect(extractor=extract, embedder=None, workers=4)
    eventually(lambda: len(started) == 3)
    say(keep.user("live"), "I am vegan.")
    eventually(lambda: keep.user("live").memory.list(wait=0))


@pytest.mark.backends("sqlite")
def test_backfills_that_reads_wait_for_also_leave_a_worker(place, release):
    with place.connect(worker=False, embedder=None) as importer:
        for name in "ab":
            importer.user(name).history.append("s", [{"role": "user", "content": "Old"}] * 20)
    keep = place.connect(
        extractor=lambda text: [text] if text != "Old" or release.wait() else [],
        embedder=None,
        workers=2,
    )
    for name in "ab":
        keep.user(name).memory.list(wait=1)
    say(keep.user("live"), "I am vegan.")
    assert keep.user("live").memory.list(wait=10)
    release.set()


def test_a_job_that_hangs_fails_at_its_deadline_and_its_late_result_is_dropped(place, release):
    def extract(text):
        return [text] if "dog" not in text or release.wait() else []

    keep = place.connect(extractor=extract, embedder=None, workers=1, job_timeout=0.5)
    say(keep.user("ann"), "I have a dog.", "I am vegan.")
    say(keep.user("bob"), "I play chess.")
    assert keep.wait(20)
    release.set()
    assert [facts(keep.user(name)) for name in ("ann", "bob")] == [
        {"I am vegan."},
        {"I play chess."},
    ]
    [failed] = keep._backend.tables.jobs.failed()
    assert "job_timeout=0.5" in failed.error


def test_a_job_that_kills_its_process_is_set_aside_and_takes_no_other_with_it(place):
    script = """
import os, time, turnkeep
from turnkeep_backends.sql import leases
leases.LEASE_SECONDS = 0.6
def extract(text):
    time.sleep(0.1 if "dog" in text else 0.2)
    return os._exit(9) if "dog" in text else [text]
turnkeep.connect(extractor=extract, embedder=None).wait()
"""
    keep = place.connect(worker=False, embedder=None)
    say(keep.user("ann"), "I am vegan.", "I have a dog.")
    say(keep.user("bob"), "I play chess.")
    exits = [
        subprocess.run([sys.executable, "-c", script], env=place.env).returncode for _ in "1234"
    ]
    assert exits == [9, 9, 9, 0]
    assert facts(keep.user("ann")) | facts(keep.user("bob")) == {"I am vegan.", "I play chess."}
    [failure] = run(place, "status", "--json").json["failures"]
    assert (failure["attempts"], failure["retry_at"]) == (3, None)
    assert "died 3 times" in failure["error"]


def test_a_job_that_outlasts_a_restore_does_not_reach_the_user_who_took_its_id(
    place, release, tmp_path
):
    started, go_on = [], threading.Event()

    def extract(text):
        started.append(text)
        return [text] if (go_on if "vegan" in text else release).wait() else []

    keep, other = (place.connect(extractor=extract, embedder=None) for _ in range(2))
    backup = Backup(place, tmp_path)
    say(keep.user("ann"), "I am vegan.")
    eventually(lambda: started)
    backup.restore()
    say(other.user("bob"), "I play chess.")
    eventually(lambda: len(started) == 2)
    go_on.set()
    assert keep.user("bob").memory.list(wait=0.3) == []
    release.set()
    assert facts(keep.user("bob")) == {"I play chess."}


@pytest.mark.parametrize("fails_first", [True, False])
def test_a_failing_job_goes_with_what_it_copied(place, fails_first, monkeypatch):
    monkeypatch.setattr(leases, "_RETRIES", (0, 0, 0, 3600))
    keep = place.connect(extractor=lambda text: 1 / 0, embedder=None, worker=False)
    tables, ann = keep._backend.tables, keep.user("ann")
    message = [{"role": "user", "content": "I am vegan."}]
    turns = {name: ann.history.append(name, message) for name in ("a", "b", "swept", "kept")}
    ann.history.pin("kept")
    ann.state.put(("n",), "deleted", {"text": "I am vegan."}, extract=True)
    ann.state.put(("n",), "expired", {"text": "I am vegan."}, extract=True, ttl=0.001)
    if fails_first:
        tables.worker.enable()
        keep.wait()
    ann.history.delete("a")
    ann.history.delete(ids=[turns["b"][0].id])
    ann.state.delete(("n",), ["deleted"])
    keep.sweep(idle=0)
    tables.worker.enable()
    keep.wait()
    assert tables.db.query("SELECT session FROM jobs") == [("kept",)]


def test_waiting_reads_hold_up_neither_writes_nor_the_loops_own_threads(place, release):
    keep = place.connect(extractor=lambda text: [text] if release.wait() else [], embedder=None)
    say(ann := keep.user("ann"), "I am vegan.")

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        reads = [asyncio.create_task(ann.memory.alist(wait=60)) for _ in range(60)]
        try:
            async with asyncio.timeout(20):
                await asyncio.sleep(0.1)
                await keep.user("bob").history.aappend("s", [{"role": "system", "content": "Hi"}])
                await asyncio.to_thread(int)
            assert not any(read.done() for read in reads)
        finally:
            release.set()
        return await asyncio.gather(*reads)

    assert [len(found) for found in asyncio.run(main())] == [1] * 60


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("option", [{"workers": 0}, {"workers": True}, {"job_timeout": 0}])
def test_bad_options_are_refused(place, option):
    with pytest.raises(ValidationError, match=next(iter(option))):
        place.connect(**option)
