"""Each framework takes the plain functions as tools, with their parameters."""

import pytest
from pydantic import BaseModel

from turnkeep import ValidationError
from turnkeep.context import Budget, DictCodec, Prompter


class Task(BaseModel):
    goal: str = ""
    done: list[str] = []


def langchain(function, arguments):
    from langchain_core.tools import tool

    made = tool(function)
    return made.args, made.invoke(arguments)


def llamaindex(function, arguments):
    from llama_index.core.tools import FunctionTool

    made = FunctionTool.from_defaults(function)
    return made.metadata.get_parameters_dict()["properties"], made.call(**arguments).raw_output


def crewai(function, arguments):
    from crewai.tools import tool

    made = tool(function)
    return made.args_schema.model_fields, made.run(**arguments)


def pydantic_ai(function, arguments):
    from pydantic_ai import Tool

    schema = Tool(function).function_schema
    return schema.json_schema["properties"], function(**schema.validator.validate_python(arguments))


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("use", [langchain, llamaindex, crewai, pydantic_ai])
def test_a_framework_takes_the_tools(ann, use):
    session = ann.session("s")
    read, update = Prompter(DictCodec(), budget=Budget(1000), scratchpad=Task).tools(session)

    @session.tools.cached(ttl=60)
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    for _ in range(2):
        parameters, answer = use(double, {"number": 4})
        assert (list(parameters), answer) == (["number"], 8)
    assert session.tools.hits == 1

    parameters, answer = use(read, {"id": "unknown"})
    assert list(parameters) == ["id", "start", "search"]
    assert answer.startswith("No result")

    use(update, {"goal": "Plan"})
    parameters, _ = use(update, {"done": ["Search"]})
    assert list(parameters) == ["goal", "done"]
    assert session.scratchpad(Task).get() == Task(goal="Plan", done=["Search"])


@pytest.mark.backends("sqlite")
def test_decorators_in_the_wrong_order_are_refused(ann):
    from langchain_core.tools import tool

    with pytest.raises(ValidationError, match="below the framework's own decorator"):

        @ann.session("s").tools.cached()
        @tool
        def double(number: int) -> int:
            """Double a number."""
            return 2 * number
