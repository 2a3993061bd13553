"""What a `create_agent` exchange costs over HTTP, batched and not, counted at the server.

    python -m benchmarks.http_exchange [--latency 0.05] [--rounds 5]

The server is Turnkeep's own. A proxy before it adds the latency and hides all but the API that
MemorySync documents. The chat model is scripted.
"""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table, size
from tests.adapters.langgraph.graphs import agent, on, say
from tests.support.proxy import running_proxy
from tests.support.server import running_server
from turnkeep_langgraph import TurnkeepSaver

MODES = {"batch=True": True, "batch=False": False}
TOOL_CALLS = (0, 1, 10)


class Agent:
    def __init__(self, url: str, api_key: str, batch: bool) -> None:
        self._keep = turnkeep.connect(url, api_key=api_key, batch=batch, embedder=None)
        self._graph = agent(TurnkeepSaver(self._keep))

    def exchange(self, calls: int) -> None:
        self._graph.invoke(say(f"{calls} calls, please."), on(f"thread-{calls}"))

    def close(self) -> None:
        self._keep.close()


def measure(latency: float, rounds: int) -> list[list[Any]]:
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(running_server(Path(directory, "server.db"), "--no-jobs"))
        keys = {mode: server.new_key(tenant=f"tenant-{i}") for i, mode in enumerate(MODES)}
        proxies = {
            mode: stack.enter_context(running_proxy(server.url, latency=latency)) for mode in MODES
        }
        factories = {m: partial(Agent, proxies[m].url, keys[m], MODES[m]) for m in MODES}
        contenders = stack.enter_context(Contenders(factories))

        rows = []
        for calls in TOOL_CALLS:
            contenders.call("exchange", calls)
            before = {mode: server.usage(key) for mode, key in keys.items()}
            for proxy in proxies.values():
                proxy.reset()
            for mode, timing in contenders.time("exchange", calls, rounds=rounds).items():
                usage, proxy = server.usage(keys[mode]), proxies[mode]
                adds = (usage.adds - before[mode].adds) / rounds
                retrievals = (usage.retrievals - before[mode].retrievals) / rounds
                traffic = len(proxy.requests) / rounds, size(proxy.bytes / rounds)
                rows.append([calls, mode, adds, retrievals, *traffic, timing.ms])
        return rows


def main() -> None:
    parser = harness.parser(__doc__, latency=0.005, rounds=1)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds added to a request")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print_table(
        f"One exchange of a known thread, with {1000 * options.latency:g} ms added to each request",
        ["Tool calls", "Mode", "Adds", "Retrievals", "Requests", "Bytes", "Median ms"],
        measure(options.latency, options.rounds),
    )


if __name__ == "__main__":
    main()
