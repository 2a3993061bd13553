"""Which part of a caller's input is the conversation, and so may hold the user's own words."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import RemoveMessage
from langgraph.types import Command

from turnkeep_langgraph._shapes import (
    as_list,
    id_of,
    is_example,
    is_from_model,
    is_message,
    is_pair,
    role_of,
    text_of,
)
from turnkeep_langgraph._values import Shorthand

MESSAGES = "messages"


def fields_of(values: Any) -> Mapping[str, Any]:
    """Return an input or a state by channel, whether it is a mapping or an object."""
    return values if isinstance(values, Mapping) else getattr(values, "__dict__", {})


class Given(NamedTuple):
    """What a caller gave for `messages`, noted before a reducer or a node can change it."""

    ids: Sequence[str] = ()
    texts: Sequence[str] = ()
    """Of the user's own messages."""
    examples: Collection[str] = ()
    removals: Sequence[RemoveMessage] = ()
    is_silent: bool = False
    """Whether it is certain that the caller gave no message."""

    @classmethod
    def of(cls, given: Any) -> "Given":
        given = given.update if isinstance(given, Command) else given
        items = as_list(fields_of(given).get(MESSAGES, []))
        items = [("user", item) if isinstance(item, str) else item for item in items]
        examples = examples_in({MESSAGES: items}, is_input=True)
        said = (m for m in items if (is_message(m) or is_pair(m)) and role_of(m) == "user")
        return cls(
            ids=[*filter(None, map(id_of, items))],
            texts=[text for text in map(text_of, said) if text and text not in examples],
            examples=examples,
            removals=[item for item in items if isinstance(item, RemoveMessage)],
            is_silent=given is None or (isinstance(given, Mapping) and not items),
        )


def message_lists(values: Any) -> dict[str, list[Any]]:
    """Return the messages of each channel that holds some."""
    return {name: found for name, value in fields_of(values).items() if (found := _in(value))}


def examples_in(values: Any, channels: Collection[str] = (), *, is_input: bool = False) -> set[str]:
    """Return the texts of the human messages that are few-shots, in the conversation or outside it.

    The conversation is the channel `messages`. In a graph with none among `values` and `channels`,
    it is each list that ends with a human message, or else every list.
    """
    fields, lists = fields_of(values), message_lists(values)
    if MESSAGES in fields or MESSAGES in channels:
        main = [lists.get(MESSAGES, [])]
    else:
        main = [one for one in lists.values() if role_of(one[-1]) == "user"] or [*lists.values()]
    return _human_texts(lists.values()) - _human_texts([_typed(one, is_input) for one in main])


def _typed(messages: list[Any], is_input: bool) -> list[Any]:
    """Leave out the messages that are marked as examples, and the exchanges of a prompt template.

    A template opens with a system message, and its replies were written by hand.
    """
    replies = [i for i, message in enumerate(messages) if role_of(message) == "assistant"]
    is_template = is_input and replies and role_of(messages[0]) == "system"
    if is_template and not any(is_from_model(messages[i]) for i in replies):
        messages = messages[replies[-1] :]
    return [message for message in messages if not is_example(message)]


def with_shorthand(channel: str, value: Any) -> Any:
    """Mark the strings that a caller gave for `messages`, which a `DeltaChannel` saves as given."""
    if channel == MESSAGES and (is_pair(value) or str in map(type, as_list(value))):
        return Shorthand(value)
    return value


def _in(value: Any) -> list[Any]:
    items = as_list(value)
    if not items or not (is_message(items[0]) or is_pair(items[0])):
        return []
    return [item for item in items if is_message(item) or is_pair(item)]


def _human_texts(lists: Collection[list[Any]]) -> set[str]:
    return {text_of(message) for one in lists for message in one if role_of(message) == "user"}
