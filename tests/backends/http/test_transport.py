import logging
import math
import os
import time
from types import SimpleNamespace

import httpx
import pytest

import turnkeep
from tests.support.proxy import running_proxy
from tests.support.server import running_server
from turnkeep_backends.http import pacer
from turnkeep_backends.http.transport import ATTEMPTS

HELLO = [{"role": "user", "content": "my secret words"}]
APPEND, LIST = "/v1/history/append", "/v1/history/list"


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "repeat", "unavailable"])
def test_a_write_is_stored_once_whatever_happens_to_it(service, proxy, fault):
    ann = service.user()
    proxy.fault(fault, APPEND, times=2)
    stored = ann.history.append("s", HELLO * 2, extract=False)
    assert proxy.faults
    assert ann.history.list("s") == stored
    assert [turn.created for turn in stored] == [True, True]


def test_usage_agrees_with_the_server_after_lost_replies_to_writes(service, proxy):
    ann = service.user()
    proxy.fault("drop_reply", APPEND)
    ann.history.append("s", HELLO, extract=False)
    ann.state.put(["n"], "k", {"a": 0}, index=False)
    proxy.fault("drop_reply", "/v1/state/put")
    assert ann.state.put(["n"], "k", {"a": 1}, index=False).created
    ann.state.get(["n"], "missing")
    ann.history.sessions()
    ann.history.delete("s")
    assert ann.keep.usage == service.server.usage(service.key)


def test_a_slow_reply_uses_up_the_timeout_and_the_next_call_has_its_own(service, proxy):
    ann = service.user(timeout=1.5)
    proxy.fault("delay_reply", LIST, seconds=2.5)
    with pytest.raises(turnkeep.UnavailableError, match=r"timeout=1\.5"):
        ann.history.list("s")
    assert proxy.count(LIST) == 1
    assert ann.history.list("s") == []


def test_retries_are_bounded(service, proxy):
    proxy.fault("unavailable", LIST, times=100)
    with pytest.raises(turnkeep.UnavailableError, match="HTTP 503"):
        service.user().history.list("s")
    assert proxy.count(LIST) == ATTEMPTS


@pytest.mark.parametrize(
    "answer",
    [
        {"body": {"retry_after": 0.3}},
        {"body": {"error": {"retry_after": 0.3}}},
        {"headers": {"retry-after": "0.3"}},
    ],
)
def test_a_rate_limit_is_waited_out(service, proxy, answer):
    times = []
    proxy.fault("answer", LIST, status=429, **answer)
    proxy.fault(lambda: times.append(time.monotonic()), LIST)
    started = time.monotonic()
    assert service.user().history.list("s") == []
    assert times[0] - started >= 0.3


def test_a_rate_limit_is_not_an_outage_however_often_it_is_met(service, proxy):
    proxy.fault("answer", LIST, status=429, times=ATTEMPTS, body={})
    assert service.user().history.list("s") == []


def test_a_plans_limit_is_a_quota_error_at_once(service, proxy):
    proxy.fault("answer", APPEND, status=429, body={"detail": {"error": "limit_exceeded"}})
    with pytest.raises(turnkeep.QuotaError):
        service.user().history.append("s", HELLO)
    assert proxy.count(APPEND) == 1


def test_our_server_limits_each_keys_rate_and_parallel_reads_get_through(tmp_path):
    with (
        running_server(tmp_path / "a.db", "--rate-limit", "10", "--no-jobs") as server,
        running_proxy(server.url) as proxy,
    ):
        for number in range(30):
            with turnkeep.connect(proxy.url, api_key=server.new_key(), embedder=None) as keep:
                keep.user("ann").history.append(f"s{number}", HELLO * 3, extract=False)
        key, url = server.new_key(), f"{server.url}/org/projects"
        proxy.reset()
        with turnkeep.connect(proxy.url, api_key=key, embedder=None) as keep:
            assert len(keep.user("ann").history.sessions()) == 30

        with httpx.Client(trust_env=False) as http:
            replies = (http.get(url, headers={"x-api-key": key}) for _ in range(1000))
            refusal = next(reply for reply in replies if reply.status_code == 429)
            assert refusal.headers["retry-after"] == "1"
            assert http.get(url, headers={"x-api-key": server.new_key()}).is_success


def test_the_pacer_slows_down_once_for_requests_refused_together_and_recovers(monkeypatch):
    now = [100.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s))
    monkeypatch.setattr(pacer, "time", clock)

    def seconds_for(requests):
        started = now[0]
        for _ in range(requests):
            paced.wait(math.inf)
        return now[0] - started

    paced = pacer.Pacer()
    booked = [paced.wait(math.inf) for _ in range(8)]
    assert now == [100]
    clock.sleep(1)
    for booked_at in booked:
        paced.refused(booked_at)
    assert seconds_for(11) == pytest.approx(0.5)
    assert paced.wait(deadline=now[0]) is None
    for _ in range(200):
        paced.accepted()
    clock.sleep(1)
    assert seconds_for(10) == 0


def test_a_project_goes_with_every_request(service, proxy, monkeypatch):
    monkeypatch.setenv("TURNKEEP_PROJECT", "proj_env")
    for given, sent in (("proj_1", "proj_1"), (None, "proj_env")):
        proxy.reset()
        service.user(project=given).history.list("s")
        assert {request.headers["x-project-id"] for request in proxy.requests} == {sent}
    with pytest.raises(turnkeep.ValidationError, match="project"):
        service.connect(project="two\nlines")


def test_a_delay_past_the_timeouts_is_not_waited_for(service, proxy):
    proxy.fault("answer", LIST, status=429, body={"retry_after": 3600})
    with pytest.raises(turnkeep.UnavailableError, match="HTTP 429"):
        service.user().history.list("s")
    assert proxy.count(LIST) == 1


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (401, {"detail": "my secret words"}, turnkeep.AuthError),
        (422, {"detail": [{"msg": "my secret words"}]}, turnkeep.ValidationError),
        (500, {"error": {"message": "my secret words"}}, turnkeep.UnavailableError),
        (302, b"my secret words", turnkeep.UnavailableError),
        (200, b"<html>my secret words", turnkeep.UnavailableError),
        (200, {"items": ["my secret words"]}, turnkeep.DataError),
        (200, {"items": []}, turnkeep.DataError),
        (200, ["my secret words"], turnkeep.DataError),
    ],
)
def test_a_failure_names_no_text_and_no_key(service, proxy, caplog, status, body, error):
    caplog.set_level(logging.DEBUG)
    ann = service.user()
    proxy.fault("answer", APPEND, times=100, status=status, body=body)
    with pytest.raises(error) as raised:
        ann.history.append("s", HELLO)
    shown = f"{raised.value!r} {raised.value.__cause__!r} {ann.keep!r} {caplog.text}"
    assert "secret" not in shown
    assert service.key not in shown


def test_a_missing_or_wrong_key_is_an_auth_error(service):
    for key in (None, "two\nlines", "clé"):
        with pytest.raises(turnkeep.AuthError):
            service.connect(api_key=key)
    for keep in (service.connect(api_key="wrong"), service.direct(api_key="wrong")):
        with pytest.raises(turnkeep.AuthError):
            keep.user("ann").memory.list()


@pytest.mark.parametrize(
    "url", ["http://", "http://ann:hunter2@127.0.0.1", "http://127.0.0.1/?key=hunter2", "http://[1"]
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(turnkeep.ValidationError) as raised:
        turnkeep.connect(url, api_key="key")
    assert "hunter2" not in str(raised.value)


def test_a_service_that_is_down_is_unavailable(service):
    with running_proxy(service.server.url) as stopped:
        ann = service.user(url=stopped.url)
        assert ann.history.list("s") == []
    with pytest.raises(turnkeep.UnavailableError, match="ConnectError"):
        ann.history.list("s")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_do_not_share_a_connection(service):
    ann = service.direct().user("ann")
    ann.state.put(["n"], "parent", {"of": "parent"}, index=False)
    ann.state.put(["n"], "child", {"of": "child"}, index=False)

    def reads_its_own(key):
        return all(ann.state.get(["n"], key).value == {"of": key} for _ in range(15))

    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(not reads_its_own("child"))
        finally:
            os._exit(status)
    assert reads_its_own("parent")
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/turnkeep/v1/jobs/wait", {}),
        ("/v1/state/list", {"filter": {}}),
        (APPEND, {"turns": [{"role": "user", "content": "", "extract": False}]}),
        ("/v1/state/put", {"value": {"a": "x" * 70_000}}),
        ("/v1/state/put", {"value": {"a": "\0"}}),
    ],
)
def test_the_proxy_refuses_what_is_not_documented(proxy, path, body):
    assert httpx.post(proxy.url + path, json=body, verify=False).status_code == 400
    assert proxy.rejected.pop()
