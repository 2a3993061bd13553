"""A user who has some of everything, and what a copy of them must show."""

from tests.support.control import facts
from turnkeep import ToolCall

AWKWARD = "\0 \ud800 \ud83d\ude00 😀 \u2028\r\n"
SAID = ["I live in Lisbon.", "I moved to Berlin.", "I am vegan.", "yes", "yes", AWKWARD]


def fill(user):
    user.history.append("chat", [{"role": "user", "content": text} for text in SAID])
    user.history.pin("chat")
    user.state.put(["n"], "k", {AWKWARD: 2**70}, ttl=3600, vectors=[[0.5, 0.25]])
    user.keep.state.put(["n"], user.id, {}, text="I play chess.", extract=True, owner=user.id)
    thread = user.keep.directory("test").claim(f"{user.id}'s", user_id=user.id)
    thread.update(lambda d: d.put("head", d.save_list([d.add("assistant", "Hi", [AWKWARD])])))
    user.history.update("chat", title="Moving", metadata={"folder": "home"})
    user.thread("paused", source="test").update(edit_and_pause)
    user.keep.wait()
    forget(user, "vegan")
    user.memory.add("I have a dog.")
    return user


def edit_and_pause(draft):
    old = draft.add("assistant", "An abandoned reply")
    new = draft.add("assistant", "", parts=[ToolCall(id="c1", name="pay", arguments={"eur": 40})])
    draft.follow([old], [new], rewound=True)
    draft.set_waiting([{"call_id": "c1"}])


def forget(user, word):
    [fact] = [fact for fact in user.memory.list() if word in fact.text]
    user.memory.forget(fact.id)


def picture(user):
    item = user.state.get(["n"], "k")
    with user.keep.directory("test").find(f"{user.id}'s").read() as view:
        thread = [(t.content, t.payload) for t in view.turns(view.load_list(view.get("head")))]
    return (
        [(turn.role, turn.content) for turn in user.history.list("chat")],
        {s.id: (s.pinned, s.title, s.metadata, s.waiting_on) for s in user.history.sessions()},
        [turn.tool_calls for turn in user.history.list("paused", current=True)],
        (item.value, item.vectors.tolist(), item.expires_at is not None),
        user.keep.state.get(["n"], user.id).text,
        thread,
        facts(user),
    )
