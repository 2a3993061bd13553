import asyncio
import subprocess
import sys
import threading
from collections import Counter

import pytest

from turnkeep_backends.sql import queue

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
from turnkeep_backends.sql import queue
queue.LEASE_SECONDS = 0.5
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
    jobs, applied = keep._backend.tables.jobs, []
    monkeypatch.setattr(queue, "LEASE_SECONDS", -1)
    batches = {name: jobs.take("extract", name) for name in ("slow", "next")}
    for name, batch in batches.items():
        jobs.finish(batch, name, lambda tx, name=name: applied.append(name))
    assert applied == ["next"]
