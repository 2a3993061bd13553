import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command, interrupt

from tests.adapters.langgraph.graphs import agent, chat, on, say
from tests.support.contract import OnEveryBackend
from turnkeep.kit.testing import ScriptedModel
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver


class Model(BaseChatModel):
    script: ScriptedModel

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        answer = self.script.reply(message.text for message in messages)
        calls = [] if answer else [{"name": "look_up", "args": {}, "id": uuid.uuid4().hex}]
        message = AIMessage(answer or "", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


class TestAgent(OnEveryBackend):
    def run(self, user, session_id, text, model):
        graph = create_agent(
            Model(script=model),
            [model.look_up],
            checkpointer=TurnkeepSaver(user.keep),
            middleware=[TurnkeepMiddleware(user.keep)],
        )
        config = {"configurable": {"thread_id": session_id, "user_id": user.id}}
        graph.invoke({"messages": [{"role": "user", "content": text}]}, config)

    def edit(self, user, session_id, text):
        graph, config = agent(TurnkeepSaver(user.keep)), on(session_id, user.id)
        first = graph.get_state(config).values["messages"][0]
        graph.update_state(config, {"messages": [first.model_copy(update={"content": text})]})

    def pause(self, user, session_id):
        graph = chat(TurnkeepSaver(user.keep), lambda state: {"value": interrupt("Book it?")})
        graph.invoke(say("Book it."), on(session_id, user.id))
        return lambda: graph.invoke(Command(resume="Yes."), on(session_id, user.id))
