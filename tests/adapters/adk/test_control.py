"""Whose words become facts, and what takes them back."""

import asyncio
import contextlib

import pytest
from google.adk.agents import BaseAgent, SequentialAgent
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool
from google.adk.workflow import Workflow

from tests.adapters.adk.runs import (
    FACT,
    IDS,
    Model,
    agent,
    call,
    content,
    facts,
    reply,
    runner,
    said,
    say,
    transcript,
)
from turnkeep_adk import TurnkeepMemoryService, TurnkeepPlugin, TurnkeepSessionService

pytestmark = [pytest.mark.backends("sqlite"), pytest.mark.filterwarnings("ignore")]

LEEDS, OSLO = "I live in Leeds.", "I live in Oslo."


async def rewind(running, events):
    await running.rewind_async(
        user_id="ann", session_id="chat", rewind_before_invocation_id=events[0].invocation_id
    )


@pytest.mark.backends("sqlite", "http")
async def test_a_rewind_takes_words_back_and_another_can_restore_them(keep, ann):
    running = runner(keep, agent())
    await say(running, LEEDS)
    moved = await say(running, "I moved to Berlin.", state_delta={"city": "Berlin"})
    last = await say(running, FACT)
    assert facts(ann) == ["I moved to Berlin.", FACT]

    await rewind(running, moved)
    assert facts(ann) == [LEEDS]
    assert (await running.session_service.get_session(**IDS)).state.get("city") is None
    assert (len(transcript(ann)), len(transcript(ann, current=True))) == (6, 2)

    await rewind(running, last)
    assert facts(ann) == ["I moved to Berlin."]
    assert transcript(ann, current=True) == transcript(ann)[:4]


async def test_a_writer_goes_on_from_a_rewind_and_a_refusal_of_anothers(place, keep, ann):
    ours = runner(keep, agent())
    theirs = runner(place.connect(embedder=None), agent(before_model_callback=refuse_request))
    await rewind(theirs, await say(ours, OSLO))
    await say(theirs, LEEDS)
    await say(ours, FACT)
    assert facts(ann) == [FACT]


async def test_compaction_takes_nothing_back_and_its_summary_teaches_nothing(keep, ann):
    summarizer = LlmEventSummarizer(Model(steps=[OSLO]))
    config = EventsCompactionConfig(summarizer=summarizer, compaction_interval=2, overlap_size=0)
    running = runner(keep, root := agent(), events_compaction_config=config)
    await say(running, FACT)
    await say(running, "Thanks.")
    assert (facts(ann), transcript(ann)[-1]) == ([FACT], ("summary", OSLO))

    await say(running, "Which seats do I prefer?")
    assert len(transcript(ann, current=True)) == 6
    assert "Thanks." not in root.model.prompt
    assert OSLO in root.model.prompt and "window" in root.model.prompt


@pytest.mark.parametrize("mode", ["tool", "single_turn", "task", "own runner"])
async def test_what_an_agent_tells_another_is_not_the_users(keep, ann, mode):
    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    async def helper(request: str) -> str:
        """Ask the helper."""
        await say(runner(keep, agent()), request, "inner")
        return "Done."

    done = call("finish_task", result=OSLO) if mode == "task" else OSLO
    inner = agent(done, name="helper", after_agent_callback=remember)
    if mode in ("tool", "own runner"):
        options = {"tools": [AgentTool(inner) if mode == "tool" else helper]}
    else:
        inner.mode, options = mode, {"sub_agents": [inner]}
    root = agent(call("helper", request=LEEDS), after_agent_callback=remember, **options)
    await say(runner(keep, root, memory=TurnkeepMemoryService(keep)), FACT)

    assert mode == "own runner" or "Leeds" in inner.model.prompt
    assert facts(ann) == [FACT]
    assert ("assistant", OSLO) not in transcript(ann, current=True)


@pytest.mark.parametrize(
    "caller", ["before_agent", "before_model", "after_model", "plugin", "node"]
)
async def test_the_message_of_a_run_that_a_callback_starts_is_not_the_users(keep, ann, caller):
    async def consult(**_):
        await say(runner(keep, agent()), LEEDS, "inner")

    async def node(node_input):
        await consult()

    class Consulting(BasePlugin):
        async def before_run_callback(self, *, invocation_context):
            await consult()

    if caller == "plugin":
        running = runner(keep, agent(), plugins=[Consulting("consulting")])
    elif caller == "node":
        running = runner(keep, Workflow(name="flow", edges=[("START", node)]))
    else:
        running = runner(keep, agent(**{f"{caller}_callback": consult}))
    await say(running, FACT)
    assert (facts(ann), transcript(ann, "inner")[0]) == ([FACT], ("prompt", LEEDS))


async def test_the_memory_service_tells_a_callbacks_run_from_a_nested_workflow(keep, ann):
    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    def elsewhere(root):
        memory = TurnkeepMemoryService(keep)
        return runner(keep, root, sessions=InMemorySessionService(), memory=memory)

    async def consult(callback_context):
        await say(elsewhere(agent(after_agent_callback=remember)), LEEDS, "inner")

    step = agent(before_agent_callback=consult, after_agent_callback=remember)
    inner = Workflow(name="inner", edges=[("START", step)])
    await say(elsewhere(Workflow(name="outer", edges=[("START", inner)])), FACT)
    assert (facts(ann), transcript(ann, "inner")[0]) == ([FACT], ("prompt", LEEDS))


async def test_a_message_that_is_stored_while_its_agent_runs_is_the_users(keep, ann):
    async def as_a_live_run_does(callback_context):
        invocation = callback_context.get_invocation_context()
        await invocation.session_service.append_event(invocation.session, said(LEEDS))

    await say(runner(keep, agent(before_agent_callback=as_a_live_run_does)), FACT)
    assert facts(ann) == [LEEDS, FACT]


async def test_a_run_that_the_app_starts_while_it_reads_anothers_events_is_the_users(keep, ann):
    ids = {"user_id": "ann", "session_id": "chat"}
    async for _ in runner(keep, agent()).run_async(**ids, new_message=content(FACT)):
        await say(runner(keep, agent()), LEEDS, "other")
    assert facts(ann) == [LEEDS, FACT]


async def test_what_a_tasks_agent_asks_the_user_is_in_the_current_chat(keep, ann):
    helper = agent("Where?", call("finish_task", result="Done."), name="helper", mode="task")
    running = runner(keep, agent(call("helper", request="Ask."), sub_agents=[helper]))
    await say(running, FACT)
    await say(running, LEEDS)
    chat = transcript(ann, current=True)
    assert chat[2:4] == [("assistant", "Where?"), ("user", LEEDS)]
    assert "finish_task" not in str(chat)


async def test_users_whose_runs_have_the_same_id_are_kept_apart(keep, ann):
    async def let_ann_start(callback_context):
        anns.append(asyncio.create_task(say(anns_runner, "Which seats?", invocation_id="1")))
        await started.wait()

    async def hold() -> None:
        """Stay in the run."""
        started.set()
        await finished.wait()

    ann.memory.add(FACT)
    plugins, started, finished, anns = [TurnkeepPlugin(keep)], asyncio.Event(), asyncio.Event(), []
    anns_runner = runner(keep, agent(call("hold"), tools=[hold]), plugins=plugins)
    bobs = agent(before_agent_callback=let_ann_start)
    await say(runner(keep, bobs, plugins=plugins), "Which seats?", user_id="bob", invocation_id="1")
    finished.set()
    await anns[0]
    assert "window" in anns_runner.agent.model.prompt and "window" not in bobs.model.prompt


async def test_an_agent_tool_obeys_its_callers_temporary_chat(keep, ann):
    ann.history.update("chat", remember=False)
    inner = agent(call("remember", fact=LEEDS), name="helper")
    root = agent(call("helper", request="Go."), tools=[AgentTool(inner)])
    await say(runner(keep, root, plugins=[TurnkeepPlugin(keep, memory_tools=True)]), "Hello.")
    assert "Nothing was saved" in inner.model.prompt and facts(ann) == []


class RefusedError(Exception):
    pass


def is_bad(context):
    return "Leeds" in context.user_content.parts[0].text


def refuse_request(callback_context, llm_request):
    return reply("No.") if is_bad(callback_context) else None


def refuse_agent(callback_context):
    return content("No.", "model") if is_bad(callback_context) else None


def refuse_by_raising(callback_context, llm_request):
    if is_bad(callback_context):
        raise RefusedError


class RunGuard(BasePlugin):
    async def before_run_callback(self, *, invocation_context):
        return refuse_agent(invocation_context)


class RequestGuard(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        return refuse_request(callback_context, llm_request)


def sequence(*agents, **options):
    return SequentialAgent(name="steps", sub_agents=list(agents), **options)


GUARDS = {
    "before model": lambda: (agent(before_model_callback=refuse_request), []),
    "before agent": lambda: (agent(before_agent_callback=refuse_agent), []),
    "before a sequence": lambda: (sequence(agent(), before_agent_callback=refuse_agent), []),
    "raising": lambda: (agent(before_model_callback=refuse_by_raising), []),
    "raising in a sequence": lambda: (sequence(agent(before_model_callback=refuse_by_raising)), []),
    "a plugin's run": lambda: (agent(), [RunGuard("guard")]),
    "a plugin's request": lambda: (agent(), [RequestGuard("guard")]),
}


@pytest.mark.parametrize("guard", GUARDS)
async def test_what_a_guardrail_blocked_is_stored_and_not_learnt(keep, ann, guard):
    root, plugins = GUARDS[guard]()
    running = runner(keep, root, plugins=[TurnkeepPlugin(keep), *plugins])
    if "raising" in guard:
        with pytest.raises(RefusedError):
            await say(running, LEEDS)
    else:
        await say(running, LEEDS)
    assert (facts(ann), transcript(ann)[0]) == ([], ("user", LEEDS))

    await rewind(running, await say(running, "Hello."))
    await say(running, FACT)
    assert facts(ann) == [FACT]


@pytest.mark.parametrize("guard", ["before model", "before agent", "a plugin's run"])
async def test_the_session_service_alone_tells_a_guardrails_answer_from_a_models(keep, ann, guard):
    root, plugins = GUARDS[guard]()
    running = runner(keep, root, plugins=plugins)
    for text in LEEDS, FACT, "I work in Leeds.":
        await say(running, text)
    assert facts(ann) == [FACT]


class Echo(BaseAgent):
    async def _run_async_impl(self, ctx):
        yield said("Heard.", self.name, invocation_id=ctx.invocation_id)


def untraceable():
    root = agent(after_model_callback=lambda callback_context, llm_response: reply("Reworded."))
    root.model.traces = {}
    return root


def hear(node_input):
    return "Heard."


def lose_connection(callback_context, llm_request):
    raise ConnectionError


@pytest.mark.parametrize("has_plugin", [True, False])
@pytest.mark.parametrize(
    "root",
    [
        untraceable,
        lambda: Echo(name="echo"),
        lambda: Echo(name="echo", before_agent_callback=lambda callback_context: None),
        lambda: Workflow(name="flow", edges=[("START", hear)]),
        lambda: sequence(agent(name="skipped", before_agent_callback=refuse_agent), agent()),
        lambda: agent(lambda request: 1 / 0),
        lambda: agent(before_model_callback=lose_connection),
    ],
)
async def test_no_other_run_is_taken_for_a_guardrails(keep, ann, root, has_plugin):
    with contextlib.suppress(ZeroDivisionError, ConnectionError):
        await say(runner(keep, root(), plugins=None if has_plugin else []), LEEDS)
    assert facts(ann) == [LEEDS]


@pytest.mark.parametrize("deletes_facts", [False, True])
async def test_deleting_a_session_keeps_its_facts_unless_asked(keep, ann, deletes_facts):
    await say(runner(keep, agent()), FACT)
    assert facts(ann) == [FACT]
    await TurnkeepSessionService(keep, delete_derived_facts=deletes_facts).delete_session(**IDS)
    assert (transcript(ann), facts(ann)) == ([], [] if deletes_facts else [FACT])
