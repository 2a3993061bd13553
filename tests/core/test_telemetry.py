import subprocess
import sys
import time

import pytest
from opentelemetry import trace
from opentelemetry.metrics import _internal as metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turnkeep
from turnkeep import _telemetry
from turnkeep.context.tokens import estimate_tokens

on_sqlite = pytest.mark.backends("sqlite")


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.tracers.get_tracer("app").start_as_current_span

    def spans(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def points(self, name, **labels):
        return [
            point
            for scope in self.reader.get_metrics_data().resource_metrics[0].scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
            if set(labels.values()) <= set(point.attributes.values())
        ]

    def everything(self):
        spans = self.exporter.get_finished_spans()
        return "".join(each.to_json() for each in [*spans, self.reader.get_metrics_data()])


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    sdk = Sdk()
    # The public setters work only once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", sdk.tracers)
    monkeypatch.setattr(metrics, "_METER_PROVIDER", sdk.meters)
    _telemetry._create_instruments.cache_clear()
    yield sdk
    _telemetry._create_instruments.cache_clear()


def ids(spans):
    return {span.context.span_id for span in spans}


def parents(spans):
    return {span.parent and span.parent.span_id for span in spans}


def say(user, text):
    user.history.append("kumquat-chat", [{"role": "user", "content": text}])


async def test_calls_nest_under_the_callers_span_and_hold_no_text(sdk, place):
    keep = place.connect()
    user = keep.user("kumquat-fan")
    with sdk.span("request") as request:
        await user.thread("kumquat-chat", source="test").aupdate(
            lambda draft: draft.put("kumquat", draft.add("user", "I love kumquats."))
        )
        await user.state.aput(["kumquat"], "kumquat", {"kumquat": 1})
        await keep.await_()
        brief = await user.abrief("Do I like kumquats?")

    [commit], [put], [recall] = (
        sdk.spans(f"turnkeep.{n}") for n in ("commit", "state.put", "recall")
    )
    assert parents([commit, put, recall]) == ids([request])
    assert commit.attributes == {"turnkeep.turns": 1, "turnkeep.records": 1}
    sizes = {"facts": 1, "quotes": len(brief.quotes), "tokens": estimate_tokens(brief.text)}
    for name, size in sizes.items():
        assert recall.attributes[f"turnkeep.recall.{name}"] == size
        assert [point.sum for point in sdk.points(f"turnkeep.recall.{name}")] == [size]
    assert sdk.points("turnkeep.operation.duration", operation="commit")[0].count == 1
    [adds], [retrievals] = sdk.points("turnkeep.adds"), sdk.points("turnkeep.retrievals")
    assert turnkeep.Usage(adds.value, retrievals.value) == keep.usage
    assert "kumquat" not in sdk.everything()
    assert place.options.get("api_key", "tk_") not in sdk.everything()


@on_sqlite
def test_a_conflict_is_counted_and_its_message_left_out(sdk, place):
    mine, theirs = (place.connect().user("ann").thread("kumquat", source="test") for _ in "ab")
    with (
        pytest.raises(turnkeep.ConflictError, match="kumquat"),
        mine.write(exclusive=True) as draft,
    ):
        draft.put("a", 1)
        theirs.update(lambda other: other.put("a", 2))
    lost = sdk.spans("turnkeep.commit")[-1]
    assert (lost.status.is_ok, lost.attributes["error.type"]) == (False, "ConflictError")
    assert [point.value for point in sdk.points("turnkeep.conflicts")] == [1]
    assert "kumquat" not in sdk.everything()


@pytest.mark.backends("sqlite", "postgres")
def test_the_queue_and_its_jobs_can_be_watched(sdk, place):
    def extractor(text):
        with sdk.span("model"):
            pass
        if "kumquat" in text:
            raise RuntimeError(text)

    def queue(field, state):
        labels = {"database": repr(idle._backend), "kind": "extract", "state": state}
        [point] = sdk.points(f"turnkeep.queue.{field}", **labels)
        return point.value

    idle, started = place.connect(embedder=None, worker=False), time.time()
    for text in ("Hello", "Hello again"):
        idle.user("ann").thread("t", source="test").update(lambda d, t=text: d.add("user", t))
    say(idle.user("bob"), "I love kumquats.")
    time.sleep(0.1)
    assert (queue("depth", "pending"), queue("depth", "failed")) == (3, 0)
    assert 0.1 <= queue("age", "pending") <= time.time() - started
    assert not idle._backend.tables.db.query("SELECT 1 FROM jobs WHERE queued_at IS NULL")

    with sdk.span("request"), place.connect(embedder=None, extractor=extractor) as busy:
        busy.user("ann").memory.list(wait=20)
        while not queue("depth", "failed"):
            time.sleep(0.02)
    assert queue("depth", "pending") == queue("age", "pending") == 0
    jobs = sdk.spans("turnkeep.job.extract")
    outcomes = {(job.attributes["turnkeep.jobs"], job.attributes.get("error.type")) for job in jobs}
    assert outcomes == {(2, None), (1, "RuntimeError")}
    assert parents(sdk.spans("model")) == ids(jobs)
    assert parents(jobs) == {None}
    assert "kumquat" not in sdk.everything()


@on_sqlite
async def test_spans_nest_under_pydantic_ais_own(sdk, ann):
    from pydantic_ai.capabilities import Instrumentation

    from tests.adapters.pydantic_ai.agents import make_agent
    from turnkeep_pydantic_ai import TurnkeepCapability

    await make_agent(Instrumentation(), TurnkeepCapability(ann)).run("Hello", conversation_id="t")
    spans = sdk.exporter.get_finished_spans()
    theirs = ids(span for span in spans if span.instrumentation_scope.name == "pydantic-ai")
    for name in ("turnkeep.recall", "turnkeep.commit"):
        assert sdk.spans(name)
        assert parents(sdk.spans(name)) <= theirs


@on_sqlite
async def test_spans_keep_their_parent_through_langgraphs_background_saves(sdk, keep):
    from tests.adapters.langgraph import graphs
    from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver

    graph = graphs.agent(TurnkeepSaver(keep), middleware=[TurnkeepMiddleware(keep)])
    with sdk.span("request") as request:
        graph.invoke(graphs.say("0 look-ups"), graphs.on())
        await graph.ainvoke(graphs.say("0 more"), graphs.on())
    for name in ("turnkeep.recall", "turnkeep.commit"):
        assert parents(sdk.spans(name)) == ids([request])


@on_sqlite
def test_crewais_usage_telemetry_gets_nothing(sdk, ann, monkeypatch):
    from crewai.telemetry import telemetry

    # The application has no provider, and CrewAI's exporter is swapped for one in memory.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    _telemetry._create_instruments.cache_clear()
    monkeypatch.setattr(telemetry, "SafeOTLPSpanExporter", lambda **_: sdk.exporter)
    monkeypatch.setattr(telemetry.Telemetry, "_instance", None)
    monkeypatch.setattr(telemetry.Telemetry, "_is_telemetry_disabled", lambda _: False)
    monkeypatch.setattr(telemetry.Telemetry, "_register_shutdown_handlers", lambda _: None)
    (vendor := telemetry.Telemetry()).set_tracer()
    with vendor.provider.get_tracer("crewai").start_as_current_span("Crew Execution"):
        say(ann, "Hello")
        ann.brief("Hello")
    vendor.provider.shutdown()
    assert [span.name for span in sdk.exporter.get_finished_spans()] == ["Crew Execution"]


def test_opentelemetry_is_not_imported_until_the_application_does_so():
    script = """
import sys, turnkeep
ann = turnkeep.connect(":memory:", embedder=None).user("ann")
ann.thread("t", source="test").update(lambda draft: draft.add("user", "I am vegan."))
assert ann.brief("vegan").facts and "opentelemetry" not in sys.modules
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
ann.brief("before there is a provider")
trace.set_tracer_provider(provider := TracerProvider())
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name)
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
ann.brief("vegan")
"""
    command = ["env", "-u", "OTEL_SDK_DISABLED", sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True) == "turnkeep.recall"
