"""Scripted models and flows. Run as a program, this is the process that comes after a restart."""

import enum
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from crewai import BaseLLM
from crewai.flow import Flow, human_feedback, listen, persist, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.conversational import ConversationConfig, ConversationState
from crewai.flow.flow import FlowState
from crewai.llms.base_llm import llm_call_context
from crewai.memory import Memory
from pydantic import BaseModel, Field

import turnkeep
from turnkeep_crewai import TurnkeepFlowPersistence, TurnkeepStorage

ODD_TEXT = "nul \0, lone \ud83d, a pair kept apart \ud83d" + "\ude00, whole \U0001f600"


class Scripted(BaseLLM):
    """Answers with `script(messages, response_model)`, and keeps every prompt."""

    model: str = "scripted"
    script: Callable[..., Any] = Field(exclude=True)
    prompts: list[Any] = Field(default_factory=list, exclude=True)

    def call(self, messages, *args, response_model=None, response_format=None, **kwargs):
        self.prompts.append([dict(message) for message in messages])
        reply = self.script(messages, response_model or response_format)
        if self._effective_stream() and isinstance(reply, str):
            with llm_call_context():
                for word in reply.split(" "):
                    self._emit_stream_chunk_event(word)
        return reply

    async def acall(self, *args, **kwargs):
        return self.call(*args, **kwargs)

    def get_context_window_size(self):
        return 1_000_000


def scripted(script=lambda messages, model: f"Reply to {len(messages) - 1}."):
    return Scripted(model="scripted", script=script)


def quiet(flow_class, **options):
    """Return a flow that prints nothing and opens no LanceDB."""
    unused = Memory(storage=TurnkeepStorage(lambda: None))
    return flow_class(memory=unused, suppress_flow_events=True, **options)


def chat_class(user, llm=None):
    @persist(TurnkeepFlowPersistence(user))
    @ConversationConfig(llm=llm or scripted(), system_prompt="Be brief.")
    class Chat(Flow[ConversationState]):
        pass

    return Chat


class Cabin(enum.Enum):
    ECONOMY = 1
    FIRST = 2


class Leg(BaseModel):
    city: str
    at: datetime


@dataclass(frozen=True)
class Bag:
    kilos: Decimal


class Seat(NamedTuple):
    row: int
    letter: str


class Trip(FlowState):
    when: datetime | None = None
    booking: UUID | None = None
    tags: set[str] = Field(default_factory=set)
    text: str = ""
    cabin: Cabin = Cabin.ECONOMY
    legs: list[Leg] = Field(default_factory=list)
    by_row: dict[int, bytes] = Field(default_factory=dict)
    anything: Any = None
    verdict: str = ""


TRIP = {
    "when": datetime(2026, 10, 25, 1, 30, 0, 7, ZoneInfo("Europe/Lisbon"), fold=1),
    "booking": UUID(int=7),
    "tags": {"a", "b", ODD_TEXT},
    "text": ODD_TEXT,
    "cabin": Cabin.FIRST,
    "legs": [Leg(city="Lisbon", at=datetime(2026, 1, 2, tzinfo=UTC))],
    "by_row": {12: b"\xff\x00"},
    "anything": {"$": (1, timedelta(days=1)), "ids": {UUID(int=1)}, "far": float("inf")},
}
LOOSE = TRIP | {"bag": Bag(Decimal("1.50")), "seat": Seat(12, "A"), "huge": 2**80}


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context)


def booking_class(user):
    @persist(TurnkeepFlowPersistence(user))
    class Booking(Flow[Trip]):
        @start()
        def plan(self):
            for name, value in TRIP.items():
                setattr(self.state, name, value)

        @listen(plan)
        @human_feedback(message="Book it?", provider=Later())
        def review(self):
            return {"price": 120}

        @listen(review)
        def book(self, result):
            self.state.verdict = f"{result.feedback} at {result.output['price']}"
            return self.state.verdict

    return Booking


def carry_on(user):
    """Pick up what `test_a_new_process_carries_on` left, and report what was found."""
    persistence = TurnkeepFlowPersistence(user)
    memory = Memory(storage=TurnkeepStorage(user))
    flow = booking_class(user).from_pending(
        "booking", persistence, memory=memory, suppress_flow_events=True
    )
    return {
        "typed": [name for name in TRIP if getattr(flow.state, name) != TRIP[name]],
        "loose": persistence.load_state("loose") == LOOSE,
        "resumed": flow.resume("Yes"),
        "chat": quiet(chat_class(user)).handle_turn("And again.", session_id="chat"),
        "records": [record.content for record in memory.list_records()],
    }


def main():
    found = []
    for url, options in json.loads(sys.stdin.read()):
        with turnkeep.connect(url, **options) as keep:
            found.append(carry_on(keep.user("ann")))
    print(json.dumps(found))
