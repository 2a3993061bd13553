"""Under every fault, each acknowledged exchange is there once and every thread resumes."""

import os
import sys
from contextlib import ExitStack

import pytest

from tests.support import faults
from tests.support.disks import filled, small_disk
from tests.support.postgres import free_port, running_postgres
from tests.support.proxy import running_proxy
from tests.support.server import running_server


def test_kill_9_at_random_moments(place):
    report = faults.kill_at_random(place.url, place.options, kills=5)
    assert report.acknowledged
    assert not report.errors


@pytest.mark.parametrize("shared", [False, True], ids=["own threads", "one thread"])
def test_eight_processes_on_a_new_store(place, shared):
    report = faults.crowd(place.url, place.options, shared=shared, exchanges=2)
    assert len(report.acknowledged) >= 16
    assert not report.errors


def test_eight_exclusive_processes_on_one_thread_lose_only_what_they_are_told(place):
    report = faults.crowd(place.url, place.options, shared=True, exchanges=2, exclusive=True)
    assert report.errors.keys() == {"ConflictError"}


def test_a_database_restart(require_program):
    require_program("initdb")
    with running_postgres() as postgres:

        def restart(chatter):
            postgres.crash()
            chatter.fail()
            postgres.start()

        report = faults.disturb(postgres.url, {"timeout": 1}, restart)
    assert report.errors.keys() == {"UnavailableError"}


def test_a_server_restart(tmp_path):
    arguments = tmp_path / "server.db", "--port", str(free_port())
    with ExitStack() as running:
        server = running.enter_context(running_server(*arguments))

        def restart(chatter):
            running.close()
            chatter.fail()
            running.enter_context(running_server(*arguments))

        report = faults.disturb(server.url, {"api_key": server.new_key(), "timeout": 5}, restart)
    assert report.errors.keys() == {"UnavailableError"}


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="mounting needs root")
def test_a_full_disk(backend, require_program):
    with small_disk() as disk, ExitStack() as stack:
        url, options = str(disk / "turnkeep.db"), {}
        if backend == "postgres":
            require_program("initdb")
            url = stack.enter_context(running_postgres(within=disk)).url
        elif backend == "http":
            server = stack.enter_context(running_server(url))
            url, options = server.url, {"api_key": server.new_key()}

        def fill(chatter):
            with filled(disk):
                chatter.fail()

        report = faults.disturb(url, options, fill)
    assert report.errors.keys() == {"UnavailableError"}


@pytest.mark.backends("http")
@pytest.mark.parametrize("batch", [True, False])
def test_a_proxy_that_drops_delays_and_repeats(place, batch):
    with running_proxy(place.url) as proxy:
        options = place.options | {"batch": batch}
        faults.disturb(proxy.url, options, lambda _: proxy.chaos(0.2), exchanges=12 if batch else 3)
    assert proxy.faults >= 3
