"""Each private name of ADK's that the adapter uses. `test_migrate.py` has its tables."""

from copy import deepcopy

import pytest
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools import AgentTool
from google.genai.types import Part

from tests.adapters.adk.runs import agent, call, content, runner, say
from tests.adapters.adk.test_sessions import samples
from turnkeep.kit import copier
from turnkeep_adk import _compat

pytestmark = pytest.mark.backends("sqlite")


def test_a_sessions_version_is_copied_with_it():
    session = Session(id="chat", app_name="travel", user_id="ann")
    assert _compat.get_version(session) is None
    _compat.set_version(session, "1")
    assert _compat.get_version(deepcopy(session)) == "1"


async def test_a_run_that_a_tool_started_is_told_from_its_caller(keep):
    class Watcher(BasePlugin):
        async def before_model_callback(self, *, callback_context, llm_request):
            invocation = callback_context.get_invocation_context()
            seen.append((_compat.is_in_tool(), _compat.calling_invocation(invocation)))

    seen, root = [], agent(call("helper", request="Go."), tools=[AgentTool(agent(name="helper"))])
    events = await say(runner(keep, root, plugins=[Watcher("watcher")]), "Hello.")
    assert seen == [(False, None), (True, events[0].invocation_id), (False, None)]


async def test_instructions_are_told_from_the_users_contents(keep):
    file = Part.from_bytes(data=b"Rules.", mime_type="text/plain")
    root = agent(static_instruction=content(file), instruction="Be brief.")
    for text in "One.", "Two.":
        await say(runner(keep, root, plugins=[]), text)
    request = root.model.requests[-1]
    added = _compat.instruction_contents(request)
    rest = [each.parts[0].text for each in request.contents if each not in added]
    assert rest == ["One.", "Noted.", "Two."] and file in added[0].parts


def test_a_fast_copy_is_what_pydantics_own_is():
    for event in samples():
        assert copier(event)().__getstate__() == deepcopy(event).__getstate__()
