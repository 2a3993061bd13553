"""LangGraph agents in processes of their own, and the faults that are done to them.

The tests run each fault briefly, and `benchmarks.faults` at length. An exchange is a user's
message, a tool call, its result and an answer; it is acknowledged once `invoke` has returned.
"""

import itertools
import multiprocessing
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import turnkeep
from tests.adapters.langgraph.graphs import agent, on, say
from turnkeep_langgraph import TurnkeepSaver

_processes = multiprocessing.get_context("forkserver")
# Imported once, rather than by every process.
_processes.set_forkserver_preload(
    [
        __name__,
        "pytest",
        "turnkeep_backends.sql.backend",
        "turnkeep_backends.sql.postgres",
        "turnkeep_backends.http",
    ]
)


def _chat(pipe, url, options, thread_id, name, exclusive):
    with turnkeep.connect(url, embedder=None, **options) as keep:
        graph = agent(TurnkeepSaver(keep, exclusive=exclusive))
        pipe.send(None)
        for i in itertools.count():
            if pipe.poll():
                return
            text = f"1 look-up, please, for {name} {i}. I am vegan."
            try:
                graph.invoke(say(text), on(thread_id))
            except turnkeep.TurnkeepError as error:
                pipe.send((text, type(error).__name__))
                time.sleep(random.uniform(0, 0.2))
            else:
                pipe.send((text, None))


@dataclass
class Report:
    acknowledged: list = field(default_factory=list)
    errors: Counter = field(default_factory=Counter)

    def __add__(self, other):
        return Report(self.acknowledged + other.acknowledged, self.errors + other.errors)


class Chatter:
    """A process that has one exchange after another on a thread, until its block ends."""

    def __init__(self, url, options, thread_id, name, *, exclusive=False):
        self.report = Report()
        self._pipe, theirs = _processes.Pipe()
        arguments = theirs, url, options, thread_id, name, exclusive
        self._process = _processes.Process(target=_chat, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def listen(self):
        """Wait for the next thing that it has to tell."""
        if outcome := self._pipe.recv():
            text, error = outcome
            if error:
                self.report.errors[error] += 1
            else:
                self.report.acknowledged.append(text)

    def carry_on(self, exchanges):
        """Wait until so many more exchanges than by now have been acknowledged."""
        while self._pipe.poll():
            self.listen()
        goal = len(self.report.acknowledged) + exchanges
        while len(self.report.acknowledged) < goal:
            self.listen()

    def fail(self):
        """Wait until an exchange has raised."""
        while not self.report.errors:
            self.listen()

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            self.kill()
        with suppress(OSError):
            self._pipe.send("stop")
        with suppress(EOFError, ConnectionError):
            while True:
                self.listen()
        self._process.join()
        self._pipe.close()
        assert self._process.exitcode in (0, -9)


def verify(keep, thread_id, acknowledged, *, forks=False):
    """Check that each acknowledged exchange is there once, and that the thread resumes.

    With `forks`, an exchange may be on a branch that the newest checkpoint is not.
    """
    graph, config = agent(TurnkeepSaver(keep)), on(thread_id)
    turns = keep.user("ann").history.list(thread_id)
    stored = Counter(turn.content for turn in turns if turn.role == "user")
    assert [text for text in acknowledged if stored[text] != 1] == []
    assert set(stored.values()) <= {1}

    if graph.get_state(config).next:
        graph.invoke(None, config)
    messages = graph.invoke(say(f"0 look-ups after {len(turns)} turns"), config)["messages"]
    assert messages[-1].text == "done"

    if forks:
        states = [state.values.get("messages", []) for state in graph.get_state_history(config)]
        lines = [line[-4:] for line in states]
    else:
        lines = [messages[i : i + 4] for i in range(len(messages))]
    whole = Counter(
        line[0].text for line in lines if [m.type for m in line] == ["human", "ai", "tool", "ai"]
    )
    assert [text for text in acknowledged if not (whole[text] if forks else whole[text] == 1)] == []


def kill_at_random(url, options, *, kills, seed=0):
    """Kill an agent again and again, on a few threads, verifying after each."""
    chance, reports = random.Random(seed), {}
    with turnkeep.connect(url, embedder=None, **options) as keep:
        for kill in range(kills):
            thread_id = f"killed {kill // 10}"
            with Chatter(url, options, thread_id, f"life {kill}") as chatter:
                chatter.listen()
                started, warm = time.monotonic(), chance.randrange(3)
                chatter.carry_on(warm)
                exchange = (time.monotonic() - started) / warm if warm else 0.1
                time.sleep(chance.uniform(0, exchange))
                chatter.kill()
            reports[thread_id] = reports.get(thread_id, Report()) + chatter.report
            verify(keep, thread_id, reports[thread_id].acknowledged)
    return sum(reports.values(), Report())


def crowd(url, options, *, shared, exchanges, exclusive=False):
    """Start eight agents at once, on a thread each or all on one, and verify."""
    threads = [f"crowd {exclusive} {'shared' if shared else i}" for i in range(8)]
    with ExitStack() as stack:
        chatters = [
            stack.enter_context(Chatter(url, options, thread_id, f"agent {i}", exclusive=exclusive))
            for i, thread_id in enumerate(threads)
        ]
        for chatter in chatters:
            while len(chatter.report.acknowledged) + chatter.report.errors.total() < exchanges:
                chatter.listen()
    reports = {}
    for thread_id, chatter in zip(threads, chatters, strict=True):
        reports[thread_id] = reports.get(thread_id, Report()) + chatter.report
    with turnkeep.connect(url, embedder=None, **options) as keep:
        for thread_id, report in reports.items():
            verify(keep, thread_id, report.acknowledged, forks=shared and not exclusive)
    return sum(reports.values(), Report())


def disturb(url, options, fault, *, times=1, exchanges=2, thread_id="disturbed"):
    """Call `fault(chatter)` while an agent runs, see the agent recover by itself, and verify."""
    with Chatter(url, options, thread_id, "agent") as chatter:
        chatter.carry_on(1)
        for _ in range(times):
            fault(chatter)
            chatter.carry_on(exchanges)
    with turnkeep.connect(url, embedder=None, **options) as keep:
        verify(keep, thread_id, chatter.report.acknowledged)
    return chatter.report
