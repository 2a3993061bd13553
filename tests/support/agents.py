"""One agent on each framework, talking to a `Provider` through the framework's own client.

`hook` holds the options of Turnkeep's prompt hook; with None the agent has Turnkeep's storage
alone. A new object on the same user carries on from the store, as another process would. Imports
wait for the call, since no environment has every framework.
"""

import asyncio
import json

import pytest

from tests.support.providers import clients
from turnkeep.context import DictCodec, Prompter

SYSTEM = "You are a travel assistant. Look things up with your tools, and answer briefly."
SESSION = "trip"


class ToolCrashError(Exception):
    """Raised by a tool to end its run, as a cancellation or a kill would."""


class Agent:
    has_tools = True

    def __init__(self, provider, user, hook, *, tools=(), stream=False, system=SYSTEM):
        self.provider, self.user, self.hook = provider, user, hook
        self.tools, self.stream, self.system = list(tools), stream, system


class Dicts(Agent):
    """A hand-written loop over a provider's SDK, which lets `prepare` keep the receipts."""

    def ask(self, text):
        prompter = Prompter(DictCodec(), **self.hook or {})
        own = prompter.tools(self.user.session(SESSION))
        tools = {tool.__name__: tool for tool in self.tools + own}
        definitions = [self._definition(tool) for tool in tools.values()]
        self._add({"role": "user", "content": text})
        while calls := self._calls(self._step(prompter, definitions)):
            for id, name, arguments in calls:
                self._add(self._result(id, tools[name](**arguments)))

    def edit(self, old, new):
        self._save(json.loads(json.dumps(self._load()).replace(old, new)))

    def _step(self, prompter, definitions):
        messages = self._load()
        if self.hook is not None:
            messages = prompter.prepare(messages, **self._about(definitions))
        return self._add(*self._send(messages, definitions))

    def _about(self, definitions):
        return {
            "user": self.user,
            "session_id": SESSION,
            "system": self.system,
            "tools": definitions,
        }

    def _send(self, messages, definitions):
        options = {"tools": definitions} if definitions else {}
        if key := {"anthropic": "system", "responses": "instructions"}.get(self.provider.dialect):
            options[key] = self.system
        else:
            messages = [{"role": "system", "content": self.system}, *messages]
        return clients.send(self.provider, messages, cache=True, stream=self.stream, **options)

    def _load(self):
        item = self.user.state.get(["chats"], SESSION)
        return item.value["messages"] if item else []

    def _save(self, messages):
        self.user.state.put(["chats"], SESSION, {"messages": messages}, index=False)

    def _add(self, *messages):
        self._save([*self._load(), *messages])
        return messages

    def _definition(self, tool):
        about, schema = {"name": tool.__name__, "description": tool.__doc__}, {"type": "object"}
        if self.provider.dialect == "anthropic":
            return about | {"input_schema": schema}
        function = about | {"parameters": schema}
        is_flat = self.provider.dialect == "responses"
        return {"type": "function"} | (function if is_flat else {"function": function})

    def _calls(self, replies):
        if self.provider.dialect == "anthropic":
            uses = [block for block in replies[0]["content"] if block["type"] == "tool_use"]
            return [(use["id"], use["name"], use["input"]) for use in uses]
        calls = [(item["call_id"], item) for item in replies if "call_id" in item]
        calls += [(call["id"], call["function"]) for call in replies[0].get("tool_calls", ())]
        return [(id, call["name"], json.loads(call["arguments"])) for id, call in calls]

    def _result(self, id, text):
        if self.provider.dialect == "anthropic":
            block = {"type": "tool_result", "tool_use_id": id, "content": text}
            return {"role": "user", "content": [block]}
        if self.provider.dialect == "responses":
            return {"type": "function_call_output", "call_id": id, "output": text}
        return {"role": "tool", "tool_call_id": id, "content": text}


class DictsWithReceipts(Dicts):
    """The same loop, with each receipt kept on its reply."""

    def _step(self, prompter, definitions):
        if self.hook is None:
            return super()._step(prompter, definitions)
        prompt = prompter.build(self._load(), **self._about(definitions))
        first, *rest = self._send(prompt.messages, definitions)
        return self._add(first | {"turnkeep": prompt.receipt}, *rest)


class LangGraph(Agent):
    def _graph(self):
        from langchain.agents import create_agent
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

        from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver

        keep = self.user.keep
        middleware = [AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")]
        middleware += [] if self.hook is None else [TurnkeepMiddleware(keep, **self.hook)]
        return create_agent(
            clients.langchain(self.provider),
            self.tools,
            system_prompt=self.system,
            checkpointer=TurnkeepSaver(keep),
            middleware=middleware,
        )

    @property
    def _config(self):
        return {"configurable": {"thread_id": SESSION, "user_id": self.user.id}}

    def ask(self, text):
        question = {"messages": [{"role": "user", "content": text}]}
        mode = "messages" if self.stream else "updates"
        list(self._graph().stream(question, self._config, stream_mode=mode))

    def edit(self, old, new):
        graph = self._graph()
        edited = [
            message.model_copy(update={"content": message.content.replace(old, new)})
            for message in graph.get_state(self._config).values["messages"]
            if message.type == "human" and old in message.content
        ]
        graph.update_state(self._config, {"messages": edited})


class LlamaIndex(Agent):
    def _memory(self):
        from turnkeep_llamaindex import create_memory

        options = {"recall_tokens": 0} if self.hook is None else self.hook
        return create_memory(self.user, SESSION, token_limit=10**9, **options)

    def ask(self, text):
        from llama_index.core.agent.workflow import FunctionAgent

        memory = self._memory()
        agent = FunctionAgent(
            llm=clients.llamaindex(self.provider, cache=True),
            tools=self.tools + memory.tools,
            system_prompt=self.system,
            streaming=self.stream,
        )

        async def run():
            await agent.run(text, memory=memory)

        asyncio.run(run())

    def edit(self, old, new):
        memory = self._memory()
        messages = memory.get_all()
        for message in messages:
            if message.role == "user":
                message.content = message.content.replace(old, new)
        memory.set(messages)


class PydanticAI(Agent):
    def ask(self, text):
        import pydantic_ai

        from turnkeep_pydantic_ai import TurnkeepCapability

        options = {"recall_tokens": 0} if self.hook is None else self.hook
        agent = pydantic_ai.Agent(
            clients.pydantic_ai(self.provider, cache=True),
            instructions=self.system,
            tools=self.tools,
            capabilities=[TurnkeepCapability(self.user, **options)],
        )

        async def run():
            if not self.stream:
                return await agent.run(text, conversation_id=SESSION)
            async with agent.run_stream(text, conversation_id=SESSION) as result:
                return await result.get_output()

        asyncio.run(run())

    def edit(self, old, new):
        from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages

        from turnkeep_pydantic_ai import TurnkeepConversationStore

        async def run():
            store = TurnkeepConversationStore(self.user)
            conversation = await store.load(SESSION)
            text = Messages.dump_json(conversation.messages).decode().replace(old, new)
            conversation.messages, conversation.new_message_index = (
                Messages.validate_json(text),
                None,
            )
            await store.save(conversation)

        asyncio.run(run())


class OpenAIAgents(Agent):
    def ask(self, text):
        import agents

        from tests.support.openai_agents import run
        from turnkeep_openai_agents import TurnkeepInputFilter, TurnkeepSession

        session = TurnkeepSession(self.user, SESSION)
        hook = None if self.hook is None else TurnkeepInputFilter(session, **self.hook)
        # With no such function, a tool's error ends the run.
        tools = [agents.function_tool(tool, failure_error_function=None) for tool in self.tools]
        model, settings = clients.openai_agents(self.provider, cache=True)
        agent = agents.Agent(
            "agent",
            instructions=self.system,
            model=model,
            model_settings=settings,
            tools=tools + (hook.tools if hook else []),
        )
        config = agents.RunConfig(call_model_input_filter=hook)
        asyncio.run(run(agent, text, session, stream=self.stream, run_config=config))

    def edit(self, old, new):
        from turnkeep_openai_agents import TurnkeepSession

        async def rewrite(session):
            text = json.dumps(await session.get_items()).replace(old, new)
            await session.clear_session()
            await session.add_items(json.loads(text))

        asyncio.run(rewrite(TurnkeepSession(self.user, SESSION)))


class CrewAI(Agent):
    """A conversational flow on its built-in handler, which has no tools."""

    has_tools = False

    def _flow(self):
        from crewai.events.event_listener import event_listener
        from crewai.flow import Flow, persist
        from crewai.flow.conversational import ConversationConfig, ConversationState
        from crewai.memory import Memory

        from turnkeep_crewai import TurnkeepContext, TurnkeepFlowPersistence, TurnkeepStorage

        event_listener.formatter.verbose = False
        llm = clients.crewai(self.provider, stream=self.stream)

        @ConversationConfig(llm=llm, system_prompt=self.system)
        class Chat(Flow[ConversationState]):
            pass

        if self.hook is not None:
            TurnkeepContext(self.user, **self.hook)(Chat)
        persist(TurnkeepFlowPersistence(self.user))(Chat)
        return Chat(memory=Memory(storage=TurnkeepStorage(self.user)), suppress_flow_events=True)

    def ask(self, text):
        self._flow().handle_turn(text, session_id=SESSION)

    def edit(self, old, new):
        from turnkeep_crewai import TurnkeepFlowPersistence

        persistence = TurnkeepFlowPersistence(self.user)
        state = persistence.load_state(SESSION)
        for message in state["messages"]:
            message["content"] = message["content"].replace(old, new)
        persistence.save_state(SESSION, "edit", state)


class ADK(Agent):
    def _runner(self):
        from google.adk.agents import LlmAgent
        from google.adk.agents.context_cache_config import ContextCacheConfig
        from google.adk.apps import App
        from google.adk.runners import Runner

        from turnkeep_adk import TurnkeepPlugin, TurnkeepSessionService

        keep, model = self.user.keep, clients.adk(self.provider)
        agent = LlmAgent(
            name="agent", model=model, instruction=lambda context: self.system, tools=self.tools
        )
        app = App(
            name="travel",
            root_agent=agent,
            plugins=[] if self.hook is None else [TurnkeepPlugin(keep, **self.hook)],
            context_cache_config=ContextCacheConfig(),
        )
        return Runner(
            app=app, session_service=TurnkeepSessionService(keep), auto_create_session=True
        )

    def ask(self, text):
        from google.adk.agents import RunConfig
        from google.genai.types import UserContent

        config = RunConfig(streaming_mode="sse" if self.stream else None)
        ids = {"user_id": self.user.id, "session_id": SESSION}
        try:
            list(self._runner().run(**ids, new_message=UserContent(text), run_config=config))
        except RuntimeError as error:  # ADK wraps what a plugin raises.
            raise error.__cause__ or error from None

    def edit(self, old, new):
        """Events cannot change, so this rewinds and appends edited copies."""
        from google.adk.events import Event, get_active_events

        async def run():
            runner, ids = self._runner(), {"user_id": self.user.id, "session_id": SESSION}
            service = runner.session_service
            events = get_active_events((await service.get_session(app_name="travel", **ids)).events)
            texts = [event.model_dump_json(exclude={"id"}) for event in events]
            first = next(i for i, text in enumerate(texts) if old in text)
            await runner.rewind_async(
                **ids, rewind_before_invocation_id=events[first].invocation_id
            )
            copies = [Event.model_validate_json(text.replace(old, new)) for text in texts[first:]]
            for copy in copies:
                copy.invocation_id += "-edited"
            await service.append_events(await service.get_session(app_name="travel", **ids), copies)

        asyncio.run(run())


AGENTS = Dicts, DictsWithReceipts, LangGraph, LlamaIndex, PydanticAI, OpenAIAgents, CrewAI, ADK


def needs_openai3(agent, dialect):
    return agent is OpenAIAgents or (agent is PydanticAI and dialect != "anthropic")


def pairs(*dialects, agents=AGENTS):
    """Parametrize a test's `agent` and `dialect`, each pair in the environment that can run it."""
    cases = [
        pytest.param(
            agent,
            dialect,
            id=f"{agent.__name__}-{dialect}",
            marks=[pytest.mark.openai3] if needs_openai3(agent, dialect) else [],
        )
        for agent in agents
        for dialect in dialects
    ]
    return pytest.mark.parametrize(("agent", "dialect"), cases)
