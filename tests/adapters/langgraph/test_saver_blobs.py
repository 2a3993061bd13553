"""Large values are stored in chunks, which checkpoints share."""

import random

import pytest

from tests.adapters.langgraph.graphs import chat, on, stored_records
from turnkeep_langgraph import TurnkeepSaver


def graph_on(place):
    return chat(TurnkeepSaver(place.connect(embedder=None)), lambda _: None)


def stored_bytes(ann):
    return sum(map(len, stored_records(ann).values()))


def test_a_dict_of_files_costs_what_changes_and_every_version_comes_back(place, ann):
    rng, graph, versions = random.Random(0), graph_on(place), []
    files = {f"{i}.bin": rng.randbytes(20_000) for i in range(10)}
    for step in range(10):
        if step == 5:
            graph = graph_on(place)
        files = files | {f"{rng.randrange(15)}.bin": rng.randbytes(rng.randrange(5000))}
        versions.append((graph.update_state(on(), {"value": files}, as_node="n0"), files))
    assert stored_bytes(ann) < 2 * 200_000

    graph = graph_on(place)
    for config, files in versions:
        assert graph.get_state(config).values["value"] == files


def test_pruning_frees_the_chunks_that_the_newest_checkpoint_does_not_share(place, ann):
    rng, graph = random.Random(0), graph_on(place)
    kept, dropped = rng.randbytes(50_000), rng.randbytes(200_000)
    graph.invoke({"value": [dropped, kept]}, on())
    graph.invoke({"value": [kept]}, on())
    graph.checkpointer.prune(["t"])
    assert stored_bytes(ann) < 55_000
    assert graph_on(place).get_state(on()).values["value"] == [kept]

    graph.invoke({"value": [dropped, kept]}, on())
    assert graph_on(place).get_state(on()).values["value"] == [dropped, kept]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("pattern", [b"\0", b"ab", bytes(range(256))], ids=len)
def test_repetitive_values_of_any_length_come_back(place, pattern):
    writer, reader = graph_on(place), graph_on(place)
    for length in [*range(12_280, 12_292), 6 * 1024 * 3 + 1, 500_000]:
        value = (pattern * length)[:length] if len(pattern) < 3 else pattern * (length // 256)
        writer.update_state(on(), {"value": value}, as_node="n0")
        assert reader.get_state(on()).values["value"] == value
