"""A research agent that takes 200 tool-heavy turns within a budget of 4,000 tokens.

    python examples/research_agent.py [--strategy summary] [--url URL]

It needs no key: the model is scripted and the papers are generated. The messages are plain
OpenAI-style dicts, so a real model's reply can take the scripted one's place.
"""

import argparse
import json
import random
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

import turnkeep
from turnkeep.context import Budget, DictCodec, Prompter

Message = dict[str, Any]

SYSTEM_PROMPT = "You are a research assistant. Check each answer against the papers, and cite them."
GOAL = "We are choosing a battery chemistry for a wind farm. Use only measured figures."
CHEMISTRIES = ["sodium-ion", "iron-air", "vanadium flow", "zinc-bromine", "lithium iron phosphate"]
MEASURES = ["cycle life", "efficiency", "cost", "self-discharge", "cold capacity", "energy density"]


class Progress(BaseModel):
    goal: str = ""
    answered: int = 0
    latest_finding: str = ""


def search_papers(topic: str) -> str:
    """Find papers on a topic."""
    rng = random.Random(topic)
    return "\n".join(
        f"Paper {rng.randrange(100, 999)}: field measurements of {topic} at {rng.randrange(2, 40)} "
        f"sites. The cells scored {rng.randrange(40, 99)} against the reference design."
        for _ in range(3)
    )


def fetch_paper(topic: str) -> str:
    """Return the full text of the best paper on a topic."""
    rng = random.Random(topic)
    trials = [f"In trial {n} the {topic} index was {rng.randrange(40, 99)}." for n in range(400)]
    trials.insert(200, f"Conclusion: the {topic} index settles at {rng.randrange(40, 99)}.")
    return "\n".join(trials)


def scripted_model(prompt: list[Message], turn: int) -> Message:
    """Stand in for a model: choose the next step from what the prompt shows."""
    asked = max(i for i, m in enumerate(prompt) if "What do we know" in (m["content"] or ""))
    topic = prompt[asked]["content"].rpartition(" about ")[2].rstrip("?")
    results = [m["content"] for m in prompt[asked:] if m["role"] == "tool"]

    def call(name: str, **arguments: Any) -> Message:
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": f"call_{turn}_{len(results)}", "type": "function", "function": function}]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    if not results:
        return call("fetch_paper" if turn % 10 == 9 else "search_papers", topic=topic)
    if cut := re.search(r'read_tool_result\(id="(\w+)"', results[-1]):
        return call("read_tool_result", id=cut[1], search="Conclusion:")
    finding = next(text for text in reversed(results) if topic in text).splitlines()[0]
    if turn % 5 == 4 and "scratchpad" not in results[-1]:
        return call("update_scratchpad", answered=turn + 1, latest_finding=finding)
    return {"role": "assistant", "content": finding}


@dataclass
class Run:
    prompts: list[list[Message]] = field(default_factory=list)
    sent: int = 0
    unbudgeted: int = 0
    tool_hits: int = 0
    tool_misses: int = 0
    handoff: str = ""

    @property
    def prefix_share(self) -> float:
        """The share of prompts that begin with the whole previous one."""
        pairs = pairwise(self.prompts)
        hits = [later[: len(earlier)] == earlier for earlier, later in pairs]
        return sum(hits) / len(hits)


def research(user: turnkeep.User, budget: Budget, turns: int = 200) -> Run:
    session = user.session(f"research-{uuid.uuid4()}")
    session.scratchpad(Progress).update(goal=GOAL)
    prompter = Prompter(DictCodec(), budget=budget, scratchpad=Progress)
    cached = session.tools.cached(ttl=3600)
    functions = [cached(search_papers), cached(fetch_paper), *prompter.tools(session)]
    tools: dict[str, Callable[..., str]] = {tool.__name__: tool for tool in functions}

    rng, run = random.Random(0), Run()
    history: list[Message] = [{"role": "system", "content": SYSTEM_PROMPT}]
    stored = counted = full_size = 0
    for turn in range(turns):
        question = f"What do we know about {rng.choice(CHEMISTRIES)} {rng.choice(MEASURES)}?"
        history.append({"role": "user", "content": question if turn else f"{GOAL} {question}"})
        while history[-1]["role"] != "assistant":
            prompt = prompter.prepare(history, user=user, session_id=session.id)
            full_size, counted = full_size + budget.count(history[counted:]), len(history)
            run.prompts.append(prompt)
            run.sent += budget.count(prompt)
            run.unbudgeted += full_size

            history.append(reply := scripted_model(prompt, turn))
            for call in reply.get("tool_calls", ()):
                function = call["function"]
                result = tools[function["name"]](**json.loads(function["arguments"]))
                history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        exchange = [{**message, "seq": seq} for seq, message in enumerate(history[stored:], stored)]
        user.history.append(session.id, exchange)
        stored = len(history)

    run.tool_hits, run.tool_misses = session.tools.hits, session.tools.misses
    run.handoff = session.handoff(constraints=["Cite a paper for each figure."], tokens=250)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default=":memory:")
    strategies = ["window", "pinned", "summary", "retrieval"]
    parser.add_argument("--strategy", default="pinned", choices=strategies)
    options = parser.parse_args()

    budget = Budget(4000, strategy=options.strategy)
    with turnkeep.connect(options.url) as keep:
        run = research(keep.user("ann"), budget)
    print(f"200 turns, {len(run.prompts)} calls to a scripted model, {budget}")
    print(f"Tokens sent:      {run.sent:,} (the full history would be {run.unbudgeted:,})")
    print(f"Largest prompt:   {max(map(budget.count, run.prompts)):,} tokens")
    print(f"Prompt cache:     {run.prefix_share:.0%} of prompts begin with the previous one")
    print(f"Tool cache hits:  {run.tool_hits} of {run.tool_hits + run.tool_misses} calls")
    print(f"\nHandoff for the next agent:\n{run.handoff}")


if __name__ == "__main__":
    main()
