import uuid

from crewai.flow import Flow, listen, persist
from crewai.flow.conversational import ConversationConfig, ConversationState

from tests.adapters.crewai.flows import booking_class, quiet
from tests.support.contract import OnEveryBackend
from turnkeep_crewai import TurnkeepContext, TurnkeepFlowPersistence


class TestConversationalFlow(OnEveryBackend):
    def run(self, user, session_id, text, model):
        @persist(TurnkeepFlowPersistence(user))
        @TurnkeepContext(user)
        @ConversationConfig()
        class Chat(Flow[ConversationState]):
            def route_turn(self, context):
                return "work"

            @listen("work")
            def answer(self):
                # Tool calls reach later prompts only if the flow appends them.
                while not (answer := model.reply(prompt_of(self))):
                    id, function = uuid.uuid4().hex, {"name": "look_up", "arguments": "{}"}
                    call = {"id": id, "type": "function", "function": function}
                    self.append_message("assistant", None, tool_calls=[call])
                    self.append_message("tool", model.look_up(), tool_call_id=id)
                return answer

        quiet(Chat).handle_turn(text, session_id=session_id)

    def edit(self, user, session_id, text):
        persistence = TurnkeepFlowPersistence(user)
        state = persistence.load_state(session_id)
        state["messages"][0]["content"] = text
        persistence.save_state(session_id, "edit", state)

    def pause(self, user, session_id):
        flow, persistence = booking_class(user), TurnkeepFlowPersistence(user)
        options = {"suppress_flow_events": True}
        flow(persistence=persistence, **options).kickoff({"id": session_id})
        return lambda: flow.from_pending(session_id, persistence, **options).resume("Yes")


def prompt_of(flow):
    return [message.get("content") or "" for message in flow.conversation_messages]
