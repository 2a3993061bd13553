"""A crew whose kickoffs are exchanges with a user."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, cast
from uuid import uuid4

from crewai import Crew
from crewai.hooks import HookAborted, InterceptionPoint, LLMCallHookContext, ToolCallHookContext
from crewai.hooks.contexts import InputContext, StepContext
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.tools import BaseTool
from pydantic import PrivateAttr

from turnkeep import ConflictError, Draft, User, ValidationError, async_twin
from turnkeep.context import DictCodec, OnRecall, OnRecallError, Prompter, escape_markers
from turnkeep.kit import Exchange, UserOption, as_id, check_user, checks_flags, resolve_user
from turnkeep_crewai._compat import BLOCKED, added_hooks
from turnkeep_crewai._tool import as_tool
from turnkeep_crewai._tool_calls import add_tool_calls

# Apart from flows' threads, so that a reset leaves their states alone.
SOURCE = "crewai-kickoff"


class _Options(NamedTuple):
    user: UserOption
    input: str
    session_id: str | Callable[[], str] | None
    prompter: Prompter[Any]


class TurnkeepCrew(Crew):
    """A `Crew` that keeps each kickoff as history, and tells its agents what memory holds.

    Args:
        user: A `User`, or a function with no arguments that returns the current one.
        input: The key of `inputs` that holds the user's own words.
        session_id: The history session, or a function with no arguments that returns it. By
            default each kickoff is a session of its own.

    The recall options are those of `Prompter`, and any others are `Crew`'s.
    """

    _options: _Options = PrivateAttr()
    _kickoff: "_Kickoff | None" = PrivateAttr(default=None)
    _running: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    @checks_flags
    def __init__(
        self,
        *,
        user: UserOption,
        input: str,
        session_id: str | Callable[[], str] | None = None,
        recall_tokens: int = 200,
        quotes: bool = True,
        shared: Sequence[User] = (),
        memory_tools: bool = False,
        on_recall: OnRecall | None = None,
        on_recall_error: OnRecallError = "raise",
        **fields: Any,
    ) -> None:
        prompter = Prompter(
            DictCodec(),
            recall_tokens=recall_tokens,
            quotes=quotes,
            shared=shared,
            memory_tools=memory_tools,
            on_recall=on_recall,
            on_recall_error=on_recall_error,
        )
        super().__init__(**fields)
        self._options = _Options(check_user(user), input, session_id, prompter)

    # CrewAI's other kickoffs call one of these two, and so does a stream once it is read.
    def kickoff(self, *args: Any, **kwargs: Any) -> Any:
        if self.stream:
            return super().kickoff(*args, **kwargs)
        with self._alone() as run:
            try:
                with run.watching():
                    run.output = super().kickoff(*args, **kwargs)
            finally:
                run.finish()
        return run.output

    async def akickoff(self, *args: Any, **kwargs: Any) -> Any:
        if self.stream:
            return await super().akickoff(*args, **kwargs)
        with self._alone() as run:
            try:
                with run.watching():
                    run.output = await super().akickoff(*args, **kwargs)
            finally:
                await async_twin(run.finish)()
        return run.output

    @classmethod
    def from_checkpoint(cls, config: CheckpointConfig) -> Crew:
        """Return a plain `Crew`, because a checkpoint holds no connection."""
        return Crew.from_checkpoint(config)

    def copy(self) -> Self:  # type: ignore[override]
        """Return a deep copy that has the same user and options."""
        # `Crew.copy` names its own class, and for-each kickoffs run on its copies.
        copied = self.model_copy()
        copied.__setstate__(super().copy().__getstate__())
        copied._options, copied._kickoff, copied._running = self._options, None, threading.Lock()
        return copied

    @checks_flags
    def reset_memories(self, command_type: str, *, delete_derived_facts: bool = False) -> None:
        """Reset as `Crew` does, which leaves history and facts alone.

        `delete_derived_facts` also deletes the current user's kickoffs, of every crew, and the
        facts that rest on them alone.
        """
        super().reset_memories(command_type)
        if delete_derived_facts:
            history = resolve_user(self._options.user).history
            for session in history.sessions(source=SOURCE, limit=None):
                history.delete(session.id, source=SOURCE, delete_derived_facts=True)

    def _prepare_tools(self, agent: Any, task: Any, tools: list[BaseTool]) -> list[BaseTool]:
        tools = super()._prepare_tools(agent, task, tools)
        return [*tools, *self._kickoff.tools()] if self._kickoff else tools

    @contextmanager
    def _alone(self) -> Iterator["_Kickoff"]:
        if not self._running.acquire(blocking=False):
            raise ConflictError(
                "This crew is already running. CrewAI writes a kickoff's inputs into the tasks, so "
                "two would mix their users' words: kick off crew.copy() for each."
            )
        try:
            self._kickoff = _Kickoff(self, self._options)
            yield self._kickoff
        finally:
            self._kickoff = None
            self._running.release()


class _Kickoff:
    """One kickoff. Its hooks follow the application's, and so see what those let through."""

    def __init__(self, crew: Crew, options: _Options) -> None:
        id = uuid4() if options.session_id is None else options.session_id
        id = as_id(id() if callable(id) else id, "session_id")
        self._exchange = Exchange(resolve_user(options.user).thread(id, source=SOURCE))
        self.output: Any = None
        self._crew, self._key, self._prompter = crew, options.input, options.prompter
        self._question: str | None = None
        self._note: str | None = None
        self._calls: list[ToolCallHookContext] = []
        self._is_stored = self._is_blocked = False
        self._error: Exception | None = None
        self._lock = threading.Lock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Attach the hooks to this context alone, and raise what any of them raised."""
        hooks: dict[InterceptionPoint, Callable[[Any], None]] = {
            InterceptionPoint.INPUT: self._take_question,
            InterceptionPoint.PRE_MODEL_CALL: self._add_note,
            InterceptionPoint.POST_TOOL_CALL: self._calls.append,
            InterceptionPoint.POST_STEP: self._remove_note,
        }
        try:
            with added_hooks({point: self._guarded(hook) for point, hook in hooks.items()}):
                yield
        except BLOCKED:
            if self._error is None:
                self._is_blocked = True
                raise
        if self._error is not None:
            raise self._error

    def tools(self) -> list[BaseTool]:
        """Return the tools that the options call for, bound to this kickoff's user."""
        thread = self._exchange.thread
        return list(map(as_tool, self._prompter.tools(thread.user.session(thread.session_id))))

    def finish(self) -> None:
        """Store what the kickoff got to, and send the exchange."""
        if self._question is None:
            return
        try:
            with self._exchange.write() as draft:
                if not self._is_stored:
                    self._add_question(draft)
                add_tool_calls(draft, self._calls)
                if self.output is not None:
                    # An `after_kickoff` callback may return anything.
                    draft.add("assistant", str(getattr(self.output, "raw", self.output)))
        finally:
            self._exchange.end()

    def _guarded(self, hook: Callable[[Any], None]) -> Callable[[Any], None]:
        def guarded(context: Any) -> None:
            # A tool may run another crew, and CrewAI's memory calls a model for no agent.
            if (context.crew or getattr(context.agent, "crew", None)) is not self._crew:
                return
            try:
                hook(context)
            except Exception as error:
                # CrewAI would swallow any other error.
                self._error = error
                raise HookAborted(str(error)) from error

        return guarded

    def _take_question(self, context: InputContext) -> None:
        if not isinstance(question := (context.payload or {}).get(self._key), str):
            raise ValidationError(
                f"inputs[{self._key!r}] must be the user's words, not {type(question).__name__}"
            )
        self._question = question

    def _add_question(self, draft: Draft) -> None:
        draft.add("user", self._question or "", extract=not self._is_blocked)

    def _add_note(self, context: LLMCallHookContext) -> None:
        texts = [cast(dict[str, Any], m) for m in context.messages]
        texts = [message for message in texts if isinstance(message.get("content"), str)]
        words = (self._question or "").strip()
        if words in getattr(context.task, "description", ""):
            # A hook has redacted it. A later note would bring it back, behind that hook.
            self._is_blocked |= not any(words in message["content"] for message in texts)
        note = self._begin()
        for message in texts:
            message["content"] = escape_markers(message["content"].removeprefix(note))
        if task := next((message for message in texts if message["role"] == "user"), None):
            task["content"] = note + task["content"]

    def _begin(self) -> str:
        """Return the note. The first call, of any task, recalls it and stores the question."""
        with self._lock:
            if self._note is None:
                question = escape_markers(self._question or "")
                # The crew is sent no earlier turns, so recall must wait for its own session too.
                [message] = self._prompter.build(
                    [{"role": "user", "content": question}],
                    user=self._exchange.thread.user,
                    session_id=None,
                    run=uuid4(),
                ).messages
                self._note = message["content"].removesuffix(question)
                self._exchange.hold()
                with self._exchange.write() as draft:
                    self._add_question(draft)
                self._is_stored = True
            return self._note or ""

    def _remove_note(self, context: StepContext) -> None:
        """Take the note out of a task's output, whose messages CrewAI logs to its own database."""
        if context.kind == "task" and self._note:
            for message in (*context.output.messages, *context.agent.last_messages):
                if isinstance(message.get("content"), str):
                    message["content"] = message["content"].removeprefix(self._note)
