"""Sentence models in ONNX form: fetched once, loaded once in each process, safe to fork."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._process import ProcessAware
from turnkeep._types import Vectors

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MAX_TOKENS = 256
_MAX_CHARACTERS = 16 * _MAX_TOKENS
_PROBE_SECONDS = 5
_RETRY_SECONDS = 300
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Source(NamedTuple):
    model: str
    is_folder: bool
    weights: tuple[str, ...]
    """The first of these files that exists is used."""
    revision: str | None
    pooling: str


class OnnxEmbedder:
    """A sentence model that runs in this process, on one CPU thread.

    It is loaded on first use, and reads the first 256 tokens of a text.

    Args:
        model: A folder, or a Hugging Face repository as `owner/name`, that holds `tokenizer.json`
            and an ONNX file. A repository is downloaded once, and then needs no network.
        file: The ONNX file's path in it. Defaults to the first of `onnx/model_quantized.onnx`,
            `onnx/model.onnx` and `model.onnx` that exists.
        revision: The repository's commit, tag or branch.
        pooling: How the tokens' vectors become one, as the model was trained.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        file: str | None = None,
        revision: str | None = None,
        pooling: Literal["mean", "cls"] = "mean",
    ) -> None:
        if pooling not in ("mean", "cls"):
            raise ValidationError('pooling must be "mean" or "cls"')
        weights = _WEIGHTS if file is None else (file,)
        if is_folder := (folder := Path(model).expanduser()).is_dir():
            model = str(folder.resolve())
        elif not (isinstance(model, str) and _REPOSITORY.fullmatch(model)):
            raise ValidationError(f"{str(model)!r} is neither a folder nor a hub's `owner/name`")
        self._source = _Source(model, is_folder, weights, revision, pooling)
        if is_folder and _local_files(self._source) is None:
            raise ValidationError(f"{model} must hold {_TOKENIZER} and {' or '.join(weights)}")
        self.name = " ".join(filter(None, (model, file, revision, "cls" * (pooling == "cls"))))

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, which does not depend on the other texts.

        Raise `UnavailableError` if the model cannot be had.
        """
        return _runtime.embed(self._source, texts)

    def __repr__(self) -> str:
        return f"OnnxEmbedder({self.name!r})"


class MiniLM(OnnxEmbedder):
    """The default embedder: all-MiniLM-L6-v2, quantised to 24 MB. It is made for English."""

    def __init__(self) -> None:
        self._source = _Source(DEFAULT_MODEL, False, _WEIGHTS[:1], _DEFAULT_REVISION, "mean")
        self.name = DEFAULT_MODEL


class _Model:
    def __init__(self, tokenizer_path: str, weights_path: str, pooling: str) -> None:
        # The variable is read on import. The call is for a process that has imported it already.
        is_private = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
        import onnxruntime
        from tokenizers import Tokenizer

        if is_private:
            onnxruntime.disable_telemetry_events()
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
        self._inputs = [declared.name for declared in self._session.get_inputs()]
        self._pooled_tokens = 1 if pooling == "cls" else None
        self.dimensions = len(self.embed(""))

    def embed(self, text: str) -> Vectors:
        text = _SURROGATE.sub(" ", text.lstrip()[:_MAX_CHARACTERS])
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        output = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        # A model that pools for itself gives one row.
        vector: Vectors = np.atleast_2d(output)[: self._pooled_tokens].mean(axis=0)
        vector /= np.linalg.norm(vector)
        return vector


def _local_files(source: _Source) -> tuple[str, str] | None:
    """Return the tokenizer and the weights, if the folder or the hub's cache holds them."""

    def find(name: str) -> str | None:
        if source.is_folder:
            return str(path) if (path := Path(source.model, name)).is_file() else None
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(source.model, name, revision=source.revision)
        return cached if isinstance(cached, str) else None

    tokenizer, weights = find(_TOKENIZER), next(filter(None, map(find, source.weights)), None)
    return (tokenizer, weights) if tokenizer and weights else None


def _download(source: _Source) -> tuple[str, str]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(name: str) -> str:
        # A download keeps retrying when there is no network. This request fails at once.
        url = hf_hub_url(source.model, name, revision=source.revision)
        get_hf_file_metadata(url, timeout=_PROBE_SECONDS)
        return hf_hub_download(source.model, name, revision=source.revision)

    tokenizer = fetch(_TOKENIZER)
    for name in source.weights[:-1]:
        with suppress(EntryNotFoundError):
            return tokenizer, fetch(name)
    return tokenizer, fetch(source.weights[-1])


class _Runtime(ProcessAware):
    """Holds the models, and keeps threads out of native code during a fork and at exit."""

    def __init__(self) -> None:
        self._models: dict[_Source, _Model] = {}
        self._failures: dict[_Source, tuple[str, float]] = {}
        """The type of a load's error, and when to try again."""
        self._exiting = False
        self.after_fork_in_child()
        self.watch_process()

    def embed(self, source: _Source, texts: Sequence[str]) -> Vectors:
        model = self._models.get(source) or self._load(source)
        vectors = np.empty((len(texts), model.dimensions), np.float32)
        # One at a time: quantisation scales a whole batch together, so its texts would shift
        # each other's vectors, and on one thread a batch is no faster.
        for row, text in enumerate(texts):
            with self._native():
                vectors[row] = model.embed(text)
        return vectors

    def _load(self, source: _Source) -> _Model:
        with self._loading:
            failure, retry_at = self._failures.get(source, ("", 0.0))
            if source not in self._models and time.monotonic() >= retry_at:
                try:
                    with self._native():
                        paths = _local_files(source)
                    paths = paths or _download(source)
                    with self._native():
                        self._models[source] = _Model(*paths, source.pooling)
                except UnavailableError:
                    raise
                except Exception as error:
                    # The hub's messages can hold a proxy's URL, and with it a password.
                    failure = type(error).__name__
                    self._failures[source] = failure, time.monotonic() + _RETRY_SECONDS
            if source not in self._models:
                raise UnavailableError(
                    f"The embedding model {source.model} could not be downloaded or loaded "
                    f"({failure})."
                )
            return self._models[source]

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
