"""TurnkeepConversationStore against pydantic-ai-harness's SqliteConversationStore, on SQLite.

    python -m benchmarks.pydantic_ai_store

Both run WAL with `synchronous=FULL` and commit once for each exchange. Turnkeep has its default
extractor and embedder, whose background CPU time is shown apart. Exits with 1 below the target.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_harness.conversation_store import SqliteConversationStore

import examples  # noqa: F401  Importing it keeps the framework off the network.
import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from turnkeep_pydantic_ai import TurnkeepConversationStore

TARGET, TARGET_MESSAGES = 1.5, 1000
PEER, OURS = "SqliteConversationStore", "TurnkeepConversationStore"
INSTRUCTIONS = "You are a travel assistant. Answer briefly."
WORDS = ["".join(random.Random(i).choices("etaoinshrdlu", k=2 + i % 7)) for i in range(2000)]


class Chat:
    """One conversation of 300-character messages in one store."""

    def __init__(self, name: str, directory: str) -> None:
        self.name, self.path = name, Path(directory, f"{name}.db")
        self.loop, self.random = asyncio.new_event_loop(), random.Random(0)
        self.keep: turnkeep.Keep | None = None
        self.reopen()

        async def reply(*_: object) -> ModelResponse:
            return ModelResponse([TextPart(self.text())])

        self.agent = Agent(FunctionModel(reply), instructions=INSTRUCTIONS)

    def reopen(self) -> None:
        self.close()
        if self.name == PEER:
            self.store = SqliteConversationStore(database=self.path)
        else:
            self.keep = turnkeep.connect(self.path)
            self.store = TurnkeepConversationStore(self.keep.user("ann"))

    def text(self) -> str:
        return " ".join(self.random.choices(WORDS, k=70))[:300]

    def exchange(self) -> list[ModelRequest | ModelResponse]:
        request = ModelRequest.user_text_prompt(self.text(), instructions=INSTRUCTIONS)
        return [request, ModelResponse([TextPart(self.text())])]

    def fill(self, count: int) -> int:
        messages = [message for _ in range(count // 2) for message in self.exchange()]
        conversation = Conversation(conversation_id="chat", messages=messages)
        self.loop.run_until_complete(self.store.save(conversation))
        self.settle()
        return sqlite_bytes(self.path)

    def load(self) -> Conversation:
        return self.loop.run_until_complete(self.store.load("chat"))

    def load_and_save(self) -> None:
        conversation = self.load()
        conversation.messages += self.exchange()
        self.loop.run_until_complete(self.store.save(conversation))

    def load_run_and_save(self) -> None:
        result = self.loop.run_until_complete(self.agent.run(self.text(), conversation=self.load()))
        self.loop.run_until_complete(self.store.save(result))

    def first_load(self) -> None:
        self.load()

    def count(self) -> int:
        return len(self.load().messages)

    def settle(self) -> None:
        if self.keep:
            self.keep.wait()

    def close(self) -> None:
        if self.keep:
            self.keep.close()


def measure(messages: int, rounds: int) -> float:
    """Print one table, and return how many times faster Turnkeep loads and saves."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Contenders({name: partial(Chat, name, directory) for name in (PEER, OURS)}) as chats,
    ):
        sizes = chats.call("fill", messages)
        chats.call("load_run_and_save")
        chats.call("settle")
        timings = {
            "load and save": chats.time("load_and_save", rounds=rounds, then="settle"),
            "with Agent.run": chats.time("load_run_and_save", rounds=rounds, then="settle"),
        }
        chats.call("reopen")
        timings["first load after connecting"] = chats.time("first_load", rounds=5, then="reopen")
        if set(chats.call("count").values()) != {messages + 2 + 4 * rounds}:
            sys.exit("A store lost messages.")

    columns = ["Step", "Peer ms", "Turnkeep ms", "Ratio", "CPU ratio", "Background CPU ms"]
    rows = []
    for step, by_name in timings.items():
        peer, ours = by_name[PEER], by_name[OURS]
        background = "" if step.startswith("first") else ours.background_cpu_ms
        rows.append(
            [step, peer.ms, ours.ms, peer.ms / ours.ms, peer.cpu_ms / ours.cpu_ms, background]
        )
    disk = f"peer {size(sizes[PEER])}, Turnkeep {size(sizes[OURS])} with its search vectors"
    print_table(f"{messages:,} messages ({disk})", columns, rows)
    return timings["load and save"][PEER].ms / timings["load and save"][OURS].ms


def main() -> None:
    parser = harness.parser(__doc__, rounds=3)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    # The peer leaves this to SQLite, whose default depends on how it was built.
    with closing(sqlite3.connect(":memory:")) as connection:
        if connection.execute("PRAGMA synchronous").fetchone() != (2,):
            sys.exit("This SQLite does not default to synchronous=FULL, so the stores differ.")
    measure(100, options.rounds)
    if options.quick:
        return
    ratio = measure(TARGET_MESSAGES, options.rounds)
    print(f"Target: {TARGET}x at {TARGET_MESSAGES:,} messages. Measured: {ratio:.1f}x.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
