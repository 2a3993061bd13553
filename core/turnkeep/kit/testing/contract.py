"""What Turnkeep promises its users whatever their framework, as pytest cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar

import pytest

from turnkeep import Keep, OwnershipError, ToolResult, User, connect

Connect = Callable[..., Keep]

FACT, QUESTION = "I prefer window seats.", "Which seats do I prefer?"
# The model's and the tool's words would be facts too, if they were taken for the user's.
ANSWER, RESULT = "I work at Acme.", "I live in Oslo."
AWKWARD = " nul \0, emoji \U0001f600, 日本語, 'quotes' \"%_\\ {{x}} <b>\r\n\ttrailing "


class ScriptedModel:
    """Decides what the model says in one run, and keeps the prompts that it was sent."""

    def __init__(self, *steps: Callable[[], str | None]) -> None:
        self._steps = iter(steps)
        self.prompts: list[str] = []

    def reply(self, prompt: Iterable[str]) -> str | None:
        """Take the text of each message sent. Return the answer, or None to call `look_up`."""
        self.prompts.append("\n".join(prompt))
        return next(self._steps, lambda: ANSWER)()

    def look_up(self) -> str:
        """Look something up."""
        return RESULT


def _call_tool() -> None:
    return None


def _transcript(user: User, session_id: str = "chat") -> list[tuple[str, str]]:
    return [(turn.role, turn.content) for turn in user.history.list(session_id)]


def _current(user: User, session_id: str) -> list[str]:
    return [turn.content for turn in user.history.list(session_id, current=True)]


def _facts(user: User) -> list[str]:
    user.keep.wait()
    return [fact.text for fact in user.memory.list(wait=20)]


class AdapterContract(ABC):
    """Subclass this under a name that starts with `Test`, and write `run`.

    The cases use a SQLite file. Override the `connect` fixture to use another back end.
    """

    max_retrievals: ClassVar[int] = 3
    """What an exchange may read, with recall, where the `Keep` batches."""

    @abstractmethod
    def run(self, user: User, session_id: str, text: str, model: ScriptedModel) -> None:
        """Say `text` to a new agent of the framework, with the adapter's storage and recall.

        The agent has no system prompt that is stored. Its model answers with `model.reply`, and
        its one tool is `model.look_up`. An error of the model's is raised, wrapped or not.
        """

    def edit(self, user: User, session_id: str, text: str) -> None:
        """Reword the session's first message, as an application would. Override it if one can."""
        pytest.skip("This framework has no way to edit a message.")

    def pause(self, user: User, session_id: str) -> Callable[[], object]:
        """Start a run that waits for a person, and return what resumes it, if one can."""
        pytest.skip("This framework has no way to pause a run.")

    @pytest.fixture
    def connect(self, tmp_path: Path) -> Iterator[Connect]:
        """A function that takes `turnkeep.connect`'s options, and opens this test's store again."""
        with ExitStack() as keeps:
            yield lambda **options: keeps.enter_context(connect(tmp_path / "test.db", **options))

    @pytest.fixture
    def ann(self, connect: Connect) -> User:
        return connect(embedder=None).user("ann")

    @pytest.fixture
    def elsewhere(self, connect: Connect) -> User:
        """The same user as another process sees them, with no cache in common."""
        return connect(embedder=None).user("ann")

    def _say(
        self, user: User, text: str, *steps: Callable[[], str | None], session_id: str = "chat"
    ) -> list[str]:
        """Run one exchange, and return its prompts."""
        model = ScriptedModel(*steps)
        self.run(user, session_id, text, model)
        return model.prompts

    def test_a_chat_goes_on_from_any_connection_and_is_stored_verbatim_once(
        self, ann: User, elsewhere: User
    ) -> None:
        self._say(ann, AWKWARD, lambda: "One.")
        self._say(elsewhere, "Again.", lambda: "Two.")
        [prompt] = self._say(ann, "Again.", lambda: "Two.")

        assert [prompt.count(text) for text in (AWKWARD, "One.", "Again.", "Two.")] == [1, 1, 2, 1]
        assert prompt.index(AWKWARD) < prompt.index("One.") < prompt.index("Two.")
        again = [("user", "Again."), ("assistant", "Two.")]
        assert _transcript(elsewhere) == [("user", AWKWARD), ("assistant", "One."), *again * 2]
        assert [session.id for session in elsewhere.history.sessions()] == ["chat"]
        assert elsewhere.state.list() == []

    def test_a_tool_call_is_kept_and_only_the_users_words_become_facts(
        self, ann: User, elsewhere: User
    ) -> None:
        self._say(ann, FACT, _call_tool)
        [prompt] = self._say(elsewhere, "Thanks.")

        assert prompt.count(RESULT) == 1
        question, (caller, _), *rest = _transcript(elsewhere)
        assert (question, caller) == (("user", FACT), "assistant")
        answer = "assistant", ANSWER
        assert rest == [("tool", RESULT), answer, ("user", "Thanks."), answer]
        assert _facts(ann) == [FACT]

    def test_tool_calls_and_results_have_one_form_and_the_chat_is_paged(
        self, ann: User, elsewhere: User
    ) -> None:
        self._say(ann, FACT, _call_tool)
        question, asked, returned, answer = turns = elsewhere.history.list("chat", current=True)

        [call] = asked.tool_calls
        assert (call.name, call.arguments) == ("look_up", {})
        assert returned.parts == [ToolResult(call_id=call.id, name="look_up", output=RESULT)]
        assert question.parts == answer.parts == []
        assert ann.history.list("chat", current=True, before=answer.id, limit=2) == turns[1:3]
        assert _facts(ann) == [FACT]
        assert elsewhere.history.get(ann.memory.list()[0].source_ids) == [question]

    def test_a_title_stays_through_a_run_and_goes_with_the_session(self, ann: User) -> None:
        ann.history.update("chat", title="Seats", metadata={"folder": "travel"})
        self._say(ann, FACT)

        [info] = ann.history.sessions(filter={"folder": "travel"})
        assert (info.title, info.turns, info.waiting) == ("Seats", 2, False)
        ann.history.delete("chat", source=info.sources[0])
        assert ann.history.sessions() == []

    def test_a_paused_session_is_waiting_until_it_goes_on(self, ann: User, elsewhere: User) -> None:
        resume = self.pause(ann, "chat")
        assert [info.waiting for info in elsewhere.history.sessions()] == [True]
        resume()
        assert [info.waiting for info in elsewhere.history.sessions()] == [False]

    def test_a_fact_reaches_each_prompt_of_another_session_until_it_is_forgotten(
        self, ann: User
    ) -> None:
        self._say(ann, FACT, session_id="earlier")
        assert _facts(ann) == [FACT]
        assert ["window" in prompt for prompt in self._say(ann, QUESTION, _call_tool)] == [True] * 2
        stored = [(turn.content, turn.payload) for turn in ann.history.list("chat")]
        assert "window" not in repr(stored)

        ann.memory.forget(ann.memory.list()[0].id)
        assert "window" not in self._say(ann, QUESTION)[0]

    def test_an_edit_takes_the_old_words_back_until_it_is_undone(
        self, ann: User, elsewhere: User
    ) -> None:
        self._say(ann, FACT, session_id="earlier")
        self._say(ann, "I live in Leeds.", session_id="earlier")
        self.edit(elsewhere, "earlier", "I prefer aisle seats.")

        assert sorted(_facts(elsewhere)) == ["I live in Leeds.", "I prefer aisle seats."]
        rest = [ANSWER, "I live in Leeds.", ANSWER]
        assert _current(ann, "earlier") == ["I prefer aisle seats.", *rest]
        [prompt] = self._say(ann, QUESTION)
        assert ("aisle" in prompt, "window" in prompt) == (True, False)

        self.edit(elsewhere, "earlier", FACT)
        assert sorted(_facts(elsewhere)) == ["I live in Leeds.", FACT]
        assert _current(ann, "earlier") == [FACT, *rest]

    def test_users_who_talk_at_once_are_kept_apart(self, ann: User) -> None:
        users = [ann.keep.user(name) for name in ("ann_lee", "ann-lee", "ann%")]
        users[0].memory.add(FACT)

        def talk(user: User) -> str:
            self._say(user, f"Hello from {user.id}.", session_id=user.id)
            return self._say(user, QUESTION, session_id=user.id)[0]

        with ThreadPoolExecutor() as pool:
            prompts = list(pool.map(talk, users))
        assert ["window" in prompt for prompt in prompts] == [True, False, False]
        for user, prompt in zip(users, prompts, strict=True):
            assert (prompt.count("Hello from"), user.id in prompt) == (1, True)

    def test_another_user_with_the_same_session_id_sees_nothing(self, ann: User) -> None:
        self._say(ann, FACT)
        # Where a framework's ids are unique across users, the run is refused.
        with suppress(OwnershipError):
            assert "window" not in self._say(ann.keep.user("bob"), QUESTION)[0]
        assert _transcript(ann) == [("user", FACT), ("assistant", ANSWER)]

    def test_a_failed_run_keeps_its_question_and_the_chat_goes_on(
        self, ann: User, elsewhere: User
    ) -> None:
        def fail() -> str:
            raise ConnectionError("The model is down.")

        self._say(ann, "First.")
        with pytest.raises(Exception, match="The model is down"):
            self._say(ann, "Second.", fail)
        # Not every framework tells its storage that a run has failed.
        ann.keep.close()

        assert _transcript(elsewhere)[2:] == [("user", "Second.")]
        assert "First." in self._say(elsewhere, "Third.")[0]

    def test_a_session_deleted_elsewhere_starts_afresh(self, ann: User, elsewhere: User) -> None:
        self._say(ann, "First.")
        elsewhere.history.delete("chat")

        assert "First." not in self._say(ann, "Second.")[0]
        assert _transcript(elsewhere) == [("user", "Second."), ("assistant", ANSWER)]

    def test_a_run_does_not_bring_back_what_was_deleted_under_it(
        self, ann: User, elsewhere: User
    ) -> None:
        def delete() -> str:
            elsewhere.history.delete("chat")
            return ANSWER

        self._say(ann, "First.")
        # The run may fail with its framework's own kind of conflict.
        with suppress(Exception):
            self._say(ann, "Second.", delete)

        assert ("user", "First.") not in _transcript(elsewhere)
        assert "First." not in self._say(ann, "Third.")[0]

    def test_a_user_erased_elsewhere_is_in_no_prompt(self, ann: User, elsewhere: User) -> None:
        self._say(ann, FACT)
        assert _facts(ann) == [FACT]
        elsewhere.erase()

        assert "window" not in self._say(ann, QUESTION)[0]
        assert _transcript(elsewhere) == [("user", QUESTION), ("assistant", ANSWER)]

    def test_a_batched_exchange_is_two_adds_at_most_and_is_stored_when_it_returns(
        self, connect: Connect, elsewhere: User
    ) -> None:
        keep = connect(embedder=None, batch=True)
        self._say(keep.user("ann"), "First.")
        before = keep.usage
        self._say(keep.user("ann"), "Second.", _call_tool, _call_tool)

        assert 1 <= keep.usage.adds - before.adds <= 2
        assert keep.usage.retrievals - before.retrievals <= self.max_retrievals
        assert len(_transcript(elsewhere)) == 2 + 6
