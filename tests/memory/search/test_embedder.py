import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from turnkeep import OnnxEmbedder, ValidationError
from turnkeep_memory.search.embedder import Embedding, MiniLM, pack, unpack, unpack_all
from turnkeep_memory.search.onnx import _local_files


class Fixed:
    name = "fixed"

    def __init__(self, output):
        self.output = output

    def embed(self, texts):
        if isinstance(self.output, Exception):
            raise self.output
        return self.output


@pytest.fixture
def broken_hub():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(503)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, requests
        server.shutdown()


def run(script, **env):
    result = subprocess.run(
        [sys.executable, "-c", "from turnkeep_memory.search.embedder import *\n" + script],
        env=os.environ | {"NO_PROXY": "127.0.0.1"} | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result


def test_the_default_model_knows_meaning():
    dog, puppy, tax = MiniLM().embed(["I have a dog", "My puppy is cute", "File the tax return"])
    assert dog @ puppy > dog @ tax + 0.3


def test_any_text_gets_a_unit_vector_that_ignores_its_batch():
    texts = ["", "a\0b", "lone \ud800", "word " * 200_000, "x" * 10**6, "window seats"]
    vectors = MiniLM().embed(texts)
    assert (vectors.shape, vectors.dtype) == ((6, 384), np.float32)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(vectors[-1], MiniLM().embed(texts[-1:])[0])


def test_packing_takes_a_byte_a_dimension_and_keeps_cosines():
    vectors = MiniLM().embed(["I like tea", "Green tea is nice", "The train is late"])
    packed = [pack(vector) for vector in vectors]
    assert len(packed[0]) == 384
    assert unpack_all(packed) @ vectors.T == pytest.approx(vectors @ vectors.T, abs=0.002)
    assert not unpack(pack(np.zeros(3, np.float32))).any()


def test_a_custom_embedders_output_is_normalised():
    vectors = Embedding(Fixed([[3, 4], [0, 0]])).embed(["a", "b"])
    assert vectors == pytest.approx(np.array([[0.6, 0.8], [0, 0]]))


@pytest.mark.parametrize(
    "output", [None, [1, 2], [[1, 2]], [[1], [1, 2]], [[], []], [[np.nan], [1]], [["a"], ["b"]]]
)
def test_a_custom_embedders_bad_output_is_refused(output):
    with pytest.raises(ValidationError, match="'fixed'"):
        Embedding(Fixed(output)).embed(["a", "b"])


def test_a_failing_embedder_fails_a_job_but_not_a_query(caplog):
    embedding = Embedding(Fixed(OSError("cannot embed: private words")))
    with pytest.raises(OSError):
        embedding.embed(["private words"])
    assert embedding.query("private words") is None
    assert "OSError" in caplog.text
    assert "private" not in caplog.text


def test_no_embedder_is_said_once(caplog):
    embedding = Embedding(None)
    assert (embedding.ready(), embedding.embed(["a"]), embedding.query("a")) == (False, None, None)
    assert caplog.text.count("words alone") == 1


def test_an_unreachable_hub_is_asked_once_and_said_once(broken_hub, tmp_path):
    env, requests = broken_hub
    script = "e = Embedding(MiniLM()); print([e.embed(['a']) for _ in range(3)])"
    result = run(script, HF_HUB_CACHE=str(tmp_path), **env)
    assert result.stdout == "[None, None, None]\n"
    assert result.stderr.count("words alone") == 1
    assert len([path for path in requests if "MiniLM" in path]) == 1


def test_the_command_fetches_all_that_an_offline_process_needs(broken_hub, tmp_path):
    MiniLM().embed([])
    files = Path(_local_files(MiniLM()._source)[0]).parent

    class Hub(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(files / path.partition(f"/{files.name}/")[2])

        def end_headers(self):
            self.send_header("x-repo-commit", files.name)
            self.send_header("etag", Path(self.path).stem)
            super().end_headers()

    cache, (broken, requests) = {"HF_HUB_CACHE": str(tmp_path)}, broken_hub
    command = "from turnkeep.cli import main; import sys; sys.argv[1:] = ['download-model']; main()"
    with pytest.raises(AssertionError, match="could not be downloaded"):
        run(command, **cache, **broken)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        run(command, **cache, HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}")
        hub.shutdown()

    requests.clear()
    script = """
import turnkeep
memory = turnkeep.connect(":memory:").user("ann").memory
memory.add("I have a dog.")
print(memory.recall("puppy").text)
"""
    assert run(script, **cache, **broken, HF_HUB_OFFLINE="1").stdout == "I have a dog.\n"
    assert requests == []


def test_a_cached_model_needs_no_network_and_survives_forks_and_exit_while_busy(broken_hub):
    env, requests = broken_hub
    MiniLM().embed([])
    script = """
import os, threading, turnkeep._errors
def busy():
    try:
        while True:
            MiniLM().embed(["word " * 100])
    except turnkeep._errors.UnavailableError:
        pass
threading.Thread(target=busy, daemon=True).start()
MiniLM().embed([])
for _ in range(3):
    if not (child := os.fork()):
        os._exit(MiniLM().embed(["child"]).shape != (1, 384))
    assert os.waitpid(child, 0)[1] == 0
"""
    run(script, **env)
    assert requests == []


def test_a_text_is_embedded_once_however_many_threads_ask():
    asked, started, release = [], threading.Event(), threading.Event()

    class Slow:
        name = "slow"

        def embed(self, texts):
            asked.extend(texts)
            started.set()
            release.wait(10)
            return [[len(text), 1] for text in texts]

    embedding = Embedding(Slow())
    first = threading.Thread(target=embedding.embed, args=[["a", "bb", "a"]])
    first.start()
    started.wait(10)
    threading.Timer(0.05, release.set).start()

    assert embedding.query("bb") == pytest.approx(np.array([2, 1]) / 5**0.5)
    assert asked == ["a", "bb"]


def test_a_failure_is_not_cached():
    embedding = Embedding(flaky := Fixed(OSError()))
    assert embedding.query("a") is None
    flaky.output = [[1, 0]]
    assert embedding.query("a").tolist() == [1, 0]


def test_a_model_is_named_by_its_repository_or_its_folder(tmp_path):
    text = ["window seats"]
    from_hub = OnnxEmbedder("Xenova/all-MiniLM-L6-v2").embed(text)
    for name, copy in [("tokenizer.json",) * 2, ("onnx/model_quantized.onnx", "model.onnx")]:
        with pytest.raises(ValidationError, match="must hold"):
            OnnxEmbedder(tmp_path)
        (tmp_path / copy).symlink_to(try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", name))
    by_first_token = OnnxEmbedder(tmp_path, pooling="cls")

    assert np.array_equal(OnnxEmbedder(tmp_path).embed(text), from_hub)
    assert not np.allclose(by_first_token.embed(text), from_hub, atol=0.01)
    assert by_first_token.name != OnnxEmbedder(tmp_path).name
    with pytest.raises(ValidationError, match="neither a folder"):
        OnnxEmbedder("./no/such/folder")


@pytest.mark.parametrize(
    ("setting", "expected"), [("pop(NAME, 0)", "1"), ("update({NAME: '0'})", "0")]
)
def test_telemetry_is_off_unless_it_was_turned_on(setting, expected):
    # A stand-in for the runtime, so that this test cannot itself turn telemetry on.
    script = f"""
import os, sys, unittest.mock
NAME = "ORT_DISABLE_TELEMETRY"
os.environ.{setting}
runtime = sys.modules["onnxruntime"] = unittest.mock.Mock()
Embedding(MiniLM()).ready()
print(os.environ[NAME], runtime.disable_telemetry_events.call_count)
"""
    assert run(script).stdout == f"{expected} {expected}\n"
