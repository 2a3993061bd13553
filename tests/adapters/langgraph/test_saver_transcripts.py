"""Transcript writes, sound and unsound, are taken or refused as InMemorySaver does."""

import random

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from turnkeep_langgraph import TurnkeepSaver


def attempt(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "refused"


def random_write(rng, n, ref):
    forks = rng.random() < 0.3
    base = rng.randint(0, ref.head) if forks else ref.head
    entries = [
        _TranscriptEntry(base + i, f"m{n}.{i}", rng.choice([AIMessage("x", id=f"m{n}.{i}"), n]))
        for i in range(1, rng.randint(1, 3))
    ]
    write = _TranscriptWrite(ref.transcript_id, base, base + len(entries), entries)
    if forks:
        write = write._replace(transcript_id=f"t{n}", parent_transcript_id=ref[0], fork_seq=base)
    faults = [
        {"base": base + 1},
        {"head": write.head + 1},
        {"transcript_id": "t"},
        {"fork_seq": None},
        {"parent_transcript_id": "nowhere"},
        {"entries": [entry._replace(message_id="") for entry in entries]},
    ]
    return write._replace(**rng.choice(faults)) if rng.random() < 0.3 else write


@pytest.mark.backends("sqlite")
def test_random_writes_match_in_memory_saver(keep):
    rng, savers, outcomes = random.Random(0), [InMemorySaver(), TurnkeepSaver(keep)], set()
    root = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    tips = [(root, _TranscriptRef("t", 0))]
    for n in range(200):
        parent, ref = rng.choice(tips[-3:])
        write, versions = random_write(rng, n, ref), {"log": n}
        checkpoint = empty_checkpoint()
        checkpoint |= {"channel_values": {"log": write}, "channel_versions": versions}

        for _ in range(rng.choice([1, 1, 2])):
            expected, got = (attempt(s.put, parent, checkpoint, {}, versions) for s in savers)
            assert got == expected
        outcomes.add(expected if isinstance(expected, str) else "stored")
        if isinstance(expected, dict):
            tips.append((expected, _TranscriptRef(write.transcript_id, write.head)))

    assert outcomes == {"stored", "conflict", "refused"}
    for config, (name, head) in tips[1:]:
        for ref in (_TranscriptRef(name, head), _TranscriptRef(name, head + 1)):
            expected, got = (attempt(s.get_transcript, config=config, ref=ref) for s in savers)
            assert got == expected
