"""The travel assistant's story, tool and scripted model, shared by every framework.

1. Ann states a preference and asks for a flight, so a tool runs.
2. A second process resumes that thread, and answers from its history.
3. A new thread, with no history, answers from what is remembered about her.

Each `travel_<framework>.py` supplies one function, `chat`, and hands it to `main`.
"""

import argparse
import re
import subprocess
import sys
import uuid
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import turnkeep

SYSTEM_PROMPT = "You are a travel assistant. Look flights up with your tool, and answer briefly."
MAX_STEPS = 6
"""The most model calls that one exchange may take, so that a real model cannot loop for ever."""

ASK_FOR_FLIGHT = "I prefer window seats. Find me a flight to Lisbon."
ASK_AGAIN = "Which flight did you find?"
ASK_FOR_SEAT = "Which seat should you book for me?"

Chat = Callable[[turnkeep.User, str, str, str | None], str]
"""`chat(user, thread_id, text, model)` returns the answer. A `model` of None is the script."""

_REQUEST = re.compile(r"flight to (?P<city>\w+)|which (?P<topic>flight|seat)", re.IGNORECASE)
_FLIGHT = re.compile(r"TK\d+ to \w+ at \d\d:\d\d")
_SEAT = re.compile(r"\b(window|aisle) seat", re.IGNORECASE)


def search_flights(destination: str) -> str:
    """Find the next flight to a city."""
    number = zlib.crc32(destination.lower().encode())
    return f"TK{100 + number % 900} to {destination} at {6 + number % 16:02}:15"


class ToolCall(NamedTuple):
    name: str
    args: dict[str, str]


def scripted_reply(prompt: Iterable[tuple[str, str]]) -> str | ToolCall:
    """Stand in for a chat model, given its whole prompt as `(role, text)` pairs.

    This is a script, not a model. It knows only what the prompt holds, so it names the flight
    only if the history was restored, and the seat only if the preference was recalled.
    """
    request, everything, since_request = None, "", ""
    for role, text in prompt:
        everything += f"{text}\n"
        since_request += f"{text}\n"
        if role == "user" and (requests := list(_REQUEST.finditer(text))):
            request, since_request = requests[-1], text[requests[-1].end() :]

    if request is None:
        return "Where would you like to fly?"
    if request["city"]:
        if found := _FLIGHT.findall(since_request):
            return f"I found {found[-1]}."
        return ToolCall(search_flights.__name__, {"destination": request["city"]})
    if request["topic"].lower() == "flight":
        found = _FLIGHT.findall(everything)
        return f"It was {found[-1]}." if found else "I have not looked for a flight yet."
    seats = _SEAT.findall(everything)
    return f"Your usual {seats[0].lower()} seat." if seats else "I do not know which you like."


def say(chat: Chat, user: turnkeep.User, thread_id: str, text: str, model: str | None) -> None:
    """Run one exchange and print it."""
    print(f"  {user.id}: {text}")
    print(f"  assistant: {chat(user, thread_id, text, model)}", flush=True)


def show_stores(user: turnkeep.User, thread_ids: Iterable[str]) -> None:
    """Print these threads' history, and the user's state and memory."""
    print("\nHistory: the turns, as they were said")
    for thread_id in thread_ids:
        print(f"  {thread_id}")
        for turn in user.history.list(thread_id):
            print(f"    {turn.role}: {turn.content}")
    print("\nState: the application's records")
    for item in user.state.list():
        print(f"  {'/'.join(item.namespace)}/{item.key} = {item.value}")
    print("\nMemory: facts from the user's own words")
    for fact in user.memory.list():
        print(f"  {fact.text}")


def main(chat: Chat) -> None:
    """Tell the story through `chat`. Each run starts new threads, so it can be run again."""
    parser = argparse.ArgumentParser(description="A travel assistant that remembers its user.")
    parser.add_argument("--url", help="where to store; default $TURNKEEP_URL, else ./turnkeep.db")
    parser.add_argument("--user", default="ann")
    parser.add_argument("--model", help="a real model, as the framework names it; needs its key")
    parser.add_argument("--resume", action="store_true", help="be the second process")
    args = parser.parse_args()

    with turnkeep.connect(args.url) as keep:
        user = keep.user(args.user)
        if args.resume:
            _resume(chat, user, args.model)
            return
        _start(chat, user, args.model)
    sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:], "--resume"]))


def _start(chat: Chat, user: turnkeep.User, model: str | None) -> None:
    print(f"Model: {model or 'a script that reads its prompt (pass --model for a real one)'}")
    print("\n1. A preference, and a tool call")
    thread_id = _new_thread_id()
    say(chat, user, thread_id, ASK_FOR_FLIGHT, model)
    user.state.put(["trips"], "latest", {"thread_id": thread_id})
    # Facts form in the background, and the first run has to download the embedding model.
    user.keep.wait()


def _resume(chat: Chat, user: turnkeep.User, model: str | None) -> None:
    trip = user.state.get(["trips"], "latest")
    if trip is None:
        sys.exit("There is no trip to resume in this store. Run without --resume, on a file.")
    old, new = trip.value["thread_id"], _new_thread_id()
    print("\n2. A second process resumes the thread")
    say(chat, user, old, ASK_AGAIN, model)
    print("\n3. A new thread recalls the preference")
    say(chat, user, new, ASK_FOR_SEAT, model)
    show_stores(user, [old, new])


def _new_thread_id() -> str:
    return f"trip-{uuid.uuid4().hex[:8]}"
