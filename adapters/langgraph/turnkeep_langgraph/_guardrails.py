"""Tells from a run's writes that a guardrail refused the user's message.

A refusal is an error that is no outage, a hook's jump to the end, or a reply that no model wrote.
Outside a guardrail's usual hooks, these count only if no chat model was given the message.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import ERROR

from turnkeep import DataError
from turnkeep.kit import block_turns, is_outage, unblock_turns
from turnkeep_langgraph import _conversation, _exit_mode
from turnkeep_langgraph._compat import HOOK_PATHS, MODEL_PATH, DeltaSnapshot, is_agent
from turnkeep_langgraph._conversation import Message
from turnkeep_langgraph._records import CheckpointRecords, Refusal, StoredCheckpoint
from turnkeep_langgraph._run_hooks import was_given_to_model
from turnkeep_langgraph._shapes import as_list, is_from_model

_MARK = "turnkeep_refusal"


def refusal(text: str) -> AIMessage:
    """Return a reply that keeps the user's message before it out of memory.

    It is for a guardrail that cannot be told from an answer, such as a node of your own graph.
    """
    return AIMessage(text, response_metadata={_MARK: True})


def refusal_in(config: RunnableConfig, writes: Mapping[str, Any], path: str) -> Refusal | None:
    """Return the refusal, if any, in the writes of the task with this path."""
    is_hook = path.endswith(HOOK_PATHS)
    if isinstance(error := writes.get(ERROR), BaseException):
        # A subgraph's error reaches the root graph, unless something has dealt with it.
        if is_outage(error) or config["configurable"].get("checkpoint_ns"):
            return None
        return "certain" if is_hook else "unless seen"
    if is_hook and writes.get("jump_to") == "end":
        return "certain"
    if _exit_mode.applies(config["configurable"]):
        return None  # Its replies are filed under the checkpoint from before the run.
    return refusal_by_reply(writes, needs_model=path.endswith(MODEL_PATH) and is_agent(config))


def refusal_by_reply(values: Mapping[str, Any], *, needs_model: bool) -> Refusal | None:
    """Return the refusal, if any, that the last message of a conversation or of a write is."""
    value = values.get(_conversation.channel_of(values))
    reply = next(
        reversed(as_list(value.value if isinstance(value, DeltaSnapshot) else value)), None
    )
    if not isinstance(reply, AIMessage):
        return None
    if reply.response_metadata.get(_MARK):
        return "certain"
    return "unless seen" if needs_model and not is_from_model(reply) else None


def refuse(records: CheckpointRecords, ns: str, checkpoint_id: str, kind: Refusal) -> None:
    """Block the question that a checkpoint ends with, now or when the checkpoint arrives."""
    records.memo.refusals[checkpoint_id] = kind
    records.memo.takes_up = False
    if stored := records.get(ns, checkpoint_id):
        with suppress(DataError):
            _block(records, _conversation.load(records, stored), kind)


def follow(
    records: CheckpointRecords,
    stored: StoredCheckpoint,
    values: Mapping[str, Any],
    parent: StoredCheckpoint | None,
) -> None:
    """Act on a new checkpoint. `parent` is given if a step of a run has led from it.

    An error may be a bug and no refusal, so a question counts again once a later run answers it.
    """
    memo = records.memo
    with suppress(DataError):
        if parent and memo.takes_up:
            now = _conversation.read(records, stored, values)
            since = takewhile(lambda m: not _refs(records, m), reversed(now))
            replies = {message for message in since if message.role == "assistant"}
            if replies and replies.difference(_conversation.load(records, parent)):
                memo.takes_up = False
                asked = next(filter(None, (_refs(records, m) for m in reversed(now))), [])
                unblock_turns(records.draft, asked)
        if kind := memo.refusals.get(stored.id):
            _block(records, _conversation.read(records, stored, values), kind)


def refuse_run(records: CheckpointRecords, ns: str, checkpoint_id: str, kind: Refusal) -> None:
    """Like `refuse`, for the one checkpoint of a whole run, which ends with the refusal itself."""
    if stored := records.get(ns, checkpoint_id):
        with suppress(DataError):
            _block(records, _conversation.load(records, stored)[:-1], kind)


def _block(records: CheckpointRecords, conversation: list[Message], kind: Refusal) -> None:
    # Nodes may have put context of their own after the question.
    unanswered = takewhile(lambda m: m.role not in ("assistant", "tool"), reversed(conversation))
    asked = [message for message in unanswered if _refs(records, message)]
    if kind == "unless seen":
        asked = [each for each in asked[:1] if each.id and not was_given_to_model(each.id)]
    for message in asked:
        block_turns(records.draft, _refs(records, message))


def _refs(records: CheckpointRecords, message: Message) -> list[str]:
    return records.turns.refs_of(message.id, message.text) if message.role == "user" else []
