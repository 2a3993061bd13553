import asyncio
import json
import random
import re
import socket
from itertools import pairwise

import pytest
from pydantic import BaseModel

import turnkeep
from examples.research_agent import research
from tests.core.context.chats import call, chat, faults, random_chat, result, say
from turnkeep.context import Budget, DictCodec, Prompter
from turnkeep.context.notes import HEADING

QUESTION = say("user", "Which seats do I prefer?")


class Notes(BaseModel):
    text: str = ""


@pytest.fixture
def keep(place):
    """Embedding each turn would be most of the cost, and these questions share their words."""
    return place.connect(embedder=None)


def prepare(prompter, messages, user, **options):
    return prompter.prepare(messages, user=user, session_id="s", **options)


def test_with_no_budget_it_only_recalls(ann):
    prompter, messages = Prompter(DictCodec()), [*chat(50), QUESTION, call("a"), result("a", "3A")]
    assert prepare(prompter, messages, None) == messages
    assert prepare(prompter, messages, ann) == messages
    ann.memory.add("I prefer window seats.")
    prompt = asyncio.run(prompter.aprepare(messages, user=ann, session_id=None))
    noted = prompt.pop(100)["content"]
    assert prompt == messages[:100] + messages[101:]
    assert "window seats" in noted and noted.endswith(f"\n\n{QUESTION['content']}")
    assert prompter.tools(ann.session("s")) == []


def test_one_budget_covers_system_prompt_facts_scratchpad_and_history(ann):
    ann.memory.add("I prefer window seats.")
    system = "Answer as a travel agent would. " * 8
    for seed in range(16):
        rng = random.Random(seed)
        ann.session("s").scratchpad(Notes).update(text="Go north. " * rng.choice([1, 30, 2000]))
        strategy = ["window", "pinned", "summary", "retrieval"][seed % 4]
        budget = Budget(rng.choice([400, 1000, 3000]), strategy=strategy)
        prompter = Prompter(DictCodec(), budget=budget, scratchpad=Notes)
        messages = [*random_chat(rng, rng.choice(["openai", "anthropic"])), QUESTION]
        prompt = prepare(prompter, messages, ann, system=system)
        assert budget.count([say("system", system), *prompt]) <= budget.tokens
        assert not faults(prompt)
        assert prompt[-1]["content"].endswith(QUESTION["content"])
        assert re.search("(?s)window seats.*Go north", prompt[-1]["content"])
    assert ann.history.list("s") == []


def test_later_steps_of_a_turn_cost_nothing_and_the_next_turn_sees_the_agents_updates(keep, ann):
    ann.memory.add("I prefer window seats.")
    prompter = Prompter(DictCodec(), budget=Budget(4000, strategy="summary"), scratchpad=Notes)
    _, update = prompter.tools(lambda: ann.session("s"))
    messages = [*chat(200), QUESTION]
    first = prompt = prompter.build(messages, user=ann, session_id="s")
    update(text="Checked the rows")
    before = keep.usage.adds, keep.usage.retrievals
    for id in "abc":
        messages += [call(id) | {"turnkeep": prompt.receipt}, result(id, "Done")]
        prompt = prompter.build(messages, user=ann, session_id="s")
        assert prompt.messages[: len(first.messages)] == first.messages
    assert (keep.usage.adds, keep.usage.retrievals) == before
    messages += [say("assistant", "3A."), say("user", "Thanks.")]
    assert "Checked the rows" in str(
        prompter.build(messages, user=ann, session_id="s").messages[-1]
    )


def test_another_process_repeats_each_note_as_it_was_and_adds_what_is_new(place, ann):
    def ask(text):
        messages.append(say("user", text))
        user = place.connect(embedder=None).user(ann.id)
        prompts.append(prepare(Prompter(DictCodec(), scratchpad=Notes), messages, user))
        messages.append(say("assistant", "Noted."))
        return prompts[-1][-1]["content"]

    messages, prompts, pad = [], [], ann.session("s").scratchpad(Notes)
    ann.memory.add("I live in Lisbon.")
    pad.update(text="North")
    assert re.search("(?s)Lisbon.*North", ask("Where do I live?"))
    assert ask("Where do I live, again?") == "Where do I live, again?"
    ann.memory.add("I moved to Berlin.")
    pad.update(text="South")
    assert re.search("(?s)Berlin.*South", ask("Where do I live now?"))
    pad.update(text="North")
    assert "North" in ask("Which way?")
    pad.update(text="")
    assert "empty" in ask("Which way?")
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    pad.clear()
    ask("And now?")
    assert not re.search("North|South", str(prompts[-1]))


def test_a_receipt_holds_no_words_and_a_forged_one_tells_nothing(keep, ann):
    ann.memory.add("I prefer window seats.")
    prompter = Prompter(DictCodec())
    receipt = prompter.build([QUESTION], user=ann, session_id="s").receipt
    assert receipt["note"] and "window" not in json.dumps(receipt)
    forged = [receipt, "text", {"note": [7]}, {"note": ["", "\0 ü", "scratchpad:\0"]}]
    for sent_back in forged:
        messages = [QUESTION, say("assistant", "3A.", turnkeep=sent_back), say("user", "So?")]
        prompt = Prompter(DictCodec(), scratchpad=Notes).build(
            messages, user=keep.user("bob"), session_id="s"
        )
        assert prompt.messages == [QUESTION, say("assistant", "3A."), say("user", "So?")]


def test_a_note_that_a_cut_took_in_mid_turn_is_given_again(ann):
    ann.memory.add("I prefer window seats.")
    prompter = Prompter(DictCodec(), budget=Budget(800, strategy="window"))
    messages = [QUESTION]
    prepare(prompter, messages, ann)
    messages += [say("assistant", "3A."), say("user", "Book those seats.")]
    for n in range(30):
        prompt = prepare(prompter, messages, ann)
        assert str(prompt).count("window") == 1
        messages += [call(f"c{n}"), result(f"c{n}", "Still looking. " * 5)]
    assert "Book those" in prompt[0]["content"]


def test_a_run_that_resumes_after_a_forget_elsewhere_is_not_told_the_fact(place, ann):
    fact, prompter = ann.memory.add("I prefer window seats."), Prompter(DictCodec())
    assert "window" in str(prepare(prompter, [QUESTION], ann, run=1))
    place.connect().user(ann.id).memory.forget(fact.id)
    resumed = [QUESTION, call("a"), result("a", "Approved")]
    assert prepare(prompter, resumed, ann, run=2) == resumed


@pytest.mark.backends("http")
def test_notes_cost_no_add_and_one_more_retrieval(keep, ann):
    ann.memory.add("I prefer window seats.")
    prompter, messages, bills = Prompter(DictCodec()), [], []
    for _ in range(3):
        before = keep.usage
        messages.append(QUESTION)
        for reply in ([call("a"), result("a", "Done")], [say("assistant", "3A.")]):
            receipt = prompter.build(messages, user=ann, session_id="s").receipt
            messages += [reply[0] | {"turnkeep": receipt}, *reply[1:]]
        bills.append((keep.usage.adds - before.adds, keep.usage.retrievals - before.retrievals))
    assert bills == [(0, 1), (0, 2), (0, 2)]


def test_a_new_turn_sees_what_another_process_wrote(place, ann):
    prompter = Prompter(DictCodec(), scratchpad=Notes, role="planner", recall_tokens=0)
    prepare(prompter, chat(1)[:-1], ann)
    with place.connect() as other:
        other.user(ann.id).session("s").scratchpad(Notes, "planner").update(text="Go north")
    assert "Go north" in prepare(prompter, chat(2)[:-1], ann)[-1]["content"]


def test_a_stored_summary_outlives_the_process_and_not_the_session(place, ann):
    seen = []

    def fit(user, messages):
        def summariser(summary, turns):
            seen.extend(turn["content"] for turn in turns)
            return f"Up to {len(seen)}"

        budget = Budget(600, strategy="summary", summariser=summariser)
        return prepare(Prompter(DictCodec(), budget=budget, recall_tokens=0), messages, user)

    ann.history.append("s", chat(60), extract=False)
    first = fit(ann, chat(60))
    with place.connect() as other:
        assert fit(other.user(ann.id), chat(60)) == first
        fit(other.user(ann.id), chat(90))
    assert seen == [message["content"] for message in chat(90)[: len(seen)]]
    assert len(ann.history.list("s")) == 120
    ann.history.delete("s")
    assert fit(ann, chat(60)) != first


def test_a_cut_result_is_readable_in_its_own_session_alone(place, keep, ann):
    prompter = Prompter(DictCodec(), budget=Budget(1000), recall_tokens=0)
    rows = "".join(f"row {n}\n" for n in range(5000))
    messages = [QUESTION, call("a"), result("a", rows)]
    name = re.search(r'id="(\w+)"', prepare(prompter, messages, ann)[-1]["content"])[1]

    def reads(user, session_id):
        [read] = prompter.tools(user.session(session_id))
        return read(name, search="row 2500").startswith("row 2500\n")

    assert reads(ann, "s")
    assert not reads(ann, "other")
    assert not reads(keep.user("bob"), "s")
    ann.history.append("s", messages, extract=False)
    with place.connect() as other:
        assert reads(other.user(ann.id), "s")
    ann.history.delete("s")
    assert not reads(ann, "s")


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("strategy", ["pinned", "summary"])
def test_the_research_agent_meets_its_targets(ann, strategy):
    budget = Budget(4000, strategy=strategy)
    run = research(ann, budget)
    for prompt in run.prompts:
        assert budget.count(prompt) <= 4000
        assert not faults(prompt)
        assert HEADING in str(prompt)
    assert run.prefix_share >= 0.8
    assert run.tool_hits > 100
    assert any(m["content"].startswith("Conclusion:") for m in run.prompts[-1] if m["content"])


@pytest.mark.backends("sqlite")
def test_a_system_prompt_that_changes_size_has_no_turn_summarised_twice(ann):
    seen, rng = [], random.Random(0)

    def summariser(summary, turns):
        seen.extend(turn["content"] for turn in turns)
        return "So far, the weather."

    budget = Budget(800, strategy="summary", summariser=summariser)
    prompter, messages = Prompter(DictCodec(), budget=budget, recall_tokens=0), chat(120)
    for end in range(1, len(messages), 2):
        system = "Mind the date. " * rng.randrange(1, 20)
        prompt = prepare(prompter, messages[:end], ann, system=system)
        assert budget.count([say("system", system), *prompt]) <= 800
        assert all(m in prompt or m["content"] in seen for m in messages[:end])
    assert seen == [message["content"] for message in messages[: len(seen)]]


def test_a_budget_that_is_added_later_leaves_room_for_the_earlier_notes(ann):
    messages = []
    for n in range(14):
        ann.memory.add(f"My locker {n} has the label Rex{n}x, which is painted on its door.")
        messages.append(say("user", f"Locker {n}? " + "Well then. " * 10))
        prompt = Prompter(DictCodec()).build(messages, user=ann, session_id="s")
        messages.append(say("assistant", "Here.", turnkeep=prompt.receipt))
    messages.append(say("user", "Thanks."))
    prompter = Prompter(DictCodec(), budget=Budget(1200))
    prompt = prompter.build(messages, user=ann, session_id="s").messages
    assert len(prompt) < len(messages) and "characters cut" not in str(prompt)


def test_a_run_goes_on_without_a_service_that_is_down_and_waits_for_it_once(caplog):
    prompter = Prompter(DictCodec(), on_recall_error="continue")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with turnkeep.connect(url, api_key="key") as keep:
            for messages in [QUESTION], [QUESTION, call("a"), result("a", "Done")]:
                assert prepare(prompter, messages, keep.user("ann")) == messages
    assert caplog.text.count("goes without memory") == 1


@pytest.mark.backends("sqlite", "http")
def test_a_note_that_is_out_of_date_is_corrected_once_whatever_is_asked(ann):
    def ask(text):
        messages.append(say("user", text))
        prompt = Prompter(DictCodec()).build(messages, user=ann, session_id="s")
        messages.append(say("assistant", "Noted.", turnkeep=prompt.receipt))
        return str(prompt.messages)

    messages = []
    for n in range(30):
        ann.memory.add(f"My locker {n} has the label Rex{n}x.")
    ann.memory.add("I live in Oslo.")
    assert "Oslo" in ask("Where do I live?")
    ann.memory.add("I moved to Bergen.")
    for question in "Send me the key of locker 7.", "And of locker 8.", "Where do I live?":
        assert re.findall("Oslo|Bergen", ask(question)) == ["Oslo", "Bergen"]
