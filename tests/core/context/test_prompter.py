import asyncio
import random
import re

import pytest
from pydantic import BaseModel

from examples.research_agent import research
from tests.core.context.chats import call, chat, faults, random_chat, result, say
from turnkeep.context import Budget, DictCodec, Prompter
from turnkeep.context.prompter import HEADING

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
    prompter, messages = Prompter(DictCodec()), [*chat(50), QUESTION, call("a")]
    assert prepare(prompter, messages, None) == messages
    assert prepare(prompter, messages, ann) == messages
    ann.memory.add("I prefer window seats.")
    *history, note = asyncio.run(prompter.aprepare(messages, user=ann, session_id=None))
    assert history == messages
    assert "window seats" in note["content"]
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
        assert prompt[-2] == QUESTION
        assert re.search("(?s)window seats.*Go north", prompt[-1]["content"])
    assert ann.history.list("s") == []


def test_later_steps_of_a_turn_cost_nothing_and_see_the_agents_updates(keep, ann):
    prompter = Prompter(DictCodec(), budget=Budget(2000, strategy="summary"), scratchpad=Notes)
    _, update = prompter.tools(lambda: ann.session("s"))
    messages = [*chat(100), QUESTION, call("a"), result("a", "row\n" * 5000)]
    prepare(prompter, messages, ann)
    update(text="Checked the rows")
    before = keep.usage.adds, keep.usage.retrievals
    for _ in range(3):
        assert "Checked the rows" in prepare(prompter, messages, ann)[-1]["content"]
    assert (keep.usage.adds, keep.usage.retrievals) == before


def test_a_new_turn_sees_what_another_process_wrote(place, ann):
    prompter = Prompter(DictCodec(), scratchpad=Notes, role="planner", recall_tokens=0)
    prepare(prompter, chat(1), ann)
    with place.connect() as other:
        other.user(ann.id).session("s").scratchpad(Notes, "planner").update(text="Go north")
    assert "Go north" in prepare(prompter, chat(2), ann)[-1]["content"]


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
        assert prompt[-1]["content"].startswith(HEADING)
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
