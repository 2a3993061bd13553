"""Kills an agent that recalls, edits its messages and runs its own jobs, again and again.

Each life is a fork of the caller, and carries on where the last one died. A user gets ten lives,
and then their thread, history and facts are checked against what was acknowledged.
"""

import itertools
import multiprocessing
import random
import time
from collections import Counter
from contextlib import suppress

from langchain_core.messages import HumanMessage

import turnkeep
from tests.adapters.langgraph.graphs import agent, on
from turnkeep_backends.sql import leases, worker
from turnkeep_backends.sql.keys import engine_of
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver

LIVES = 10
SAID, EDITED, NOTED = "I am vegan.", "I play the cello.", "I love ferries."


def _text(message_id, statement):
    return f"1 look-up of ferries for {message_id}? {statement}"


def _agent(keep):
    return agent(TurnkeepSaver(keep), middleware=[TurnkeepMiddleware(keep)])


def _exchange(graph, user, message_id):
    config = on(user, user)
    if graph.get_state(config).next:
        graph.invoke(None, config)
    message = HumanMessage(_text(message_id, SAID), id=message_id)
    return graph.invoke({"messages": [message]}, config)["messages"]


def _live(pipe, url, options, user, life):
    # A life lasts a fraction of a second, in which it must take over jobs and start its own.
    leases.LEASE_SECONDS, worker._GATHER_SECONDS, worker._POLL_SECONDS = 0.2, 0.005, 0.02
    graph = _agent(turnkeep.connect(url, embedder=None, **options))
    pipe.send(("ready", None))
    for number in itertools.count():
        _exchange(graph, user, message_id := f"life {life} turn {number}")
        pipe.send(("said", message_id))
        if (life + number) % 2:
            edit = HumanMessage(_text(message_id, EDITED), id=message_id)
            graph.update_state(on(user, user), {"messages": [edit]}, as_node="model")
            pipe.send(("edited", message_id))


def _kill_one(url, options, user, life, chance):
    """Return what a life acknowledged before it was killed."""
    context = multiprocessing.get_context("fork")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_live, args=(theirs, url, options, user, life))
    process.start()
    theirs.close()
    try:
        pipe.recv()
        started = time.monotonic()
        told = [pipe.recv() for _ in range(chance.randrange(3))]
        time.sleep(chance.uniform(0, (time.monotonic() - started) / len(told) if told else 0.1))
    finally:
        process.kill()
        process.join()
    with pipe, suppress(EOFError, ConnectionError):
        while True:
            told.append(pipe.recv())
    assert process.exitcode == -9
    return told


def _verify(keep, user, told):
    """Return how many replies were made with a note."""
    said, edited = ({its for event, its in told if event == kind} for kind in ("said", "edited"))
    messages = _exchange(_agent(keep), user, "the last")
    assert messages[-1].text == "done"
    for message_id in said:
        [at] = [i for i, message in enumerate(messages) if message.id == message_id]
        assert [message.type for message in messages[at : at + 4]] == ["human", "ai", "tool", "ai"]
        # An edit that was not acknowledged may have been stored.
        allowed = [EDITED] if message_id in edited else [SAID, EDITED]
        assert messages[at].text in [_text(message_id, each) for each in allowed]

    assert keep.wait(60)
    turns = [turn for turn in keep.user(user).history.list(user) if turn.role == "user"]
    assert len(ids := {turn.content: turn.id for turn in turns}) == len(turns)
    sources = {fact.text: fact.source_ids for fact in keep.user(user).memory.list()}
    for message in messages:
        if message.id in said:
            statement = EDITED if message.text.endswith(EDITED) else SAID
            assert ids[message.text] in sources[statement], (user, message, told, turns)
            assert (ids[_text(message.id, SAID)] in sources[SAID]) == (statement == SAID)
    entries = keep.user(user).export()
    sayings = Counter(entry.get("source_id") for entry in entries if entry["type"] == "saying")
    assert len(sayings) > len(said) and set(sayings.values()) == {1}
    receipts = (message.response_metadata.get("turnkeep", {}) for message in messages)
    return sum(bool(receipt.get("note")) for receipt in receipts)


def kill_with_memory(url, options, *, kills, seed=0):
    """Return counts of the acknowledged exchanges and edits, and of what the kills cut short."""
    chance, counts = random.Random(seed), Counter()
    with turnkeep.connect(url, embedder=None, worker=False, **options) as idle:
        tables = None if url.startswith("http") else engine_of(idle).tables
        # So that the lives inherit whatever a first exchange imports and compiles.
        with turnkeep.connect(url, embedder=None, **options) as keep:
            _verify(keep, "warm-up", [])
        for first in range(0, kills, LIVES):
            user, told, leases = f"user {first}", [], set()
            idle.user(user).memory.add(NOTED)
            for life in range(first, min(first + LIVES, kills)):
                told += _kill_one(url, options, user, life, chance)
                if tables:
                    leases.update(
                        tables.db.query("SELECT worker FROM jobs WHERE worker IS NOT NULL")
                    )
            with turnkeep.connect(url, embedder=None, **options) as keep:
                # A job that is killed three times is set aside until an operator retries it. The
                # last death is counted only when the next worker takes the job over.
                assert keep.wait(60)
                counts["set aside"] += engine_of(keep).tables.jobs.retry_failed() if tables else 0
                counts["noted"] += _verify(keep, user, told)
            counts["jobs killed"] += len(leases)
            counts.update(event for event, _ in told)
    return counts
