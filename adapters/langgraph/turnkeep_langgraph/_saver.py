"""The checkpointer."""

from __future__ import annotations

import copy
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Hashable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any, Self

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from turnkeep import ConflictError, Draft, Keep, ValidationError, View, async_twin
from turnkeep.kit import (
    DirectoryExchange,
    SharedCache,
    as_id,
    check_keep,
    checks_flags,
    retry_stale_reads,
)
from turnkeep_langgraph import (
    _ancestry,
    _branches,
    _checkpoints,
    _compat,
    _exit_mode,
    _guardrails,
    _listing,
    _run_hooks,
    _session,
    _transcripts,
)
from turnkeep_langgraph._checkpoints import SAID_AT_KEY, Caller
from turnkeep_langgraph._compat import DELTA_COUNTERS_KEY, DURABILITY_KEY, Transcript, TranscriptRef
from turnkeep_langgraph._exit_mode import Task, run_and_checkpoint, run_of
from turnkeep_langgraph._input import Given
from turnkeep_langgraph._owner import Threads, UserOption, is_in_run
from turnkeep_langgraph._records import (
    CHECKPOINTS,
    PRUNED,
    WRITES,
    CheckpointRecords,
    Refusal,
    StoredCheckpoint,
)
from turnkeep_langgraph._values import SerdeOptions

_MAX_RUNS = 4096


class TurnkeepSaver(BaseCheckpointSaver[str]):
    """A checkpointer, sync and async, that stores each message once, as a turn of history.

    Args:
        keep: Where to store. The saver never closes it.
        user: Who owns a thread, or a function from a call's config to that user or None. By
            default `configurable.user_id`, else the `user_id` of the runtime context. The first
            write fixes the owner; later calls may name nobody, and another user gets
            `OwnershipError`.
        exclusive: Of two runs that overlap on a thread, make the later writer raise
            `ConflictError` rather than fork. Naming a `checkpoint_id` still forks.
        extract: False keeps the transcript but forms no memories from it.
        delete_derived_facts: Whether `delete_thread` also removes the facts that rest on it alone.
        serde: A serializer of your own, such as `EncryptedSerializer`. No message text is then
            stored outside it, so there is no extraction or message search.
    """

    @checks_flags
    def __init__(
        self,
        keep: Keep,
        *,
        user: UserOption = None,
        exclusive: bool = False,
        extract: bool = True,
        delete_derived_facts: bool = False,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self.keep = check_keep(keep)
        self._threads = Threads(keep, user)
        self._exclusive = exclusive
        self._extract = extract
        self._delete_derived_facts = delete_derived_facts
        self._allowed: frozenset[tuple[str, ...]] | None = frozenset() if _compat.STRICT else None
        # For each read of a checkpoint by its id, which was the newest then if `exclusive` asks.
        self._newest_at_fork: SharedCache[Hashable, str] = SharedCache(_MAX_RUNS)
        self._delta_writes, self._root_states = _exit_mode.DeltaWrites(), _exit_mode.RootStates()
        self._inputs: SharedCache[Hashable, Given] = SharedCache(_MAX_RUNS)
        # A write to one of these is the last of its run, or the next checkpoint waits for it.
        self._urgent_channels = set(WRITES_IDX_MAP)
        _run_hooks.watch(runs=keep.batch)

    @retry_stale_reads
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return a checkpoint, by default the newest. Raise `DataError` if it cannot be rebuilt."""
        configurable = config.get("configurable", {})
        ns, checkpoint_id = configurable.get("checkpoint_ns", ""), configurable.get("checkpoint_id")
        exchange, starts_run = self._threads.exchange(config), is_in_run(config) and not ns
        exchange.refresh()
        if ns and _exit_mode.applies(configurable):
            self._root_states.note(configurable)
        if starts_run:
            if checkpoint_id and not exchange.exists():
                raise _checkpoints.thread_is_gone()
            _run_hooks.hold_until_run_ends(exchange)
            self._note_input(config, _run_hooks.input_of_run())
        if not exchange.exists():
            return None
        with exchange.read() as view:
            records = self._records(view)
            records.memo.input_saved &= not starts_run
            stored = records.get(ns, checkpoint_id) if checkpoint_id else records.latest(ns)
            if stored is None:
                if starts_run and checkpoint_id and view.get(PRUNED) is None:
                    raise _checkpoints.thread_is_gone()
                return None
            if checkpoint_id and not ns:
                newest = (records.latest("") if self._exclusive else None) or stored
                self._newest_at_fork.put(run_and_checkpoint(config), newest.id)
            records.memo.indexed |= not ns
            thread_id = configurable["thread_id"]
            found = _checkpoints.read(records, stored, thread_id, is_latest=not checkpoint_id)
            if not ns:
                _branches.note_end(records, stored.id, found.checkpoint["channel_values"])
                _session.note_channels(records, found.checkpoint)
                is_paused = any(write[1] == INTERRUPT for write in found.pending_writes or ())
                records.memo.may_wait = is_paused or bool(checkpoint_id)
            if starts_run:
                has_next = any(map(_compat.is_trigger, found.checkpoint["channel_values"]))
                records.memo.takes_up = has_next or bool(found.pending_writes)
                records.memo.refusals.pop(stored.id, None)
                if _exit_mode.applies(configurable):
                    earlier = [w[2] for w in found.pending_writes or () if w[1] == RESUME]
                    answer = getattr(_run_hooks.input_of_run(), "resume", None)
                    _checkpoints.note_answers(records, [*earlier, answer])
            return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints, newest first. With no thread id it reads every thread."""
        if limit is None or limit > 0:
            before_id = (get_checkpoint_id(before) or None) if before else None
            yield from _listing.newest_first(
                self._threads, self._records, config or {}, filter or {}, before_id, limit
            )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint.

        Raise `ValidationError`, with its path, for a value that cannot be stored, and
        `ConflictError` if the parent's thread was deleted or, with `exclusive`, has moved on.
        """
        configurable = config.get("configurable", {})
        ns, parent_id = configurable.get("checkpoint_ns", ""), configurable.get("checkpoint_id")
        exchange, exclusive = self._threads.exchange(config), self._exclusive and not ns
        appends = _transcripts.appends(checkpoint["channel_values"])
        self._urgent_channels.update(metadata.get(DELTA_COUNTERS_KEY) or ())
        refusal = None
        if _exit_mode.applies(configurable):
            new = {n: v for n, v in checkpoint["channel_values"].items() if n in new_versions}
            for task in self._catch_up(exchange, config):
                new |= task.writes
            refusal = _guardrails.refusal_by_reply(new, needs_model=_compat.is_agent(config))
        if parent_id and not exchange.exists():
            raise _checkpoints.thread_is_gone()
        caller = self._caller(config)
        if not ns and checkpoint["channel_versions"]:
            self._inputs.pop(run_of(config))
        forked_at = self._newest_at_fork.get(run_and_checkpoint(config))
        # Another saver did not record why a thread branched, and a fork is the likelier reason.
        chose_parent = forked_at is not None or SAID_AT_KEY in configurable

        def change(draft: Draft) -> None:
            records = self._records(draft)
            latest = records.latest("") if exclusive else None
            if latest and latest.id not in (parent_id, checkpoint["id"], forked_at):
                raise ConflictError(
                    f"Another run has written to thread {exchange.session_id!r} since this one "
                    "read it. Run it again to build on the newest checkpoint."
                )
            _checkpoints.write(
                records,
                config,
                checkpoint,
                metadata,
                new_versions,
                caller,
                chose_parent=chose_parent,
            )

        exchange.submit(
            change,
            key=(CHECKPOINTS, ns),
            exclusive=exclusive or appends,
            # The graph forks a transcript by catching this call's conflict, so it cannot be held.
            through=appends or configurable.get(DURABILITY_KEY) == "sync",
        )
        if refusal:
            self._refuse(exchange, _guardrails.refuse_run, ns, checkpoint["id"], refusal)
        return _checkpoints.config_of(configurable["thread_id"], ns, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store a task's writes, which may arrive before their checkpoint."""
        exchange = self._threads.exchange(config, fresh=True)
        task = Task(config, list(writes), task_id, task_path)
        durability = config["configurable"].get(DURABILITY_KEY)
        if not is_in_run(config):
            self._note_input(config, dict(task.writes))
        if refusal := _guardrails.refusal_in(config, dict(task.writes), task_path):
            ids = config["configurable"]
            ns, checkpoint_id = ids.get("checkpoint_ns", ""), ids["checkpoint_id"]
            self._refuse(exchange, _guardrails.refuse, ns, checkpoint_id, refusal)
        if durability == "exit" and self._delta_writes.hold(task, lambda: self._next_step(config)):
            return
        is_urgent = any(channel in self._urgent_channels for channel, _ in task.writes)
        caller = self._caller(config)
        exchange.submit(
            lambda draft: _checkpoints.write_task(self._records(draft), *task, caller),
            key=(WRITES, task_id),
            through=durability == "sync",
            # The step's checkpoint is about to follow, and the two can share a commit.
            linger=is_in_run(config) and not is_urgent,
        )

    def _refuse(
        self,
        exchange: DirectoryExchange,
        refuse: Callable[[CheckpointRecords, str, str, Refusal], None],
        ns: str,
        checkpoint_id: str,
        kind: Refusal,
    ) -> None:
        # The key keeps it out of its checkpoint's commit, in which it could not read that.
        exchange.submit(
            lambda draft: refuse(self._records(draft), ns, checkpoint_id, kind),
            key=(CHECKPOINTS, ns),
        )

    def _caller(self, config: RunnableConfig) -> Caller:
        given = self._inputs.get(run_of(config)) or Given()
        return Caller(self._extract, self._threads.speaker(config), given)

    def _note_input(self, config: RunnableConfig, value: Any) -> None:
        self._inputs.put(run_of(config), given := Given.of(value))
        _run_hooks.note_unseen(given.ids)

    def _save_edit(self, config: RunnableConfig, message: BaseMessage) -> None:
        """Store a redaction now. The graph does not wait for its own write of it to finish."""
        exchange = self._threads.exchange(config, fresh=True)

        def change(draft: Draft) -> None:
            turns = self._records(draft).turns
            turns.authorship.extract = self._extract
            turns.save(message)

        with exchange.read() as view:
            is_unsaved = self._records(view).turns.is_unsaved_edit(message)
        if is_unsaved:
            exchange.submit(change)

    def _next_step(self, config: RunnableConfig) -> int | None:
        ids, exchange = config["configurable"], self._threads.exchange(config)
        if not exchange.exists():
            return None
        with exchange.read() as view:
            records = self._records(view)
            stored = records.get(ids.get("checkpoint_ns", ""), ids["checkpoint_id"])
            return records.plain.unpack(stored.metadata).get("step", 0) + 1 if stored else None

    def _catch_up(self, exchange: DirectoryExchange, config: RunnableConfig) -> Sequence[Task]:
        """Under `durability="exit"`, store what came before this checkpoint. Return its tasks."""
        configurable, tasks = config["configurable"], self._delta_writes.release(config)
        root = self._root_states.state(configurable) if configurable.get("checkpoint_ns") else {}
        caller = self._caller(config)

        def change(draft: Draft) -> None:
            records = self._records(draft)
            if root:
                _checkpoints.write_root_turns(records, root, caller)
            for task in tasks:
                _checkpoints.write_task(records, *task, caller)

        if root or tasks:
            exchange.submit(change)
        return tasks

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread's checkpoints and transcript. The id can then be used again."""
        if thread := self._threads.directory.find(as_id(thread_id, "thread_id")):
            thread.delete(delete_derived_facts=self._delete_derived_facts)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its transcript. The copy has the same owner and outlives it."""
        source = as_id(source_thread_id, "source_thread_id")
        self._threads.directory.copy(source, as_id(target_thread_id, "target_thread_id"))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's newest checkpoint and the transcript, or `"delete"` the threads."""
        if strategy not in ("keep_latest", "delete"):
            raise ValidationError("strategy must be 'keep_latest' or 'delete'")
        for thread_id in _ids(thread_ids, "thread_ids"):
            if strategy == "delete":
                self.delete_thread(thread_id)
            elif thread := self._threads.directory.find(thread_id):
                thread.update(lambda draft: _ancestry.remove(self._records(draft), _superseded))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints of these runs, reading every thread. Transcripts stay."""
        if not (wanted := set(_ids(run_ids, "run_ids"))):
            return

        def change(draft: Draft) -> None:
            records = self._records(draft)

            def of_the_runs(stored: StoredCheckpoint) -> bool:
                return str(records.plain.unpack(stored.metadata).get("run_id", "")) in wanted

            _ancestry.remove(records, lambda everything: [*filter(of_the_runs, everything)])

        for thread in self._threads.directory.all():
            thread.update(change)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        """Return a `TranscriptChannel`'s entries up to `ref.head`."""
        if not (exchange := self._threads.exchange(config)).exists():
            raise ValidationError(f"Transcript {ref.transcript_id} is of no stored thread")
        with exchange.read() as view:
            ns = config["configurable"].get("checkpoint_ns", "")
            return _transcripts.read(self._records(view), ns, ref)

    @retry_stale_reads
    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return what rebuilds each `DeltaChannel`, even where its ancestors were pruned."""
        if channels and (exchange := self._threads.exchange(config)).exists():
            ns, wanted = config["configurable"].get("checkpoint_ns", ""), get_checkpoint_id(config)
            with exchange.read() as view:
                records = self._records(view)
                if stored := records.get(ns, wanted) if wanted else records.latest(ns):
                    return _ancestry.history(records, stored, channels)
        return {channel: DeltaChannelHistory(writes=[]) for channel in channels}

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Return a version that sorts after `current`, whichever saver wrote that."""
        if isinstance(current, int | float):
            return current + 1
        number = 0 if current is None else int(current.partition(".")[0])
        return str(number + 1).zfill(_checkpoints.VERSION_DIGITS)

    def with_allowlist(
        self, extra_allowlist: Collection[tuple[str, ...]]
    ) -> BaseCheckpointSaver[str]:
        """Return a copy that rebuilds only LangGraph's safe types and these classes."""
        if self._own_serde is not None:
            return super().with_allowlist(extra_allowlist)
        clone = copy.copy(self)
        clone._allowed = (self._allowed or frozenset()).union(extra_allowlist)
        return clone

    # Mypy holds an assigned method to the base class's `self`.
    aget_tuple = async_twin(get_tuple)  # type: ignore[arg-type]
    aput = async_twin(put)  # type: ignore[arg-type]
    aput_writes = async_twin(put_writes)  # type: ignore[arg-type]
    adelete_thread = async_twin(delete_thread)  # type: ignore[arg-type]
    acopy_thread = async_twin(copy_thread)  # type: ignore[arg-type]
    aprune = async_twin(prune)  # type: ignore[arg-type]
    adelete_for_runs = async_twin(delete_for_runs)  # type: ignore[arg-type]
    aget_transcript = async_twin(get_transcript)  # type: ignore[arg-type]
    aget_delta_channel_history = async_twin(get_delta_channel_history)  # type: ignore[arg-type]

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while (item := await async_twin(next)(found, None)) is not None:
            yield item

    @property
    def _own_serde(self) -> SerializerProtocol | None:
        return None if self.serde is BaseCheckpointSaver.serde else self.serde

    def _records(self, view: View) -> CheckpointRecords:
        serde = self._own_serde
        return CheckpointRecords(
            view, SerdeOptions(serde, self._allowed if serde is None else None)
        )

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"TurnkeepSaver({self.keep!r})"


def _superseded(newest_first: list[StoredCheckpoint]) -> list[StoredCheckpoint]:
    latest = {stored.ns: stored.id for stored in reversed(newest_first)}
    return [stored for stored in newest_first if stored.id != latest[stored.ns]]


def _ids(values: Sequence[str], what: str) -> list[str]:
    if isinstance(values, str):
        raise ValidationError(f"{what} must be a list of ids, not one string")
    return [as_id(value, f"{what}[{i}]") for i, value in enumerate(values)]
