"""TurnkeepSession against the OpenAI Agents SDK's SQLiteSession, and a list in memory.

    python -m tests.support.openai3 -m benchmarks.openai_agents_session    # the newest SDK
    python -m benchmarks.openai_agents_session

An exchange is one `Runner.run` with a model that answers at once. Both files run WAL with
`synchronous=FULL` and commit twice for each exchange. Turnkeep has its default extractor and
embedder, whose background CPU time is shown apart. Exits with 1 below the target.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import examples  # noqa: F401  Importing it keeps the framework off the network.

# isort: split
from agents import Agent, RunConfig, Runner, SessionABC, SQLiteSession

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table
from examples.travel_openai_agents import ScriptedModel
from turnkeep_openai_agents import TurnkeepInputFilter, TurnkeepSession

FASTER_THAN_PEER, SLOWER_THAN_LIST, TARGET_MESSAGES = 2.0, 1.1, 1000
PEER, LIST, OURS, RECALLING = "SQLiteSession", "A list", "TurnkeepSession", "With recall"
WORDS = ["".join(random.Random(i).choices("etaoinshrdlu", k=2 + i % 7)) for i in range(2000)]


class ListSession(SessionABC):
    """The floor: it stores nothing, and does not even copy its items."""

    def __init__(self) -> None:
        self.session_id, self.items = "chat", []

    async def get_items(self, limit: int | None = None) -> list[Any]:
        return self.items.copy()

    async def add_items(self, items: list[Any]) -> None:
        self.items += items

    async def pop_item(self) -> Any:
        return self.items.pop()

    async def clear_session(self) -> None:
        self.items.clear()


class Chat:
    """One conversation of 300-character messages in one store."""

    def __init__(self, name: str, directory: str) -> None:
        path = Path(directory, f"{name}.db")
        self.loop, self.random = asyncio.new_event_loop(), random.Random(0)
        self.agent = Agent("Travel assistant", model=ScriptedModel(lambda prompt: self.text()))
        self.keep = turnkeep.connect(path) if name in (OURS, RECALLING) else None
        if self.keep:
            self.session = TurnkeepSession(self.keep.user("ann"), "chat")
        else:
            self.session = SQLiteSession("chat", path) if name == PEER else ListSession()
        hook = TurnkeepInputFilter(self.session) if name == RECALLING else None
        self.config = RunConfig(call_model_input_filter=hook)

    def text(self) -> str:
        return " ".join(self.random.choices(WORDS, k=70))[:300]

    def fill(self, count: int) -> None:
        items = []
        for _ in range(count // 2):
            reply = self.loop.run_until_complete(self.agent.model.get_response(None, []))
            items += [{"role": "user", "content": self.text()}, *reply.to_input_items()]
        self.loop.run_until_complete(self.session.add_items(items))
        self.settle()

    def exchange(self) -> None:
        run = Runner.run(self.agent, self.text(), session=self.session, run_config=self.config)
        self.loop.run_until_complete(run)

    def count(self) -> int:
        return len(self.loop.run_until_complete(self.session.get_items()))

    def settle(self) -> None:
        if self.keep:
            self.keep.wait()

    def close(self) -> None:
        if self.keep:
            self.keep.close()


def measure(messages: int, rounds: int) -> dict[str, harness.Timing]:
    names = PEER, LIST, OURS, RECALLING
    with (
        tempfile.TemporaryDirectory() as directory,
        Contenders({name: partial(Chat, name, directory) for name in names}) as chats,
    ):
        chats.call("fill", messages)
        chats.call("exchange")
        chats.call("settle")
        timings = chats.time("exchange", rounds=rounds, then="settle")
        if set(chats.call("count").values()) != {messages + 2 + 2 * rounds}:
            sys.exit("A store lost messages.")

    floor = timings[LIST]
    columns = ["Store", "ms", "CPU ms", "To the list", "CPU to the list", "Background CPU ms"]
    rows = [
        [name, t.ms, t.cpu_ms, f"{t.ms / floor.ms:.2f}", f"{t.cpu_ms / floor.cpu_ms:.2f}"]
        for name, t in timings.items()
    ]
    rows = [[*row, timings[row[0]].background_cpu_ms] for row in rows]
    print_table(f"{messages:,} messages, openai-agents {version('openai-agents')}", columns, rows)
    return timings


def main() -> None:
    parser = harness.parser(__doc__, rounds=3)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    # The peer leaves this to SQLite, whose default depends on how it was built.
    with closing(sqlite3.connect(":memory:")) as connection:
        if connection.execute("PRAGMA synchronous").fetchone() != (2,):
            sys.exit("This SQLite does not default to synchronous=FULL, so the stores differ.")
    measure(10, options.rounds)
    if options.quick:
        return
    timings = measure(TARGET_MESSAGES, options.rounds)
    faster, slower = timings[PEER].ms / timings[OURS].ms, timings[OURS].ms / timings[LIST].ms
    print(
        f"Target at {TARGET_MESSAGES:,} messages: {FASTER_THAN_PEER}x as fast as the peer, or "
        f"{SLOWER_THAN_LIST}x the list's time. Measured: {faster:.2f}x and {slower:.2f}x."
    )
    sys.exit(faster < FASTER_THAN_PEER and slower > SLOWER_THAN_LIST)


if __name__ == "__main__":
    main()
