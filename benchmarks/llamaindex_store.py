"""TurnkeepDBChatStore against LlamaIndex's SQLAlchemyChatStore, on SQLite.

    python -m benchmarks.llamaindex_store

Both run WAL with `synchronous=FULL` and commit twice for each exchange. The peer is given WAL,
which is faster than its default journal. Nothing is archived and nothing is recalled. Turnkeep has
its default extractor and embedder, whose background CPU time is shown apart. Exits with 1 below
the target, for the store alone or for `create_memory`. A stock `Memory` is shown too: it tokenizes
the whole session on every put and get, whatever its store, and that takes most of its time.
"""

import argparse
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

import turnkeep
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from turnkeep_llamaindex import TurnkeepDBChatStore, create_memory

TARGET, TARGET_MESSAGES = 2.0, 1000
PEER, STORE, WIRED = "SQLAlchemyChatStore", "TurnkeepDBChatStore", "create_memory"
TOKEN_LIMIT = 10**7
WORDS = (  # noqa: SIM905
    "the a to of and for with from at on flight hotel seat window city morning evening price "
    "ticket train airport week Monday Friday book find change cancel cheap early late near two "
    "three nights room breakfast museum walk river centre return luggage could would please"
).split()


class Chat:
    """One session of 300-character messages in one store."""

    def __init__(self, name: str, directory: str) -> None:
        self.name, self.path = name, Path(directory, f"{name}.db")
        self.loop, self.random = asyncio.new_event_loop(), random.Random(0)
        self.keep = None if name == PEER else turnkeep.connect(self.path)
        if self.keep is None:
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
        else:
            self.loop.run_until_complete(self.store._async_engine.dispose())


def measure(messages: int, rounds: int) -> float:
    """Print one table, and return the lower of the two ratios that the target is for."""
    factories = (PEER, STORE, WIRED)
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

    columns = [
        "Exchange",
        "On",
        "Peer ms",
        "Turnkeep ms",
        "Ratio",
        "CPU ratio",
        "Background CPU ms",
    ]
    rows = []
    for exchange, by_name in timings.items():
        for name in [STORE] if exchange == "store_alone" else [STORE, WIRED]:
            peer, ours = by_name[PEER], by_name[name]
            ratios = peer.ms / ours.ms, peer.cpu_ms / ours.cpu_ms
            label = exchange.replace("_", " ")
            rows.append([label, name, peer.ms, ours.ms, *ratios, ours.background_cpu_ms])
    disk = f"peer {size(sizes[PEER])}, Turnkeep {size(sizes[STORE])} with its search vectors"
    print_table(f"{messages:,} messages ({disk})", columns, rows)
    alone, wired = timings["store_alone"], timings["through_memory"]
    return min(alone[PEER].ms / alone[STORE].ms, wired[PEER].ms / wired[WIRED].ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--messages", type=int, nargs="+", default=[100, TARGET_MESSAGES])
    args = parser.parse_args()
    # The peer leaves this to SQLite, whose default depends on how it was built.
    with closing(sqlite3.connect(":memory:")) as connection:
        if connection.execute("PRAGMA synchronous").fetchone() != (2,):
            sys.exit("This SQLite does not default to synchronous=FULL, so the stores differ.")
    ratios = {messages: measure(messages, args.rounds) for messages in args.messages}
    if ratio := ratios.get(TARGET_MESSAGES):
        print(f"Target: {TARGET}x at {TARGET_MESSAGES:,} messages. Measured: {ratio:.1f}x.")
        sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
