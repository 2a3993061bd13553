import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import turnkeep
from turnkeep_memory.search.embedder import MiniLM

sql_only = pytest.mark.backends("sqlite", "postgres")


def say(user, session, *texts, **fields):
    turns = [
        {"role": ("user", "assistant")[n % 2], "content": text, **fields}
        for n, text in enumerate(texts)
    ]
    return user.history.append(session, turns, extract=False)


def found(user, query, **options):
    return [hit.item.content for hit in user.history.search(query, **options)]


def keys(hits):
    return [hit.item.key for hit in hits]


class Topics:
    """One dimension for each topic, which its two words share."""

    WORDS = (("dog", "puppy"), ("tea", "matcha"), ("car", "truck"))

    def __init__(self, name="topics", padding=0):
        self.name, self.padding, self.seen = name, padding, []

    def embed(self, texts):
        self.seen += texts
        return [
            [sum(map(text.count, pair)) for pair in self.WORDS] + [0] * self.padding
            for text in texts
        ]


def test_turns_are_found_by_words_and_by_meaning(ann):
    say(ann, "pets", "My puppy chewed the sofa.", "Oh dear.")
    say(ann, "admin", "The reference is ZX81Q.", "Noted.", "I must file my taxes.", "Good luck.")
    assert found(ann, "dog damaged furniture", wait=30)[0] == "My puppy chewed the sofa."
    hits = ann.history.search("zx81q", limit=3)
    assert hits[0].item == ann.history.list("admin")[0]
    assert len(hits) == 3
    assert 1 >= hits[0].score >= hits[1].score >= hits[2].score >= 0


def test_a_turn_that_quotes_the_query_comes_first(ann):
    texts = [
        "Which seats are there?",
        "Window seats, aisle seats, and seats by a window that many prefer.",
        "I prefer window seats",
        "Noted: you prefer seats at the window. Window seats it is.",
        "Is the user manual online?",
        "It is what it is.",
    ]
    say(ann, "trip", *texts)
    for text in texts:
        assert found(ann, text)[0] == text
    assert found(ann, "user manual")[0] == "Is the user manual online?"


def test_an_answer_is_found_by_the_words_of_its_question(ann):
    say(ann, "a", "Hello.", "What is your locker code?", "4471.", "Thanks.")
    say(ann, "b", "It is 2210.", "Fine.", "The lock is broken.", "Sorry to hear that.")
    assert "4471." in found(ann, "locker code", limit=2)


def test_a_query_can_name_the_speaker_and_the_date(ann):
    said = [("Bo", "2023-03-02"), ("Cy", "2023-03-02"), ("Bo", "2023-08-20"), ("Cy", "2023-08-20")]
    for role, day in said:
        turn = {"role": role, "content": "I went hiking.", "occurred_at": f"{day}T12:00:00Z"}
        ann.history.append(role + day, [turn])
    for query, session in [
        ("Where did Bo hike in March?", "Bo2023-03-02"),
        ("Cy's hike on 18 August 2023", "Cy2023-08-20"),
        ("did cy hike on 2023-03-02", "Cy2023-03-02"),
    ]:
        assert ann.history.search(query)[0].item.session_id == session


def test_a_turn_with_no_date_of_its_own_is_dated_by_its_writing(ann):
    [today] = say(ann, "new", "I went hiking in the hills.")
    say(ann, "old", "I went hiking.", occurred_at="2020-01-01T00:00:00Z")
    assert found(ann, f"went hiking {today.created_at:%Y-%m-%d}")[0] == today.content


def test_a_search_keeps_to_its_user_and_session(keep, ann):
    say(ann, "one", "tea at home")
    say(ann, "two", "tea at work")
    before = ann.history.search("tea home")
    say(keep.user("ann2"), "one", "tea at home", "home, home, home")
    assert ann.history.search("tea home") == before
    assert found(ann, "tea", session_id="two") == ["tea at work"]
    assert found(ann, "tea", session_id="none") == found(keep.user("nobody"), "tea") == []


@sql_only
def test_a_search_keeps_to_its_tenant(keep, ann):
    say(ann, "one", "tea at home")
    say(keep.user("ann", tenant="other"), "one", "tea at work")
    assert found(ann, "tea") == ["tea at home"]


@pytest.mark.parametrize(
    "text", ["'; DROP TABLE turns; --", '"a" OR b* NEAR(c) %_', "nul\0 \ud800", "来週は東京へ"]
)
def test_any_text_is_just_text(ann, text):
    say(ann, "s", "an ordinary turn", text)
    assert found(ann, text)[0] == text


def test_nothing_is_found_for_nothing(ann):
    say(ann, "s", "hello", "", " ")
    assert found(ann, " ") == found(ann, "hello", limit=0) == []
    assert found(ann, "hello") == ["hello"]


def test_a_warm_search_sees_what_another_keep_did(place, ann):
    [first] = say(ann, "s", "green tea")
    ann.state.put(["notes"], "a", {"text": "green tea"})
    assert found(ann, "tea") == ["green tea"]
    assert keys(ann.state.search("tea")) == ["a"]
    with place.connect() as other:
        same = other.user("ann")
        say(same, "s", "black tea")
        same.history.delete(ids=[first.id])
        same.state.put(["notes"], "b", {"text": "black tea"})
        same.state.delete(["notes"], ["a"])
        assert found(ann, "tea") == ["black tea"]
        assert keys(ann.state.search("tea")) == ["b"]
        same.erase()
        say(same, "s", "mint tea")
    assert found(ann, "tea") == ["mint tea"]
    assert ann.state.search("tea") == []


def test_searches_run_beside_writes(ann):
    def write_and_find(n):
        say(ann, f"s{n % 3}", f"parcel number{n}")
        return found(ann, f"number{n}", limit=1, wait=0)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write_and_find, range(24))) == [
            [f"parcel number{n}"] for n in range(24)
        ]


def test_with_no_embedder_words_are_used_and_that_is_said_once(place, caplog):
    with place.connect(embedder=None) as keep:
        ann = keep.user("ann")
        say(ann, "s", "I was running late", "No problem")
        assert found(ann, "runs") == ["I was running late"]
        assert found(ann, "jogging") == []
    assert caplog.text.count("words alone") == 1


def test_an_embedded_item_scores_its_cosine_and_another_its_overlap(ann):
    ann.state.put(["n"], "embedded", {}, text="My puppy loves the park")
    ann.state.put(["n"], "half", {"note": "line\ndog food"}, index=False)
    ann.state.put(["n"], "none", {"note": "puppy"}, index=False)
    query, text = MiniLM().embed(["dog walks", "My puppy loves the park"])
    scores = {hit.item.key: hit.score for hit in ann.state.search("dog walks", wait=30)}
    assert scores == pytest.approx({"embedded": query @ text, "half": 0.5}, abs=0.005)


def test_an_overwritten_item_is_found_by_its_new_text_alone(ann):
    ann.state.put(["n"], "k", {}, text="my dog")
    assert ann.state.search("my dog", wait=30)[0].score > 0.99
    ann.state.put(["n"], "k", {}, text="quarterly tax return")
    assert ann.state.search("my dog", wait=30)[0].score < 0.3
    ann.state.put(["n"], "k", {}, text="quarterly tax return", index=False)
    assert ann.state.search("my dog") == []


def test_state_search_keeps_to_its_source_and_whole_segments(ann):
    for namespace, source in [(["4"], "api"), (["4", "x"], "api"), (["42"], "api"), (["4"], "b")]:
        ann.state.put(namespace, "k", {}, text="tea", source=source, index=False, vectors=[[1]])
    for hits in (ann.state.search("tea", ["4"]), ann.state.nearest([1], ["4"])):
        assert [(hit.item.namespace, hit.item.source) for hit in hits] == [
            (("4", "x"), "api"),
            (("4",), "api"),
        ]


def test_the_filter_applies_before_the_limit_and_offset(ann):
    ann.state.put_many(
        {"namespace": ["n"], "key": str(n), "value": {"n": n}, "text": "tea", "vectors": [[1, n]]}
        for n in range(60)
    )
    page = {"filter": lambda value: value["n"] % 20 == 0, "limit": 2, "offset": 1}
    assert keys(ann.state.search("tea", **page)) == ["20", "0"]
    assert keys(ann.state.nearest([1, 0], **page)) == ["20", "40"]


def test_an_expired_item_is_gone_from_a_warm_search(ann):
    ann.state.put(["n"], "lasting", {}, text="tea", vectors=[[0, 1]])
    ann.state.put(["n"], "brief", {}, text="tea", vectors=[[1, 0]], ttl=1)
    deadline = time.monotonic() + 1.05
    ann.state.search("tea"), ann.state.nearest([1, 0])
    ann.state.put(["n"], "odd", {}, vectors=[[1, 0, 0]], ttl=0.01)
    time.sleep(max(0.05, deadline - time.monotonic()))
    assert keys(ann.state.search("tea", limit=1)) == ["lasting"]
    assert keys(ann.state.nearest([1, 0], limit=1)) == ["lasting"]


def test_a_page_is_filled_from_behind_the_expired_items(ann):
    for n in range(8):
        ann.state.put(["n"], str(n), {}, vectors=[[1, n]], ttl=0.01 if n in (0, 2, 3) else None)
    time.sleep(0.05)
    assert keys(ann.state.nearest([1, 0], limit=3)) == ["1", "4", "5"]
    assert keys(ann.state.nearest([1, 0], limit=3, offset=3)) == ["6", "7"]


def test_nearest_is_exact_and_counts_an_items_best_vector(ann):
    ann.state.put(["n"], "two", {}, vectors=[[0, 1], [3, 4]])
    ann.state.put(["n"], "one", {}, vectors=[[-1, 0]])
    ann.state.put(["n"], "plain", {}, index=False)

    def scores(**options):
        return [(hit.item.key, hit.score) for hit in ann.state.nearest([1, 0], **options)]

    assert scores() == [("two", pytest.approx(0.6)), ("one", -1)]
    assert scores(metric="l2") == [("two", pytest.approx(1 / 3)), ("one", pytest.approx(0.2))]
    assert np.array_equal(ann.state.nearest([1, 0])[0].item.vectors, [[0, 1], [3, 4]])
    ann.state.put(["n"], "two", {}, index=False)
    assert scores() == [("one", -1)]
    with pytest.raises(turnkeep.ValidationError, match="dimensions"):
        ann.state.nearest([1, 0, 0])


def test_keys_narrow_a_ranking_and_a_list(keep, ann):
    for i, key in enumerate("abcd"):
        ann.state.put(["n"], key, {"key": key}, vectors=[[1, i]])
    ann.state.put(["n"], "plain", {"key": "plain"}, index=False)
    ann.state.put(["other"], "a", {}, vectors=[[1, 0]])
    keep.user("bob").state.put(["n"], "none", {}, vectors=[[1, 0]])
    keys, read = ["d", "a", "c", "plain", "none"], set()

    def not_c(value):
        read.add(value["key"])
        return value["key"] != "c"

    def ranked(**options):
        return [hit.item.key for hit in ann.state.nearest([1, 0], ["n"], **options)]

    def listed(**options):
        return [item.key for item in ann.state.list(["n"], **options)]

    assert ranked(keys=keys) == ["a", "c", "d"]
    assert listed(keys=keys) == ["plain", "d", "c", "a"]
    assert ranked(keys=keys, filter=not_c, offset=1) == ["d"]
    assert listed(keys=keys, filter=not_c, offset=1, limit=1) == ["d"]
    assert "b" not in read
    assert ranked(keys=[]) == listed(keys=[]) == keep.user("cy").state.list(keys=keys) == []
    with pytest.raises(turnkeep.ValidationError, match="dimensions"):
        ann.state.nearest([1, 0, 0], keys=keys)
    with pytest.raises(turnkeep.ValidationError, match="keys"):
        ranked(keys="a")
    ann.state.put(["n", "deeper"], "e", {}), ann.state.put(["n2"], "e", {})
    assert listed(keys=["a", "e"]) == ["e", "a"]


def test_a_summary_follows_its_session(ann):
    assert ann.history.summary("trip") == ""
    first, _ = say(ann, "trip", "I need a flight to Lisbon.", "Which day suits you?")
    assert "user: I need a flight to Lisbon." in ann.history.summary("trip")
    say(ann, "trip", "Add a hotel in Porto.")
    assert "Porto" in ann.history.summary("trip")
    ann.history.delete(ids=[first.id])
    assert "Lisbon" not in ann.history.summary("trip")
    ann.history.delete("trip")
    assert ann.history.summary("trip") == ""


class Counting:
    def __init__(self, meanwhile=lambda: None):
        self.calls, self.meanwhile = 0, meanwhile

    def extract(self, utterances):
        return []

    def summarise(self, turns):
        self.calls += 1
        self.meanwhile()
        return " + ".join(turn.content for turn in turns)


@sql_only
def test_a_summarisers_work_is_kept_until_the_session_changes(place, ann):
    say(ann, "s", "a", "b")
    ann.history.summary("s")
    writer = Counting()
    for _ in range(2):
        with place.connect(extractor=writer) as keep:
            assert keep.user("ann").history.summary("s") == "a + b"
    assert writer.calls == 1


@sql_only
def test_a_summariser_is_not_shown_what_the_policy_excludes(place, ann):
    said = "Book Lisbon. My card is 4111 1111 1111 1111. It is for Falcon."
    ann.history.append("s", [{"role": "user", "content": said, "payload": {"text": said}}])
    writer = Counting()
    writer.summarise = lambda turns: repr([(turn.content.strip(), turn.payload) for turn in turns])
    with place.connect(extractor=writer, policy=turnkeep.Policy(keywords=["Falcon"])) as keep:
        assert keep.user("ann").history.summary("s") == "[('Book Lisbon.', None)]"
    assert ann.history.list("s")[0].content == said


@sql_only
def test_a_turn_deleted_during_a_summary_is_not_kept_in_it(place, ann):
    secret, _ = say(ann, "s", "secret", "plain")
    with place.connect(extractor=Counting(lambda: ann.history.delete(ids=[secret.id]))) as keep:
        keep.user("ann").history.summary("s")
        assert keep.user("ann").history.summary("s") == "plain"


@sql_only
@pytest.mark.parametrize("before", [None, Topics("older"), Topics(padding=2)])
def test_rows_of_another_model_or_none_are_embedded_again_once(place, before):
    with place.connect(embedder=before, extractor=None) as keep:
        say(keep.user("ann"), "a", "my dog")
        say(keep.user("ann"), "b", "my car")
        keep.user("ann").state.put(["n"], "k", {}, text="a dog")
        keep.wait()
    model = Topics()
    for _ in range(2):
        with place.connect(embedder=model, extractor=None) as keep:
            assert found(keep.user("ann"), "puppy", wait=30) == ["my dog", "my car"]
            [hit] = keep.user("ann").state.search("puppy", wait=30)
            assert hit.score == pytest.approx(1)
    assert sorted(text for text in model.seen if text != "puppy") == ["a dog", "my car", "my dog"]


class Held(Topics):
    """Keeps the background's calls waiting until it is released."""

    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def embed(self, texts):
        if threading.current_thread() is not threading.main_thread():
            self.entered.set()
            self.released.wait(30)
        return super().embed(texts)


@sql_only
def test_words_serve_until_the_model_is_done_and_a_late_vector_is_dropped(place):
    model = Held()
    with place.connect(embedder=model, extractor=None) as keep:
        ann = keep.user("ann")
        ann.state.put(["n"], "k", {}, text="my dog")
        say(ann, "s", "green tea")
        assert model.entered.wait(30)
        assert found(ann, "tea", wait=0.01) == ["green tea"]
        assert found(ann, "matcha", wait=0) == []
        assert keys(ann.state.search("dog", wait=0)) == ["k"]
        ann.state.put(["n"], "k", {}, text="my car", index=False)
        model.released.set()
        keep.wait()
        assert found(ann, "matcha", wait=0) == ["green tea"]
        assert ann.state.search("puppy") == []


@sql_only
def test_words_serve_while_the_embedder_fails(place):
    model = Topics()
    with place.connect(embedder=model, extractor=None) as keep:
        ann = keep.user("ann")
        ann.state.put(["n"], "k", {}, text="my dog")
        assert keys(ann.state.search("puppy", wait=30)) == ["k"]
        model.embed = lambda texts: 1 / 0
        assert keys(ann.state.search("dog")) == ["k"]


def test_words_decide_where_the_default_model_cannot_read_the_script(ann):
    texts = ["明日は歯医者に行きます", "寿司が好きです", "Tôi thích dừa", "Tôi thích dưa"]
    for text in texts:
        ann.state.put(["notes"], text, {}, text=text)
    ann.history.append("chat", [{"role": "user", "content": text} for text in texts])

    assert [hit.item.key for hit in ann.state.search("歯医者", ["notes"], wait=30)] == texts[:1]
    for query, text in zip(["歯医者", "寿司", "dừa", "dưa"], texts, strict=True):
        assert ann.state.search(query, ["notes"])[0].item.key == text
        assert ann.history.search(query)[0].item.content == text
