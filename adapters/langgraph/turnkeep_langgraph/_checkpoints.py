"""LangGraph's checkpoints and writes to and from a thread's records."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.types import RESUME, TASKS
from langgraph.constants import START

from turnkeep import ConflictError, DataError, ValidationError
from turnkeep_langgraph import (
    _ancestry,
    _branches,
    _conversation,
    _exit_mode,
    _guardrails,
    _session,
    _transcripts,
)
from turnkeep_langgraph._compat import (
    DELTA_COUNTERS_KEY,
    INPUT_PATH,
    NODE_PATH,
    RUNTIME_KEY,
    TranscriptRef,
    resume_values,
)
from turnkeep_langgraph._input import MESSAGES, Given, examples_in, with_shorthand
from turnkeep_langgraph._records import (
    PRUNED,
    CheckpointRecords,
    Slot,
    StoredCheckpoint,
    Write,
    pack_writes,
    writes_in,
    writes_key,
)
from turnkeep_langgraph._shapes import as_list
from turnkeep_langgraph._turns import Authorship

SAID_AT_KEY = "__turnkeep_said_at"
"""In `configurable`, dates the turns of a checkpoint that is being migrated."""
VERSION_DIGITS = 32
_AFTER_ANY_ID = "\U0010fffe"
_MAX_TASKS_AHEAD = 1000
_MAX_ANSWERS = 100


class Caller(NamedTuple):
    """What a write means for memory."""

    extract: bool
    speaker: str | None
    given: Given
    """What the caller gave, until the root graph's next checkpoint."""

    def authorship(self, **fields: Any) -> Authorship:
        return Authorship(extract=self.extract, speaker=self.speaker, **fields)


def config_of(thread_id: Any, ns: str, checkpoint_id: str) -> RunnableConfig:
    ids = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": ids}


def thread_is_gone() -> ConflictError:
    return ConflictError(
        "This config points at a checkpoint of a thread that was deleted. To start the thread "
        "again, leave checkpoint_id out."
    )


def read(
    records: CheckpointRecords, stored: StoredCheckpoint, thread_id: Any, *, is_latest: bool = False
) -> CheckpointTuple:
    writes = records.writes(stored.ns, stored.id, is_latest=is_latest)
    loaded = records.load([*stored.slots.values(), *(write.slot for write in writes)], stored.id)
    checkpoint = records.plain.unpack(stored.body)
    checkpoint |= {
        "id": stored.id,
        "channel_values": dict(zip(stored.slots, loaded, strict=False)),
        "channel_versions": _unpack_versions(stored.versions),
        "versions_seen": {
            node: _unpack_versions(v) for node, v in checkpoint["versions_seen"].items()
        },
    }
    return CheckpointTuple(
        config_of(thread_id, stored.ns, stored.id),
        checkpoint,
        records.plain.unpack(stored.metadata),
        config_of(thread_id, stored.ns, stored.parent_id) if stored.parent_id else None,
        [
            (write.task_id, write.channel, value)
            for write, value in zip(writes, loaded[len(stored.slots) :], strict=True)
        ],
    )


def write(
    records: CheckpointRecords,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    caller: Caller,
    *,
    chose_parent: bool,
) -> None:
    """Store a checkpoint. A channel that has not changed keeps its parent's slot.

    `chose_parent` says that the caller named the parent, so a new branch is a fork and no race.
    """
    configurable, checkpoint_id = config["configurable"], checkpoint["id"]
    ns, parent_id = configurable.get("checkpoint_ns", ""), configurable.get("checkpoint_id") or None
    parent = records.get(ns, parent_id) if parent_id else None
    if parent_id and parent is None and not ns and records.view.get(PRUNED) is None:
        raise thread_is_gone()
    _index_messages(records, ns, parent_id)

    source = None if ns else metadata.get("source")
    authorship = records.turns.authorship = caller.authorship(
        answers=records.memo.answers, said_at=configurable.get(SAID_AT_KEY)
    )
    values = dict(checkpoint["channel_values"])
    if _exit_mode.applies(configurable):
        values = _exit_mode.conversation_first(values)
        authorship.answers = [*authorship.answers, *_texts(resume_values(configurable))]
        if source:
            _expect_input(records, caller.given, checkpoint["channel_versions"])
        records.memo.input_saved &= not source
    if source in ("input", "update"):
        authorship.typed = "all"
    if authorship.typed != "none":
        given = values.get(START) if source == "input" else values
        channels = checkpoint["channel_versions"]
        authorship.examples |= examples_in(given, channels, is_input=source == "input")
        if source == "input" and type(given) is dict and records.memo.codec.serde is None:
            values[START] = {name: with_shorthand(name, value) for name, value in given.items()}

    if not ns:
        _session.note_channels(records, checkpoint)
    turns, pointers = records.turns, dict[str, list[str]]()
    turns.aside = bool(ns)
    values |= _transcripts.write(records, ns, checkpoint_id, parent, values, new_versions)
    versions = _pack_versions(checkpoint["channel_versions"])
    slots = _unchanged(parent, versions, new_versions) if parent else {}
    for channel, value in values.items():
        if channel not in slots:
            authorship.input_of = checkpoint_id if source == "input" and channel == START else None
            turns.aside, turns.saved = _session.is_aside(records, ns, channel), None
            if channel == START:
                _session.save_conversation_first(records, value)
            slots[channel] = records.save(value, channel, checkpoint_id, parent_id)
            if turns.saved is not None:
                pointers[channel] = turns.saved

    body: dict[str, Any] = dict(checkpoint)
    del body["id"], body["channel_values"], body["channel_versions"]
    body["versions_seen"] = {
        node: _pack_versions(v) for node, v in checkpoint["versions_seen"].items()
    }
    packed = records.plain.pack(body, "checkpoint")
    about = records.plain.pack(get_checkpoint_metadata(config, metadata), "metadata")
    stored = StoredCheckpoint(ns, checkpoint_id, parent_id, packed, about, versions, slots)
    records.put(stored)

    values = checkpoint["channel_values"]
    if parent and source == "input":
        _branches.drop_unfinished_edits(records, parent, stored, values)
    may_fork = not ns and (chose_parent or source == "fork")
    if may_fork and (left := records.latest("")) and parent_id != left.id < checkpoint_id:
        # A branch that can no longer be read is no reason to refuse a way back from it.
        with suppress(DataError):
            now = _conversation.read_items(records, stored, values)
            # A replay from before a run's first step says that run's input again.
            now = _conversation.with_input(now, values) if source == "fork" else now
            _branches.follow_fork(records, left, now)
            _session.follow_fork(records, left, now)
    elif not ns:
        is_whole_run = _exit_mode.applies(configurable)
        _session.follow_step(records, parent, stored, values, pointers, is_whole_run=is_whole_run)
        if parent and (is_whole_run or source != "loop"):
            _branches.follow_removals(records, parent, caller.given)
        if parent and is_whole_run:
            # It may have trimmed and grown, which would look like a rollback.
            _branches.note_wordings(records, parent, values)
        elif parent:
            _branches.follow_step(records, parent, stored, values, by_caller=source == "update")
    if source in ("input", "fork"):
        _branches.follow_input(records, stored, values)
    elif source == "loop":
        _branches.follow_repeated_edits(records, stored, values)
    _guardrails.follow(records, stored, values, parent if source == "loop" else None)
    if not ns:
        _branches.note_end(records, checkpoint_id, values)
        _session.note_checkpoint(records, checkpoint_id)


def write_root_turns(records: CheckpointRecords, state: Mapping[str, Any], caller: Caller) -> None:
    """Store the root graph's new messages, ahead of a subgraph that saves before it does."""
    _index_messages(records, "", None)
    authorship = caller.authorship(answers=records.memo.answers, examples=examples_in(state))
    records.turns.authorship = authorship
    _expect_input(records, caller.given, state)
    records.memo.has_messages |= MESSAGES in state
    for channel, value in state.items():
        records.turns.aside = _session.is_aside(records, "", channel)
        # The root graph's own checkpoint reports it, if the value is still there by then.
        with suppress(ValidationError):
            records.values.pack(value, channel)
    records.memo.input_saved = authorship.typed == "none"


def _expect_input(records: CheckpointRecords, given: Given, channels: Collection[str]) -> None:
    """Say which of the messages are the user's, in a run that does not save its input."""
    if not (records.memo.input_saved or (given.is_silent and MESSAGES in channels)):
        authorship = records.turns.authorship
        authorship.typed, authorship.given = "first", [*given.texts]
        authorship.examples.update(given.examples)


def _unchanged(
    parent: StoredCheckpoint, versions: Mapping[str, Any], new_versions: ChannelVersions
) -> dict[str, Slot]:
    return {
        channel: slot
        for channel, slot in parent.slots.items()
        if channel in versions
        and channel not in new_versions
        and versions[channel] == parent.versions.get(channel)
    }


def write_task(
    records: CheckpointRecords,
    config: RunnableConfig,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
    caller: Caller,
) -> None:
    """Store a task's writes. The first of an ordinary write stands; the last of a special one."""
    configurable = config["configurable"]
    ns, checkpoint_id = configurable.get("checkpoint_ns", ""), configurable["checkpoint_id"]
    _index_messages(records, ns, checkpoint_id)

    note_answers(records, [value for channel, value in writes if channel == RESUME])
    is_input = not ns and task_path.endswith(INPUT_PATH)
    if is_input and _exit_mode.applies(configurable):
        records.memo.input_saved = True
    # `update_state` has no runtime, and a `Command`'s update has no task.
    from_caller = not ns and (RUNTIME_KEY not in configurable or not task_path)
    authorship = records.turns.authorship = caller.authorship(
        typed="all" if is_input or (from_caller and NODE_PATH not in task_path) else "none",
        answers=records.memo.answers,
        input_of=checkpoint_id if is_input else None,
        said_at=configurable.get(SAID_AT_KEY),
    )
    given = dict(writes) if authorship.typed == "all" else {}
    if given:
        stored = None if is_input or MESSAGES in given else records.get(ns, checkpoint_id)
        authorship.examples = examples_in(
            given, stored.versions if stored else (), is_input=is_input
        )
        if records.memo.codec.serde is None:
            writes = [(channel, with_shorthand(channel, value)) for channel, value in writes]

    records.memo.has_messages |= not ns and any(channel == MESSAGES for channel, _ in writes)
    key = writes_key(ns, checkpoint_id, task_id)
    earlier = writes_in(key, data) if (data := records.view.get(key)) else []
    merged = {write.idx: write for write in earlier}
    for position, (channel, value) in enumerate(writes):
        idx = WRITES_IDX_MAP.get(channel, position)
        if channel == TASKS and task_path:
            # A `Send` follows a task's own writes, and it is an edge that made it.
            authorship.typed = "none"
        if idx < 0 or idx not in merged:
            records.turns.aside = _session.is_aside(records, ns, channel)
            slot = records.save(value, channel, checkpoint_id, None)
            merged[idx] = Write(task_path, task_id, idx, channel, slot)
    if list(merged.values()) != earlier:
        records.draft.put(key, pack_writes(merged.values()))

    _branches.note_writes(records, writes)
    if not ns:
        _session.note_task(records, checkpoint_id, task_id, writes)
    is_update = MESSAGES in given and RUNTIME_KEY not in configurable
    if is_update and caller.given.removals and caller.given.texts:
        _session.follow_update(records, checkpoint_id, given[MESSAGES])
    for message in as_list(given.get(MESSAGES, [])) if not is_input else ():
        records.turns.reinstate(message)


def note_answers(records: CheckpointRecords, values: list[Any]) -> None:
    """Note what the user answered to interrupts, for a node may make a message of it."""
    records.memo.answers += _texts(values)
    del records.memo.answers[:-_MAX_ANSWERS]


def _index_messages(records: CheckpointRecords, ns: str, checkpoint_id: str | None) -> None:
    """Load the newest messages unless a read has, so that a write does not store them again."""
    if records.memo.indexed:
        return
    records.memo.indexed = True
    if records.view.revision is None:
        return
    addressed = records.get(ns, checkpoint_id) if checkpoint_id else None
    for stored in (records.latest(""), addressed):
        if stored is not None:
            # What cannot be read is stored again, which is no reason to refuse a write.
            with suppress(DataError):
                found = read(records, stored, None)
                deltas = found.metadata.get(DELTA_COUNTERS_KEY) or {}
                _ancestry.history(records, stored, deltas)
                for value in found.checkpoint["channel_values"].values():
                    if isinstance(value, TranscriptRef):
                        _transcripts.read(records, stored.ns, value)
    if checkpoint_id:
        # Writes may have got ahead of the checkpoints that are still to come.
        ahead = records.writes_between(ns, checkpoint_id, _AFTER_ANY_ID, limit=_MAX_TASKS_AHEAD)
        with suppress(DataError):
            for owner_id, writes in ahead:
                records.load([write.slot for write in writes], owner_id)


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth < 6 and isinstance(value, list | tuple | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child, depth + 1)
    elif depth < 6 and hasattr(value, "content"):
        yield from _texts(value.content, depth + 1)


def _pack_versions(versions: Mapping[str, Any]) -> dict[str, Any]:
    """Store this saver's own versions as bytes, without their many leading zeros."""
    return {
        channel: v.lstrip("0").encode()
        if isinstance(v, str) and len(v) == VERSION_DIGITS and v.isdigit()
        else v
        for channel, v in versions.items()
    }


def _unpack_versions(versions: Mapping[str, Any]) -> ChannelVersions:
    return {
        channel: v.decode().zfill(VERSION_DIGITS) if isinstance(v, bytes) else v
        for channel, v in versions.items()
    }
