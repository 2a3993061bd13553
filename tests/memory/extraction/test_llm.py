import json
import socket
import threading
import time
import traceback
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from turnkeep import (
    AuthError,
    LLMExtractor,
    OpenAIEmbedder,
    Turn,
    UnavailableError,
    ValidationError,
)
from turnkeep._models import Statement, Utterance, Verdict
from turnkeep.context import estimate_tokens

NOW = datetime(2024, 5, 1, tzinfo=UTC)
KEY = "key-that-must-not-leak"
SAID = [Utterance("turn-a", "Hello.", NOW), Utterance("turn-b", "I keep bees.", NOW)]
BEES = json.dumps({"facts": [{"message": 2, "text": "I keep bees.", "category": "fact"}]})
FOUND = [Statement("turn-b", "I keep bees.")]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        reply = self.server.replies.pop(0)
        if isinstance(reply, int):
            self.send(reply, {"error": f"{KEY} {body}"}, Location="/elsewhere")
        elif isinstance(reply, str):
            self.send(200, {"choices": [{"message": {"role": "assistant", "content": reply}}]})
        else:
            reply(self, body)

    def send(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """An endpoint that plays its `replies`: a model's text, an HTTP status or a function."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def extractor(server, *replies, **options):
    server.replies += replies
    return LLMExtractor(base_url=server.url, model="small", api_key=KEY, **options)


def data_in(prompt):
    return json.loads(prompt.rpartition("\n\n")[2])


def test_it_speaks_the_chat_protocol_and_shows_the_model_no_ids(server):
    assert extractor(server, BEES).extract(SAID) == FOUND
    [(path, authorization, body)] = server.requests
    assert (path, authorization, body["model"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "small",
    )
    assert "I keep bees." in body["messages"][0]["content"]
    assert "turn-b" not in str(body)


def test_a_query_in_the_base_url_is_kept(server):
    server.replies.append(BEES)
    LLMExtractor(base_url=f"{server.url}/?api-version=1", model="small").extract(SAID)
    assert server.requests[0][:2] == ("/v1/chat/completions?api-version=1", None)


@pytest.mark.parametrize("wrapping", ["```json\n%s\n```", "<think>{hm}</think>Here: %s"])
def test_json_is_found_inside_a_chatty_reply(wrapping):
    assert LLMExtractor(lambda prompt: wrapping % BEES).extract(SAID) == FOUND


@pytest.mark.parametrize(
    "bad",
    [429, 503, "no JSON", *(BEES.replace("2", n) for n in ("0", "3", "-1", '"turn-z"'))],
)
def test_a_failure_or_an_invalid_reply_is_retried(server, bad):
    assert extractor(server, bad, BEES).extract(SAID) == FOUND
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("reply", "error", "attempts"),
    [
        (500, UnavailableError, 2),
        (BEES.replace('"fact"', '"I keep bees"'), UnavailableError, 2),
        (401, AuthError, 1),
        (404, UnavailableError, 1),
        (307, UnavailableError, 1),
    ],
)
def test_attempts_are_bounded_and_errors_quote_nothing(server, reply, error, attempts):
    llm = extractor(server, reply, reply, reply, retries=1)
    with pytest.raises(error) as caught:
        llm.extract(SAID)
    assert len(server.requests) == attempts
    shown = "".join(traceback.format_exception(caught.value)) + repr(llm)
    assert KEY not in shown
    assert "bees" not in shown


def test_a_reply_that_trickles_times_out(server):
    def trickle(handler, _body):
        handler.send(200, "")
        try:
            while True:
                time.sleep(0.02)
                handler.wfile.write(b" ")
        except OSError:
            return

    with pytest.raises(UnavailableError, match=r"no reply within 0\.2 s"):
        extractor(server, trickle, timeout=0.2, retries=0).extract(SAID)


def test_an_endpoint_that_is_down_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=r"127\.0\.0\.1 cannot be reached"):
            LLMExtractor(base_url=url, model="small", retries=0).extract(SAID)


def test_a_function_that_hangs_times_out():
    release = threading.Event()
    with pytest.raises(UnavailableError, match="no reply"):
        LLMExtractor(lambda prompt: release.wait(), timeout=0.05, retries=0).extract(SAID)
    release.set()


def test_a_functions_error_is_named_but_not_quoted():
    def complete(prompt):
        raise ConnectionError(prompt)

    with pytest.raises(UnavailableError, match="ConnectionError") as caught:
        LLMExtractor(complete, retries=0).extract(SAID)
    assert "bees" not in "".join(traceback.format_exception(caught.value))


def test_a_long_turn_is_read_whole_in_bounded_prompts():
    prompts = []
    text = "A sentence of some length. " * 2_000 + "x" * 30_000 + " \0\ud800 The end."
    llm = LLMExtractor(lambda prompt: prompts.append(prompt) or '{"facts": []}')
    assert llm.extract([Utterance("turn", text, NOW)]) == []
    read = "".join(each["text"] for prompt in prompts for each in data_in(prompt)["messages"])
    assert read.replace(" ", "") == text.replace(" ", "").replace("\ud800", "\ufffd")
    assert max(len(prompt.encode()) for prompt in prompts) < 14_000


def test_nothing_to_read_costs_no_call(server):
    llm = extractor(server)
    assert llm.extract([Utterance("turn", " ", NOW)]) == llm.classify("I ski.", []) == []
    assert (llm.summarise([]), server.requests) == ("", [])


def test_verdicts_can_name_only_the_facts_that_were_shown(server):
    verdict = '{"verdicts": [{"earlier": %d, "kind": "replaces", "reason": "Moved."}]}'
    llm = extractor(server, verdict % 3, verdict % 2)
    verdicts = llm.classify("I moved to Rome.", ["I ski.", "I live in Oslo."])
    assert verdicts == [Verdict("new"), Verdict("replaces", "Moved.")]


def test_a_verdict_needs_no_reason():
    reply = '{"verdicts": [{"earlier": 1, "kind": "related", "reason": null}]}'
    (verdict,) = LLMExtractor(lambda prompt: reply).classify("I ski.", ["I skate."])
    assert (verdict.kind, verdict.reason) == ("related", "")


def test_a_long_session_is_folded_into_one_summary():
    def count(prompt):
        data = data_in(prompt)
        return json.dumps({"summary": str(int(data["before"] or 0) + len(data["turns"]))})

    turn = Turn(
        id="t", session_id="s", source="api", role="user", content="hi " * 99, created_at=NOW
    )
    assert LLMExtractor(count).summarise([turn] * 200) == "200"


async def asynchronous(prompt):
    return ""


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "small"},
        {"complete": str, "model": "small"},
        {"complete": asynchronous},
        {"complete": str, "timeout": 0},
        {"complete": str, "retries": -1},
        {"base_url": "localhost:8000", "model": "small"},
        {"base_url": "http://127.0.0.1", "model": "small", "api_key": f"{KEY}\nX: y"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValidationError) as caught:
        LLMExtractor(**options)
    assert KEY not in str(caught.value)


def lengths(handler, body):
    rows = [{"index": n, "embedding": [len(text), 1]} for n, text in enumerate(body["input"])]
    handler.send(200, {"data": rows[::-1]})


def test_the_embedder_batches_and_returns_unit_vectors_in_order(server):
    server.replies += [lengths, 503, lengths]
    embedder = OpenAIEmbedder(base_url=server.url, model="tiny", api_key=KEY, dimensions=2)
    vectors = embedder.embed(["x" * n for n in range(1, 41)])
    assert vectors[:, 0] / vectors[:, 1] == pytest.approx(range(1, 41))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert (server.requests[0][0], server.requests[0][2]["dimensions"]) == ("/v1/embeddings", 2)
    assert (embedder.name, KEY in repr(embedder)) == ("tiny@2", False)


@pytest.mark.parametrize("rows", [[[1.0]], [[1.0], [1.0, 2.0]], [[1.0], [float("nan")]]])
def test_the_embedder_refuses_missing_ragged_or_invalid_vectors(server, rows):
    data = [{"index": n, "embedding": row} for n, row in enumerate(rows)]
    server.replies.append(lambda handler, _body: handler.send(200, {"data": data}))
    with pytest.raises(UnavailableError):
        OpenAIEmbedder(base_url=server.url, model="tiny", retries=0).embed(["a", "b"])


def test_gemini_leaves_out_an_index_of_zero(server):
    rows = [{"index": 1, "embedding": [0, 1]}, {"embedding": [1, 0]}]
    server.replies.append(lambda handler, body: handler.send(200, {"data": rows}))
    vectors = OpenAIEmbedder(base_url=server.url, model="m").embed(["a", "b"])
    assert vectors.tolist() == [[1, 0], [0, 1]]


def test_mistral_gives_its_thinking_and_its_answer_as_a_list(server):
    content = [
        {"type": "thinking", "thinking": [{"type": "text", "text": '{"facts": []}'}]},
        {"type": "text", "text": BEES[:9]},
        {"type": "text", "text": BEES[9:]},
    ]
    reply = {"choices": [{"message": {"content": content}}]}
    assert extractor(server, lambda handler, body: handler.send(200, reply)).extract(SAID) == FOUND


@pytest.mark.parametrize(
    ("path", "key", "header"),
    [
        ("/openai/deployments/small?api-version=1", KEY, KEY),
        ("/openai/deployments/small?api-version=1", "eyJ0.eyJ1.signature", None),
        ("/v1", KEY, None),
    ],
)
def test_only_an_azure_deployment_gets_the_key_as_a_header_of_its_own(server, path, key, header):
    seen = []

    def azure(handler, body):
        seen.append((handler.headers["api-key"], handler.headers["Authorization"]))
        choices, data = [{"message": {"content": BEES}}], [{"index": 0, "embedding": [1]}]
        handler.send(200, {"choices": choices, "data": data})

    server.replies += [azure, azure]
    options = {"base_url": server.url.removesuffix("/v1") + path, "model": "m", "api_key": key}
    LLMExtractor(**options).extract(SAID)
    OpenAIEmbedder(**options).embed(["a"])
    assert seen == [(header, f"Bearer {key}")] * 2


@pytest.fixture(scope="module")
def tokenizer():
    from llama_index.core.utils import get_tokenizer  # It ships with `cl100k_base`.

    return get_tokenizer()


@pytest.mark.parametrize(
    "sentence", ["I keep bees. ", "我在屋顶上养蜜蜂。", "मैं छत पर हूँ। ", '"\x01🐝']
)
def test_no_prompt_is_so_long_that_ollama_would_cut_it(server, tokenizer, sentence):
    text = sentence * (15_000 // len(sentence))
    verdicts = [{"earlier": 1, "kind": "related"}]
    server.replies += [json.dumps({"facts": [], "verdicts": verdicts, "summary": text[:4000]})] * 99
    model = extractor(server)

    model.extract([Utterance("turn", text, NOW)])
    sent = [data_in(body["messages"][0]["content"])["messages"] for *_, body in server.requests]
    read = "".join(message["text"] for messages in sent for message in messages)
    assert read.replace(" ", "") == text.replace(" ", "")

    kinds = [verdict.kind for verdict in model.classify(text[:200], [text, *[text[:400]] * 30])]
    assert kinds[:2] == ["new", "related"] and kinds.count("related") > 1
    model.summarise([SimpleNamespace(role="assistant", content=text)] * 3)
    for *_, body in server.requests:
        prompt = body["messages"][0]["content"]
        assert max(len(tokenizer(prompt)), estimate_tokens(prompt)) <= 3072


def test_a_larger_context_takes_fewer_calls(server):
    model = extractor(server, '{"facts": []}', max_prompt_tokens=100_000)
    model.extract([Utterance("turn", "I keep bees. " * 5000, NOW)])
    assert len(server.requests) == 1
    with pytest.raises(ValidationError, match="max_prompt_tokens"):
        extractor(server, max_prompt_tokens=100)
