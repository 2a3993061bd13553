"""A user who has some of everything, and what a copy of them must show."""

from tests.support.control import facts

AWKWARD = "\0 \ud800 \ud83d\ude00 😀 \u2028\r\n"
SAID = ["I live in Lisbon.", "I moved to Berlin.", "I am vegan.", "yes", "yes", AWKWARD]


def fill(user):
    user.history.append("chat", [{"role": "user", "content": text} for text in SAID])
    user.history.pin("chat")
    user.state.put(["n"], "k", {AWKWARD: 2**70}, ttl=3600, vectors=[[0.5, 0.25]])
    user.keep.state.put(["n"], user.id, {}, text="I play chess.", extract=True, owner=user.id)
    thread = user.keep.directory("test").claim(f"{user.id}'s", user_id=user.id)
    thread.update(lambda d: d.put("head", d.save_list([d.add("assistant", "Hi", [AWKWARD])])))
    user.keep.wait()
    forget(user, "vegan")
    user.memory.add("I have a dog.")
    return user


def forget(user, word):
    [fact] = [fact for fact in user.memory.list() if word in fact.text]
    user.memory.forget(fact.id)


def picture(user):
    item = user.state.get(["n"], "k")
    with user.keep.directory("test").find(f"{user.id}'s").read() as view:
        thread = [(t.content, t.payload) for t in view.turns(view.load_list(view.get("head")))]
    return (
        [(turn.role, turn.content) for turn in user.history.list("chat")],
        {session.id: session.pinned for session in user.history.sessions()},
        (item.value, item.vectors.tolist(), item.expires_at is not None),
        user.keep.state.get(["n"], user.id).text,
        thread,
        facts(user),
    )
