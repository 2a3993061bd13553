import itertools
import json
import re

import pytest
from crewai import Agent
from crewai.flow import Flow, listen, persist
from crewai.flow.conversational import ConversationConfig, ConversationMessage, ConversationState
from pydantic import BaseModel

import turnkeep
from tests.adapters.crewai.flows import chat_class, quiet, scripted
from turnkeep_crewai import MessageCodec, TurnkeepContext, TurnkeepFlowPersistence

SEATS = "I prefer window seats."


def long_chat(user, turns=40):
    messages = [
        ConversationMessage(role=role, content=f"{role} {i}: " + "some more words " * 8)
        for i in range(turns)
        for role in ("user", "assistant")
    ]
    messages[10].metadata["pinned"] = True
    state = ConversationState(id="chat", messages=messages)
    TurnkeepFlowPersistence(user).save_state("chat", "import", state)


def test_facts_reach_the_prompt_and_are_never_stored(ann):
    ann.memory.add(SEATS)
    llm = scripted()
    flow = quiet(TurnkeepContext(ann)(chat_class(ann, llm)))
    for _ in range(2):
        flow.handle_turn("Which seat do I like?", session_id="chat")

    first, second = llm.prompts
    assert "window" in first[1]["content"] and second[:2] == first
    assert [message["role"] for message in second] == ["system", "user", "assistant", "user"]
    assert second[-1] == {"role": "user", "content": "Which seat do I like?"}
    assert len(flow.conversation_messages) == len(ann.history.list("chat")) == 4
    assert "window" not in str(TurnkeepFlowPersistence(ann).load_state("chat"))


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("strategy", ["window", "pinned", "summary", "retrieval"])
def test_every_prompt_fits_the_budget(ann, strategy):
    long_chat(ann)
    ann.memory.add(SEATS)
    llm, budget = scripted(), turnkeep.Budget(800, strategy=strategy)
    flow = quiet(TurnkeepContext(ann, budget=budget)(chat_class(ann, llm)))
    for i in range(6):
        flow.handle_turn(f"Which seat, {i}?", session_id="chat")

    for i, prompt in enumerate(llm.prompts):
        assert budget.count(prompt, codec=MessageCodec()) <= 800
        assert prompt[0]["content"] == "Be brief."
        assert prompt[-1]["content"].endswith(f"Which seat, {i}?")
        assert str(prompt).count("window") == 1
        assert all(message.keys() == {"role", "content"} for message in prompt)
    assert len(flow.state.messages) == len(ann.history.list("chat")) == 92
    if strategy in ("pinned", "summary"):
        assert "user 5:" in str(llm.prompts[-1])
        assert sum(new[: len(old)] == old for old, new in itertools.pairwise(llm.prompts)) >= 4


def test_the_router_and_the_agents_are_within_the_budget(ann):
    class Plan(BaseModel):
        city: str = ""

    def act(messages, model):
        if "Lisbon" in str(messages):
            return "Final Answer: Noted."
        arguments = json.dumps({"city": "Lisbon"})
        return f"Thought: Note it.\nAction: update_scratchpad\nAction Input: {arguments}"

    long_chat(ann, turns=15)
    budget, contexts = turnkeep.Budget(900), []
    context = TurnkeepContext(ann, budget=budget, scratchpad=Plan)
    router, model = scripted(lambda messages, model: '{"intent": "plan"}'), scripted(act)

    @persist(TurnkeepFlowPersistence(ann))
    @context
    @ConversationConfig(llm=router, system_prompt="Be brief.")
    class Chat(Flow[ConversationState]):
        @listen("plan")
        def make_plan(self):
            self.append_agent_result("planner", "Private work. " * 60)
            contexts.append(self.build_agent_context("planner"))
            tools = context.tools(self)
            agent = Agent(role="Planner", goal="Plan.", backstory="Calm.", llm=model, tools=tools)
            return agent.kickoff(contexts[-1])

    for _ in range(2):
        assert quiet(Chat).handle_turn("Plan my trip.", session_id="chat").raw == "Noted."

    assert all(budget.count(prompt) <= 900 for prompt in [*router.prompts, *contexts])
    assert "assistant 14:" in str(router.prompts[0])
    assert "Private work." in str(contexts[0])
    assert re.search(r"Current Task: Plan my trip\.", str(model.prompts[0]))
    assert ann.session("chat").scratchpad(Plan).get().city == "Lisbon"
    assert "Lisbon" in str(contexts[1])


def test_attached_files_count():
    budget, message = turnkeep.Budget(100), {"role": "user", "content": "Look."}
    attached = message | {"files": {"map": object()}}
    assert budget.count([attached], codec=MessageCodec()) > budget.count([message]) + 1000
