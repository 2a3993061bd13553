"""One user across every framework: `python examples/travel_across.py`.

She tells one framework's assistant which seat she likes, and the others then know it. The
models are scripts that know only what is in their prompt.
"""

if not __package__:
    import _script  # noqa: F401

import argparse
import uuid

import turnkeep
from examples import (
    travel,
    travel_adk,
    travel_crewai,
    travel_langgraph,
    travel_llamaindex,
    travel_openai_agents,
    travel_pydantic_ai,
)

FRAMEWORKS = {
    "LangGraph": travel_langgraph.chat,
    "LlamaIndex": travel_llamaindex.chat,
    "CrewAI": travel_crewai.chat,
    "Pydantic AI": travel_pydantic_ai.chat,
    "OpenAI Agents": travel_openai_agents.chat,
    "Google ADK": travel_adk.chat,
}


def carry(user: turnkeep.User, first: str) -> list[str]:
    """State a preference in one framework, ask for it in the others, and return the thread ids."""
    threads = []
    for name in sorted(FRAMEWORKS, key=lambda name: name != first):
        print(name)
        threads.append(f"{name.lower().replace(' ', '-')}-{uuid.uuid4().hex[:8]}")
        text = travel.ASK_FOR_FLIGHT if name == first else travel.ASK_FOR_SEAT
        travel.say(FRAMEWORKS[name], user, threads[-1], text, None)
        # Facts form in the background, and the first run has to download the embedding model.
        user.keep.wait()
    return threads


def main() -> None:
    parser = argparse.ArgumentParser(description="One user across every framework.")
    parser.add_argument("--url", help="where to store; default $TURNKEEP_URL, else ./turnkeep.db")
    parser.add_argument("--user", default="ann")
    parser.add_argument("--first", choices=FRAMEWORKS, default="LangGraph", help="who is told")
    args = parser.parse_args()
    with turnkeep.connect(args.url) as keep:
        user = keep.user(args.user)
        travel.show_stores(user, carry(user, args.first))


if __name__ == "__main__":
    main()
