"""What strict providers make of a long chat with tools, recall and a scratchpad.

    python -m benchmarks.prompts [--dialect anthropic alternating responses]

Each framework's own client talks to a loopback server that holds the provider's published rules.
The OpenAI Agents SDK, and Pydantic AI's OpenAI models, need the second environment:

    python -m tests.support.openai3 -m benchmarks.prompts --agent PydanticAI --dialect responses
"""

import itertools
import random
import sys

from pydantic import BaseModel

import examples  # noqa: F401  Importing it keeps the frameworks off the network.
import turnkeep
from benchmarks import harness
from tests.support import agents
from tests.support.providers.prompts import Call
from tests.support.providers.server import DIALECTS, Provider

AGENTS = {agent.__name__: agent for agent in agents.AGENTS}
BUDGET = 8000
TOPICS = ["seats", "hotels", "museums", "trains", "restaurants", "beaches", "markets", "concerts"]
CITIES = ["Lisbon", "Oslo", "Kyoto", "Lima", "Accra"]


class Trip(BaseModel):
    booked: str = ""


def look_up(topic: str) -> str:
    """Look up what is on offer."""
    rng = random.Random(topic)
    return " ".join(f"Offer {rng.randrange(999)} for {topic} is still open." for _ in range(4))


def script(request):
    """Look something up on two turns in three, and note every fifth in the scratchpad."""
    question = request.said.rpartition("Turn ")[2]
    turn = int(question.partition(":")[0])
    calls = [Call("look_up", {"topic": question})] if turn % 3 else []
    calls += [Call("update_scratchpad", {"booked": question})] if turn % 5 == 4 else []
    calls = [call for call in calls if call.name in request.tools][len(request.results) :]
    return calls[0] if calls else f"Here is what I would choose for turn {turn}, and why it suits."


def chat(agent, dialect, hook, turns):
    with turnkeep.connect(":memory:") as keep, Provider(dialect, script) as provider:
        ann, rng = keep.user("ann"), random.Random(0)
        running = agent(provider, ann, hook, tools=[look_up])
        for turn in range(turns):
            topic, city = rng.choice(TOPICS), rng.choice(CITIES)
            if turn % 5 == 0:
                ann.memory.add(f"In {city} I prefer the {topic} that number {turn} recommends.")
            if hook and not agent.has_tools and turn % 5 == 4:
                ann.session(agents.SESSION).scratchpad(Trip).update(booked=f"{topic} in {city}")
            running.ask(f"Turn {turn}: which {topic} would suit me in {city}?")
    return provider


def main():
    parser = harness.parser(__doc__, turns=12, agent=["DictsWithReceipts"])
    parser.add_argument("--turns", type=int, default=200)
    usual = [name for name, agent in AGENTS.items() if not agents.needs_openai3(agent, "anthropic")]
    parser.add_argument("--agent", nargs="+", choices=AGENTS, default=usual)
    parser.add_argument("--dialect", nargs="+", choices=DIALECTS, default=["anthropic"])
    options = parser.parse_args()

    rows, met = [], True
    for name, dialect in itertools.product(options.agent, options.dialect):
        hook = {"scratchpad": Trip}
        bare, hooked, cut = (
            chat(AGENTS[name], dialect, each, options.turns)
            for each in (None, hook, hook | {"budget": turnkeep.Budget(BUDGET)})
        )
        refused = len(hooked.refused) + len(cut.refused)
        met &= not refused and hooked.extending_share == 1 and cut.extending_share >= 0.9
        met &= hooked.cached_share >= bare.cached_share - 0.02
        # An agent that marks nothing for Anthropic's cache has nothing for a budget to spoil.
        met &= cut.cached_share >= 0.8 or not bare.cached_share
        shares = [each.extending_share for each in (hooked, cut)]
        shares += [each.cached_share for each in (bare, hooked, cut)]
        rows.append([name, dialect, refused, *(f"{share:.1%}" for share in shares)])
    columns = ["Agent", "Provider", "Refused", "Extends", "With a budget"]
    columns += ["Cached, no hook", "Cached", "With a budget"]
    harness.print_table(f"{options.turns} turns; the budget is {BUDGET:,} tokens", columns, rows)
    return 0 if met or options.quick else 1


if __name__ == "__main__":
    sys.exit(main())
