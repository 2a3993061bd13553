"""What memory rests on: whose words, and whether they still stand."""

from contextlib import suppress

import pytest
from pydantic_ai import Agent, ModelHTTPError
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_harness import GuardrailResult, InputGuardrail
from pydantic_ai_harness.guardrails import InputBlocked

from turnkeep import ValidationError
from turnkeep_pydantic_ai import TurnkeepCapability, TurnkeepConversationStore

VEGAN, LEEDS, PORTO = "I am vegan.", "I live in Leeds.", "I live in Porto."
PEANUTS, SHELLFISH = "I am allergic to peanuts.", "I am allergic to shellfish."
NOTED = FunctionModel(lambda messages, info: ModelResponse([TextPart("Noted.")]))


def facts(user):
    user.keep.wait()
    return {fact.text for fact in user.memory.list(wait=20)}


def resent(*texts):
    """Return a history as a web client builds it."""
    pairs = ((ModelRequest.user_text_prompt(t), ModelResponse([TextPart("Noted.")])) for t in texts)
    return [message for pair in pairs for message in pair]


async def test_memory_follows_the_history_that_a_client_sends(ann):
    agent = Agent(NOTED, capabilities=[TurnkeepCapability(ann)])
    for text in (VEGAN, PEANUTS):
        await agent.run(text, conversation_id="c")
    await agent.run(SHELLFISH, conversation_id="c", message_history=resent(VEGAN))
    assert facts(ann) == {VEGAN, SHELLFISH}

    await agent.run("Go on.", conversation_id="c", message_history=resent(VEGAN, PEANUTS))
    assert facts(ann) == {VEGAN, PEANUTS}
    await agent.run("And then?", conversation_id="c", message_history=resent("Go on."))
    summary = [ModelRequest([SystemPromptPart("So far: diets.")])]
    await agent.run(LEEDS, conversation_id="c", message_history=summary)
    assert facts(ann) == {VEGAN, PEANUTS, LEEDS}


async def test_a_rollback_takes_words_back_and_returning_restores_them(ann, store):
    agent = Agent(NOTED, capabilities=[TurnkeepCapability(ann)])
    for text in (VEGAN, PEANUTS):
        await agent.run(text, conversation_id="c")
    record = await store.read_record("c")
    await store.fork("c", at=2, new_conversation_id="copy")
    assert facts(ann) == {VEGAN, PEANUTS}

    revision = record.revision
    for at, standing in ((2, {VEGAN}), (0, set())):
        revision = (await store.branch("c", at=at, expected_revision=revision)).revision
        assert facts(ann) == standing
    await store.branch("c", from_entry=record.head_id, expected_revision=revision)
    assert facts(ann) == {VEGAN, PEANUTS}


def refuse(prompt):
    raise InputBlocked("No health data.")


def health_guard(verdict):
    return InputGuardrail(lambda p: verdict(p) if "allergic" in p else GuardrailResult.allow())


every_verdict = pytest.mark.parametrize(
    ("verdict", "learnt"),
    [
        (lambda prompt: GuardrailResult.block("No health data."), set()),
        (refuse, set()),
        (lambda prompt: GuardrailResult.replace(LEEDS), {LEEDS}),
    ],
    ids=["block", "raise", "replace"],
)


@every_verdict
async def test_what_a_guardrail_stops_is_not_learnt(ann, verdict, learnt):
    agent = Agent(NOTED, capabilities=[TurnkeepCapability(ann), health_guard(verdict)])
    with suppress(InputBlocked):
        await agent.run(PEANUTS, conversation_id="c")
    await agent.run(VEGAN, conversation_id="c")
    assert facts(ann) == {VEGAN} | learnt


async def test_a_prompt_that_met_an_outage_is_learnt(ann):
    def fail(messages, info):
        raise ModelHTTPError(503, "scripted")

    with pytest.raises(ModelHTTPError):
        await Agent(FunctionModel(fail), capabilities=[TurnkeepCapability(ann)]).run(VEGAN)
    assert facts(ann) == {VEGAN}


@pytest.mark.parametrize("with_capability", [True, False])
async def test_a_sub_agents_prompt_is_not_the_users(ann, store, with_capability):
    async def delegate(task: str) -> str:
        researcher = Agent(NOTED, capabilities=[TurnkeepCapability(ann)] if with_capability else [])
        result = await researcher.run(task, conversation_id="research")
        if not with_capability:
            await store.save(result)
        return result.output

    def respond(messages, info):
        call = ToolCallPart("delegate", {"task": LEEDS})
        return ModelResponse([call if len(messages) == 1 else TextPart("Done.")])

    agent = Agent(FunctionModel(respond), tools=[delegate], capabilities=[TurnkeepCapability(ann)])
    await agent.run(VEGAN, conversation_id="c")

    assert [turn.role for turn in ann.history.list("research")] == ["prompt", "assistant"]
    assert facts(ann) == {VEGAN}


async def test_a_scope_names_the_user_of_a_store_on_a_keep(keep):
    store = TurnkeepConversationStore(keep)
    for scope, text in (("ann", LEEDS), ("bob", PORTO)):
        await store.save(await Agent(NOTED).run(text, conversation_id="c"), scope=scope)
    assert (facts(keep.user("ann")), facts(keep.user("bob"))) == ({LEEDS}, {PORTO})

    await store.fork("c", new_conversation_id="d", scope="ann")
    await store.update("d", title="Home", scope="ann")
    await store.delete("c", scope="ann")
    assert [record.title for record in await store.list_conversations(scope="ann")] == ["Home"]
    assert (await store.load("c", scope="bob")).messages[0].parts[0].content == PORTO
    with pytest.raises(ValidationError, match="scope="):
        await store.load("c")
    with pytest.raises(ValidationError, match="another user"):
        await store.fork("c", scope="ann", source_scope="bob")


async def test_one_users_store_pools_no_scopes(keep, caplog):
    store = TurnkeepConversationStore(app := keep.user("app"))
    for scope, text in (("ann", LEEDS), ("bob", PORTO), ("app", VEGAN)):
        await store.save(await Agent(NOTED).run(text), scope=scope)

    assert facts(app) == {VEGAN}
    assert "Leeds" not in app.brief("Where do I live? In Leeds?").text
    assert caplog.text.count("forms no facts") == 1


async def test_a_delete_takes_the_facts_only_if_asked_to(ann):
    for text, takes_facts in ((VEGAN, False), (LEEDS, True)):
        store = TurnkeepConversationStore(ann, delete_derived_facts=takes_facts)
        await store.save(await Agent(NOTED).run(text, conversation_id=text))
        assert text in facts(ann)
        await store.delete(text)
    assert facts(ann) == {VEGAN}
