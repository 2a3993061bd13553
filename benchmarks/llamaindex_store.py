"""TurnkeepDBChatStore against LlamaIndex's SQLAlchemyChatStore, on SQLite.

    python -m benchmarks.llamaindex_store

Both run WAL with `synchronous=FULL` and commit twice for each exchange. The peer is given WAL,
which is faster than its default journal. Nothing is archived and nothing is recalled. Turnkeep has
its default extractor and embedder, whose background CPU time is shown apart.

A stock `Memory` tokenizes the whole session on every put and get, whatever its store. So it also
runs on a plain list, whose ratio is the most that any store could reach under it. Every row says
whether it meets the target. Exits with 1 if the store alone or `create_memory` misses it.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import MockFunctionCallingLLM
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from pydantic import Field

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from turnkeep_llamaindex import TurnkeepDBChatStore, create_memory

TARGET, TARGET_MESSAGES = 2.0, 1000
PEER, STORE, WIRED = "SQLAlchemyChatStore", "TurnkeepDBChatStore", "create_memory"
FLOOR = "a plain list"
TOKEN_LIMIT = 10**7
WORDS = (  # noqa: SIM905
    "the a to of and for with from at on flight hotel seat window city morning evening price "
    "ticket train airport week Monday Friday book find change cancel cheap early late near two "
    "three nights room breakfast museum walk river centre return luggage could would please"
).split()


class ListStore(SQLAlchemyChatStore):
    """As much of a store as an exchange calls. It writes nothing and copies no message."""

    messages: list[ChatMessage] = Field(default_factory=list)

    async def add_message(self, key: str, message: ChatMessage, status: object = None) -> None:
        self.messages.append(message)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: object = None
    ) -> None:
        self.messages.extend(messages)

    async def get_messages(self, key: str, status: object = None) -> list[ChatMessage]:
        return self.messages.copy()

    async def count_messages(self, key: str) -> int:
        return len(self.messages)


class Chat:
    """One session of 300-character messages in one store."""

    def __init__(self, name: str, directory: str) -> None:
        self.name, self.path = name, Path(directory, f"{name}.db")
        self.loop, self.random = asyncio.new_event_loop(), random.Random(0)
        self.keep = turnkeep.connect(self.path) if name in (STORE, WIRED) else None
        if name == FLOOR:
            self.store = ListStore("chat")
        elif name == PEER:
            with closing(sqlite3.connect(self.path)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
            self.store = SQLAlchemyChatStore("chat", f"sqlite+aiosqlite:///{self.path}")
        else:
            self.store = TurnkeepDBChatStore(self.keep.user("ann"))
        if name == WIRED:
            self.memory = create_memory(
                self.keep.user("ann"), "s", recall_tokens=0, token_limit=TOKEN_LIMIT
            )
        else:
            self.memory = Memory.from_defaults("s", token_limit=TOKEN_LIMIT, chat_store=self.store)
        llm = MockFunctionCallingLLM(response_generator=lambda *_, **__: self.says("assistant"))
        self.agent = FunctionAgent(llm=llm, streaming=False)

    def says(self, role: str) -> ChatMessage:
        return ChatMessage(role=role, content=" ".join(self.random.choices(WORDS, k=90))[:300])

    def fill(self, count: int) -> int:
        messages = [self.says(role) for _ in range(count // 2) for role in ("user", "assistant")]
        self.loop.run_until_complete(self.store.add_messages("s", messages))
        self.settle()
        return sqlite_bytes(self.path)

    def run(self, exchange: str) -> None:
        self.loop.run_until_complete(getattr(self, exchange)())

    async def store_alone(self) -> None:
        await self.store.add_message("s", self.says("user"))
        await self.store.get_messages("s")
        await self.store.add_message("s", self.says("assistant"))

    async def through_memory(self) -> None:
        await self.memory.aput(self.says("user"))
        await self.memory.aget()
        await self.memory.aput(self.says("assistant"))

    async def through_agent(self) -> None:
        await self.agent.run(self.says("user"), memory=self.memory)

    def count(self) -> int:
        return self.loop.run_until_complete(self.store.count_messages("s"))

    def settle(self) -> None:
        if self.keep:
            self.keep.wait()

    def close(self) -> None:
        if self.keep:
            self.keep.close()
        elif self.name == PEER:
            self.loop.run_until_complete(self.store._async_engine.dispose())


def measure(messages: int, rounds: int) -> dict[tuple[str, str], float]:
    """Print one table, and return the ratio of each of Turnkeep's rows."""
    factories = (PEER, STORE, WIRED, FLOOR)
    with (
        tempfile.TemporaryDirectory() as directory,
        Contenders({name: partial(Chat, name, directory) for name in factories}) as chats,
    ):
        sizes = chats.call("fill", messages)
        chats.call("run", "through_agent")
        chats.call("settle")
        timings = {
            exchange: chats.time("run", exchange, rounds=rounds, then="settle")
            for exchange in ("store_alone", "through_memory", "through_agent")
        }
        if set(chats.call("count").values()) != {messages + 2 + 6 * rounds}:
            sys.exit("A store lost messages.")

    columns = ["Exchange", "On", "Peer ms", "ms", "Ratio", "CPU ratio", "Background CPU ms"]
    rows, ratios = [], {}
    for exchange, by_name in timings.items():
        for name in [STORE] if exchange == "store_alone" else [STORE, WIRED, FLOOR]:
            peer, ours = by_name[PEER], by_name[name]
            label, ratio = exchange.replace("_", " "), peer.ms / ours.ms
            cpu = peer.cpu_ms / ours.cpu_ms, ours.background_cpu_ms
            rows.append([label, name, peer.ms, ours.ms, ratio, *cpu])
            if name != FLOOR:
                ratios[label, name] = ratio
    disk = f"peer {size(sizes[PEER])}, Turnkeep {size(sizes[STORE])} with its search vectors"
    print_table(f"{messages:,} messages ({disk})", columns, rows)
    return ratios


def main() -> None:
    parser = harness.parser(__doc__, rounds=3, messages=[100])
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--messages", type=int, nargs="+", default=[100, TARGET_MESSAGES])
    args = parser.parse_args()
    # The peer leaves this to SQLite, whose default depends on how it was built.
    with closing(sqlite3.connect(":memory:")) as connection:
        if connection.execute("PRAGMA synchronous").fetchone() != (2,):
            sys.exit("This SQLite does not default to synchronous=FULL, so the stores differ.")
    tables = {messages: measure(messages, args.rounds) for messages in args.messages}
    if ratios := tables.get(TARGET_MESSAGES):
        print(f"Target: {TARGET}x at {TARGET_MESSAGES:,} messages.")
        for (exchange, name), ratio in ratios.items():
            print(f"  {'Met' if ratio >= TARGET else 'Missed'}: {exchange} on {name}, {ratio:.2f}x")
        held = (r for (exchange, name), r in ratios.items() if name == WIRED or "alone" in exchange)
        sys.exit(min(held) < TARGET)


if __name__ == "__main__":
    main()
