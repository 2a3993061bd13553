"""Our own server, whose database the SDK and direct connections write to as well."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn

import turnkeep
from turnkeep._backend import SHARED_USER
from turnkeep.server import create_app
from turnkeep_backends.sql.keys import Keys, engine_of
from turnkeep_backends.wire import OPTIONS_HEADER

PARCEL = [{"role": "assistant", "content": "The parcel left Oslo."}]


def start_thread(keep, name):
    thread = keep.directory("x").claim(name, user_id="ann")
    with thread.write() as draft:
        draft.put("head", draft.add("assistant", "Hello"))
    return thread


def test_sessions_and_search_cover_every_writer_without_a_scan(service, proxy):
    proxy.disguise = False
    keep = service.connect(embedder="default")
    ann = keep.user("ann")
    service.post("/v1/history/append", session_id="sdk", turns=PARCEL)
    service.stored().history.append("direct", PARCEL)
    start_thread(keep, "thread")
    with ann.thread("bare", source="x").write() as draft:
        draft.put("k", 1)
    ann.history.pin("sdk")

    with service.bill() as cost:
        found = [(info.id, info.turns, info.pinned) for info in ann.history.sessions()]
        hits = ann.history.search("parcel", limit=2, wait=20)
    assert found == [
        ("bare", 0, False),
        ("thread", 1, False),
        ("direct", 1, False),
        ("sdk", 1, True),
    ]
    assert {hit.item.session_id for hit in hits} == {"sdk", "direct"}
    assert cost.retrievals == 3
    assert len(service.direct().user("ann").history.search("parcel")) == 2


@pytest.mark.parametrize("gateway", ["drops", "refuses"])
def test_a_gateway_may_keep_our_options_from_the_server(service, proxy, gateway):
    proxy.disguise = False
    ann = service.user()
    ann.history.append("s", PARCEL)
    if gateway == "drops":
        proxy.dropped_headers = {OPTIONS_HEADER}
    else:
        proxy.fault("answer", "/v1/state/namespaces", status=400)
        proxy.fault("answer", "/v1/memory", status=400)
    assert [info.id for info in ann.history.sessions()] == ["s"]
    with pytest.raises(turnkeep.UnsupportedError, match="as_of"):
        service.user().memory.list(as_of="2020-01-01")
    assert "parcel" in ann.history.summary("s")


def test_a_summary_is_by_the_servers_own_model(tmp_path):
    class Model:
        def extract(self, utterances):
            return []

        def summarise(self, turns):
            return f"{len(turns)} turn, in other words."

    served = turnkeep.connect(tmp_path / "a.db", extractor=Model(), embedder=None)
    key = Keys(engine_of(served).tables.db).create()
    server = uvicorn.Server(uvicorn.Config(create_app(served), log_config=None))
    with served, socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor() as pool:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        pool.submit(server.run, [listening])
        try:
            with turnkeep.connect(url, api_key=key) as keep:
                keep.user("ann").history.append("s", PARCEL)
                assert keep.user("ann").history.summary("s") == "1 turn, in other words."
        finally:
            server.should_exit = True


@pytest.mark.parametrize("form", ["packs", "rows"])
@pytest.mark.parametrize("sweeper", ["client", "database"])
def test_a_sweep_takes_every_writers_sessions_whole_and_keeps_every_pin(service, sweeper, form):
    keep = service.direct()
    writer = service.connect() if form == "packs" else keep
    for name in ("idle", "pinned here", "pinned there"):
        start_thread(writer, name)
    with writer.user("ann").thread("records alone", source="x").write() as draft:
        draft.put("k", 1)
    writer.user("ann").history.pin("pinned here")
    service.stored().history.pin("pinned there")
    service.post("/v1/history/append", user_id="bob", session_id="sdk", turns=PARCEL)

    sweep = (keep if sweeper == "client" else service.server.keep).sweep
    assert sweep(idle=600, tenant=service.tenant).sessions == 0
    assert sweep(idle=0, tenant=service.tenant).sessions == 3
    left = {info.id: info.turns for info in keep.user("ann").history.sessions()}
    assert left == {"pinned here": 1, "pinned there": 1}
    assert len(service.direct().directory("x").all()) == 2
    assert service.stored("bob").history.sessions() == []


def test_an_erasure_in_the_database_reaches_what_the_client_keeps_for_the_user(service):
    keep, large = service.connect(), random.Random(0).randbytes(80_000).hex()
    start_thread(keep, "thread")
    keep.user("ann").history.append("chat", PARCEL)
    for name in ("ann", "bob"):
        keep.state.put([name], "k", {"a": large}, owner=name, index=False)
    parts = sum("data" in item.value for item in service.internal_items(SHARED_USER))

    assert service.stored().erase().items == 1
    assert [(item.namespace, item.value["a"]) for item in keep.state.list()] == [(("bob",), large)]
    books = [item.value for item in service.internal_items(SHARED_USER)]
    assert sum("data" in value for value in books) == parts // 2 > 0
    assert not [value for value in books if "'ann'" in str(value)]
