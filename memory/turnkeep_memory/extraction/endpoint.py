"""Calls to a user's model: bounded in time and in attempts, with errors that quote nothing."""

import contextvars
import inspect
import json
import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import httpx
import pydantic

from turnkeep._errors import AuthError, UnavailableError, ValidationError
from turnkeep._process import ProcessAware
from turnkeep._retry import TransientError, retry

T = TypeVar("T")
Shape = TypeVar("Shape", bound=pydantic.BaseModel)

_MAX_REPLY_BYTES = 64 * 2**20
_MAX_WAIT = 30.0
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_limits(*, timeout: float, retries: int) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValidationError("timeout must be a positive number of seconds")
    if not isinstance(retries, int) or retries < 0:
        raise ValidationError("retries must be a whole number, 0 or more")


def with_retries(call: Callable[[], T], retries: int) -> T:
    """Return the result of `call`, or raise `UnavailableError` when its retries are used up."""
    try:
        return retry(call, attempts=retries + 1)
    except TransientError as error:
        raise UnavailableError(f"The model failed (attempts: {retries + 1}): {error}") from None


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry and servers refuse."""
    return _SURROGATE.sub("\ufffd", text)


def parse(reply: str | bytes | bytearray, shape: type[Shape]) -> Shape:
    """Validate a JSON reply."""
    try:
        return shape.model_validate_json(reply)
    except pydantic.ValidationError as error:
        # Its message quotes the reply, so it is neither shown nor chained.
        kind = error.errors()[0]["type"]
    raise TransientError(f"the reply is not of the form asked for ({kind})")


def guarded(complete: Callable[[str], str], *, timeout: float) -> Callable[[str], str]:
    """Give a user's function a time limit. It cannot be stopped, so a late call is abandoned."""
    if inspect.iscoroutinefunction(complete):
        raise ValidationError("the function runs on a background thread and cannot be async")

    def run(prompt: str, outcome: Future[str]) -> None:
        try:
            reply: object = complete(prompt)
        except Exception as error:
            # A client library's message may hold the prompt or a key.
            outcome.set_exception(TransientError(f"the function raised {type(error).__name__}"))
            return
        if isinstance(reply, str):
            outcome.set_result(reply)
        else:
            kind = type(reply).__name__
            outcome.set_exception(ValidationError(f"the function must return str, not {kind}"))

    def call(prompt: str) -> str:
        outcome: Future[str] = Future()
        context = contextvars.copy_context()
        # A daemon thread, unlike an executor's, does not hold up the interpreter's exit.
        threading.Thread(target=context.run, args=(run, prompt, outcome), daemon=True).start()
        try:
            return outcome.result(timeout)
        except TimeoutError:
            raise TransientError(f"no reply within {timeout:g} s") from None

    return call


class Endpoint(ProcessAware):
    """An OpenAI-compatible API. Redirects are not followed, so the key goes to one host only."""

    def __init__(self, base_url: str, *, api_key: str | None, timeout: float) -> None:
        try:
            self._url = httpx.URL(base_url)
        except (httpx.InvalidURL, TypeError):
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValidationError("base_url must be an http or https URL, usually ending in /v1")
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            if not isinstance(api_key, str) or not re.fullmatch(r"[!-~]+", api_key.strip()):
                raise ValidationError("api_key must be printable ASCII text without spaces")
            key = api_key.strip()
            self._headers["Authorization"] = f"Bearer {key}"
            # Azure's deployment URLs read a key from this header, and a JWT from the other.
            if "/openai/deployments/" in self._url.path and not key.startswith("eyJ"):
                self._headers["api-key"] = key
        self._timeout = timeout
        self._client: httpx.Client | None = None
        self.watch_process()

    def __del__(self) -> None:
        if client := getattr(self, "_client", None):
            client.close()

    def after_fork_in_child(self) -> None:
        self._client = None

    def post(self, path: str, body: object, shape: type[Shape]) -> Shape:
        """Make one attempt. Error bodies are not read: servers echo keys and prompts in them."""
        client = self._client = self._client or httpx.Client(timeout=self._timeout)
        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{path}")
        deadline = time.monotonic() + self._timeout
        reply = bytearray()
        try:
            content = json.dumps(body)
            with client.stream("POST", url, content=content, headers=self._headers) as response:
                _check_status(response)
                for chunk in response.iter_bytes():
                    reply += chunk
                    # httpx times each read, which a reply that trickles never exceeds.
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
                    if len(reply) > _MAX_REPLY_BYTES:
                        raise UnavailableError("The model's reply is larger than 64 MiB")
        except httpx.TimeoutException:
            raise TransientError(f"no reply within {self._timeout:g} s") from None
        except httpx.HTTPError as error:
            raise TransientError(f"{url.host} cannot be reached ({type(error).__name__})") from None
        return parse(reply, shape)


def _check_status(response: httpx.Response) -> None:
    status = response.status_code
    if status in (401, 403):
        raise AuthError(f"The model's endpoint refused the API key (HTTP {status})")
    if status in (408, 409, 429) or status >= 500:
        after = response.headers.get("Retry-After", "")
        wait = min(float(after), _MAX_WAIT) if after.isdecimal() else 0.0
        raise TransientError(f"HTTP {status}", retry_after=wait)
    if status != 200:
        raise UnavailableError(
            f"The model's endpoint answered HTTP {status}: check base_url and model"
        )
