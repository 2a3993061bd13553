"""The default embedding model: fetched once, loaded once in each process, safe to fork."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from turnkeep._errors import UnavailableError
from turnkeep._process import ProcessAware
from turnkeep._types import Vectors

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_DIMENSIONS = 384
_MAX_TOKENS = 256
_MAX_CHARACTERS = 16 * _MAX_TOKENS
_PROBE_SECONDS = 5
_RETRY_SECONDS = 300
_SURROGATE = re.compile("[\ud800-\udfff]")


class MiniLM:
    """The default embedder: all-MiniLM-L6-v2, quantised, on one CPU thread.

    The first use downloads 24 MB into the Hugging Face cache, and later ones need no network.
    It is made for English, and reads the first 256 tokens of a text.
    """

    name = _REPOSITORY

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, which does not depend on the other texts.

        Raise `UnavailableError` if the model cannot be had.
        """
        return _runtime.embed(texts)


class _Model:
    def __init__(self, tokenizer_path: str, weights_path: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(tokenizer_path)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        # With one thread there is no pool to compete with the application or to lose in a fork.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            weights_path, options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> Vectors:
        text = _SURROGATE.sub(" ", text.lstrip()[:_MAX_CHARACTERS])
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        vector: Vectors = self._session.run(None, inputs)[0][0].mean(axis=0)
        vector /= np.linalg.norm(vector)
        return vector


def _cached_files() -> list[str] | None:
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(_REPOSITORY, name) for name in _FILES]
    found = [path for path in paths if isinstance(path, str)]
    return found if len(found) == len(_FILES) else None


def _download() -> list[str]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # A download keeps retrying when there is no network. This request fails at once.
    get_hf_file_metadata(hf_hub_url(_REPOSITORY, _FILES[0]), timeout=_PROBE_SECONDS)
    return [hf_hub_download(_REPOSITORY, name) for name in _FILES]


class _Runtime(ProcessAware):
    """Holds the model, and keeps threads out of native code during a fork and at exit."""

    def __init__(self) -> None:
        self._model: _Model | None = None
        self._failure = ""
        self._retry_at = 0.0
        self._exiting = False
        self.after_fork_in_child()
        self.watch_process()

    def embed(self, texts: Sequence[str]) -> Vectors:
        model = self._model or self._load()
        vectors = np.empty((len(texts), _DIMENSIONS), np.float32)
        # One at a time: quantisation scales a whole batch together, so its texts would shift
        # each other's vectors, and on one thread a batch is no faster.
        for row, text in enumerate(texts):
            with self._native():
                vectors[row] = model.embed(text)
        return vectors

    def _load(self) -> _Model:
        with self._loading:
            if self._model is None and time.monotonic() >= self._retry_at:
                try:
                    with self._native():
                        paths = _cached_files()
                    paths = paths or _download()
                    with self._native():
                        self._model = _Model(*paths)
                except UnavailableError:
                    raise
                except Exception as error:
                    # The hub's messages can hold a proxy's URL, and with it a password.
                    self._failure = type(error).__name__
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
            if self._model is None:
                raise UnavailableError(
                    f"The embedding model {_REPOSITORY} could not be downloaded or loaded "
                    f"({self._failure})."
                )
            return self._model

    @contextmanager
    def _native(self) -> Iterator[None]:
        with self._entrance, self._idle:
            # Python ends a daemon thread by force at exit, which aborts the process from C++.
            if self._exiting and threading.current_thread().daemon:
                raise UnavailableError("The process is exiting.")
            self._running += 1
        try:
            yield
        finally:
            with self._idle:
                self._running -= 1
                self._idle.notify_all()

    def _drain(self) -> None:
        with self._idle:
            self._idle.wait_for(lambda: not self._running)

    def before_fork(self) -> None:
        self._entrance.acquire()
        self._drain()

    def after_fork_in_parent(self) -> None:
        self._entrance.release()

    def after_fork_in_child(self) -> None:
        self._loading = threading.Lock()
        self._entrance = threading.Lock()
        self._idle = threading.Condition()
        self._running = 0

    def at_exit(self) -> None:
        with self._entrance:
            self._exiting = True
            self._drain()


_runtime = _Runtime()
