"""TurnkeepSessionService against ADK's own session services, on SQLite.

    python -m benchmarks.adk_sessions

An exchange is one `Runner.run_async` with a scripted model. The stores on disk commit each event
with `synchronous=FULL`. Turnkeep has its default extractor and embedder, whose background CPU time
is shown apart. Exits with 1 below the target.
"""

import asyncio
import random
import sqlite3
import sys
import tempfile
from collections.abc import AsyncGenerator
from contextlib import closing
from functools import partial
from pathlib import Path

import examples  # noqa: F401  Importing it keeps the framework off the network.

# isort: split
from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, DatabaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from turnkeep_adk import TurnkeepSessionService

TARGET, FLOOR_TARGET, TARGET_MESSAGES = 2.0, 1.1, 1000
PEER, DATABASE = "SqliteSessionService", "DatabaseSessionService"
FLOOR, OURS = "InMemorySessionService", "TurnkeepSessionService"
USER = {"app_name": "travel", "user_id": "ann"}
WORDS = ["".join(random.Random(i).choices("etaoinshrdlu", k=2 + i % 7)) for i in range(2000)]
RANDOM = random.Random(0)


def message(role: str) -> types.Content:
    text = " ".join(RANDOM.choices(WORDS, k=70))[:300]
    return types.Content(role=role, parts=[types.Part(text=text)])


def answer() -> LlmResponse:
    usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=1, total_token_count=2)
    return LlmResponse(
        content=message("model"), usage_metadata=usage, finish_reason=types.FinishReason.STOP
    )


class Model(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        yield answer()


class Chat:
    """Sessions of 300-character messages in one service."""

    def __init__(self, name: str, directory: str) -> None:
        self.path, self.loop = Path(directory, f"{name}.db"), asyncio.new_event_loop()
        self.keep = turnkeep.connect(self.path) if name == OURS else None
        self.service: BaseSessionService = InMemorySessionService()
        if self.keep:
            self.service = TurnkeepSessionService(self.keep)
        elif name == PEER:
            self.service = SqliteSessionService(str(self.path))
        elif name == DATABASE:
            self.service = DatabaseSessionService(f"sqlite+aiosqlite:///{self.path}")
        agent = LlmAgent(name="assistant", model=Model(model="scripted"))
        self.runner = Runner(app_name="travel", agent=agent, session_service=self.service)

    def start(self, messages: int) -> str:
        """Start a session with so many messages, and return the size of the store."""
        session = self.loop.run_until_complete(self.service.create_session(**USER, state=None))
        self.session_id, events = session.id, []
        for i in range(messages // 2):
            question = Event(author="user", invocation_id=str(i), content=message("user"))
            reply = Event(author="assistant", invocation_id=str(i), **dict(answer()))
            events += [question, reply]
        self.loop.run_until_complete(self.service.append_events(session, events))
        self.settle()
        return size(sqlite_bytes(self.path)) if self.path.exists() else ""

    def exchange(self) -> None:
        async def run() -> None:
            async for _ in self.runner.run_async(
                user_id="ann", session_id=self.session_id, new_message=message("user")
            ):
                pass

        self.loop.run_until_complete(run())

    def count(self) -> int:
        get = self.service.get_session(**USER, session_id=self.session_id, config=None)
        session = self.loop.run_until_complete(get)
        return len(session.events) if session else 0

    def settle(self) -> None:
        if self.keep:
            self.keep.wait()

    def close(self) -> None:
        if self.keep:
            self.keep.close()
        elif isinstance(self.service, DatabaseSessionService):
            self.loop.run_until_complete(self.service.close())


def measure(chats: Contenders, messages: int, rounds: int) -> tuple[float, float]:
    """Print a table. Return the times of ADK's SQLite and in-memory services, over Turnkeep's."""
    sizes = chats.call("start", messages - 2)
    chats.call("exchange")
    chats.call("settle")
    timings = chats.time("exchange", rounds=rounds, then="settle")
    if set(chats.call("count").values()) != {messages + 2 * rounds}:
        sys.exit("A service lost events.")
    ours = timings[OURS]

    def ratios(timing: harness.Timing) -> list[str]:
        return [f"{timing.ms / ours.ms:.2f}", f"{timing.cpu_ms / ours.cpu_ms:.2f}"]

    print_table(
        f"An exchange, from {messages:,} messages",
        ["Service", "ms", "CPU ms", "Ratio", "CPU ratio", "Background CPU ms", "Disk"],
        [
            [name, t.ms, t.cpu_ms, *ratios(t), t.background_cpu_ms, sizes[name]]
            for name, t in timings.items()
        ],
    )
    return timings[PEER].ms / ours.ms, timings[FLOOR].ms / ours.ms


def main() -> None:
    parser = harness.parser(__doc__, rounds=3)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    # ADK leaves this to SQLite, whose default depends on how it was built.
    with closing(sqlite3.connect(":memory:")) as connection:
        if connection.execute("PRAGMA synchronous").fetchone() != (2,):
            sys.exit("This SQLite does not default to synchronous=FULL, so the stores differ.")
    with (
        tempfile.TemporaryDirectory() as folder,
        Contenders({n: partial(Chat, n, folder) for n in (PEER, DATABASE, FLOOR, OURS)}) as chats,
    ):
        measure(chats, 10, options.rounds)
        if options.quick:
            return
        peer, floor = measure(chats, TARGET_MESSAGES, options.rounds)
    print(
        f"Target: {TARGET}x as fast as {PEER}, or at most {FLOOR_TARGET}x the time of {FLOOR}. "
        f"Measured: {peer:.2f}x and {1 / floor:.2f}x."
    )
    sys.exit(peer < TARGET and 1 / floor > FLOOR_TARGET)


if __name__ == "__main__":
    main()
