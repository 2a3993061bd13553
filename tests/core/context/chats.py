"""Message builders, random chats and the providers' rules. Nothing here uses Turnkeep."""

import json

WORDS = "the a flight seat budget river engine 42 3.14 {x:1} 東京 привет 🎉 \0 \ud800 Why? Yes.\n"


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(*ids, name="search", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return say("assistant", None, tool_calls=calls)


def result(id, content, **fields):
    return say("tool", content, tool_call_id=id, **fields)


def chat(turns, start=0):
    messages = []
    for n in range(start, start + turns):
        messages.append(say("user", f"Question {n} is about the weather on day {n}."))
        messages.append(say("assistant", f"Answer {n}: it will be mild, with some rain later."))
    return messages


def random_chat(rng, style):
    """Return a chat with parallel calls, huge texts, lost and stray results, and reused ids."""

    def text():
        length = rng.choice([1, 3, 8, 8, 20, 20, 60, 900 if rng.random() < 0.3 else 0])
        return " ".join(rng.choices(WORDS.split(" "), k=length))

    messages = [say("system", "Be brief.")] if rng.random() < 0.8 else []
    for n in range(rng.randrange(1, 60)):
        roll = rng.random()
        if roll < 0.3:
            words = f"Turn {n}. {text()}"
            image = {"type": "image_url", "image_url": {"url": "photo.png", "detail": "low"}}
            blocks = [{"type": "text", "text": words}, image]
            messages.append(say("user", blocks if rng.random() < 0.2 else words))
        elif roll < 0.55:
            messages.append(say("assistant", text()))
        elif roll < 0.58 and style == "openai":
            messages.append(say("system", "Mind the time."))
        else:
            ids = [f"c{rng.choice([0, n])}_{i}" for i in range(rng.randint(1, 3))]
            answered = [id for id in [*ids, "stray"] if rng.random() < (0.9 if id in ids else 0.1)]
            rng.shuffle(answered)
            if style == "openai":
                messages.append(call(*ids, arguments=json.dumps({"q": text()})))
                if rng.random() < 0.05:
                    messages.append(say("user", f"Turn {n}. Wait!"))
                messages += [result(id, text()) for id in answered]
                continue
            thinking = {"type": "thinking", "thinking": text(), "signature": "sig"}
            uses = [{"type": "tool_use", "id": id, "name": "f", "input": {"q": 1}} for id in ids]
            messages.append(say("assistant", [thinking, *uses]))
            blocks = [
                {"type": "tool_result", "tool_use_id": id, "content": text(), "is_error": error}
                for id in answered
                for error in [rng.random() < 0.1]
            ]
            if rng.random() < 0.2:
                words = {"type": "text", "text": f"Turn {n}. Go on."}
                blocks.insert(rng.randint(0, len(blocks)), words)
            if blocks:
                messages.append(say("user", blocks))
    return messages


def blocks_of(message, kind):
    content = message["content"]
    return [b for b in content if b["type"] == kind] if isinstance(content, list) else []


def user_texts(messages):
    users = [m for m in messages if m["role"] == "user"]
    return [
        text
        for m in users
        for text in (
            [m["content"]]
            if isinstance(m["content"], str)
            else [block["text"] for block in blocks_of(m, "text")]
        )
    ]


def faults(prompt):
    """Return the reasons for which OpenAI or Anthropic would refuse the prompt."""
    found = []
    spoken = [m for m in prompt if m["role"] != "system"]
    if spoken and spoken[0]["role"] != "user":
        found.append("the user does not speak first")
    awaited, used = [], []
    for message in [*prompt, say("user", "end")]:
        if message["content"] == [] or "pinned" in message:
            found.append("a malformed message")
        if message["role"] == "tool":
            if message["tool_call_id"] in awaited:
                awaited.remove(message["tool_call_id"])
            else:
                found.append("a result with no call")
            continue
        results = blocks_of(message, "tool_result")
        if awaited or sorted(used) != sorted(block["tool_use_id"] for block in results):
            found.append("calls and results do not match")
        if results and message["content"][: len(results)] != results:
            found.append("results do not come first")
        awaited = [c["id"] for c in message.get("tool_calls", ())]
        used = [block["id"] for block in blocks_of(message, "tool_use")]
    return found
