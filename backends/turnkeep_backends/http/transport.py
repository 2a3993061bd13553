"""One request to the service: its timeout, its retries, and its failure as a Turnkeep error."""

import functools
import ipaddress
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx

from turnkeep._errors import (
    AuthError,
    ConflictError,
    DataError,
    QuotaError,
    TurnkeepError,
    UnavailableError,
    UnsupportedError,
    ValidationError,
)
from turnkeep._process import ProcessAware
from turnkeep._retry import TransientError, retry
from turnkeep._timeout import waiting
from turnkeep_backends import wire
from turnkeep_backends.http.deadline import send
from turnkeep_backends.http.pacer import Pacer

ATTEMPTS = 5
FIRST_PAUSE = 0.2

_MAX_PAUSE = 2.0
_REFUSALS: dict[int, type[TurnkeepError]] = {
    400: ValidationError,
    401: AuthError,
    402: QuotaError,
    403: AuthError,
    404: UnsupportedError,
    405: UnsupportedError,
    409: ValidationError,
    413: ValidationError,
    422: ValidationError,
    501: UnsupportedError,
}
_GATED = (400, 401, 403, 404, 405, 422, 501)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_HEADER_VALUE = re.compile(r"[!-~]+")

# Loading the certificates takes longer than many requests do.
_tls = functools.cache(httpx.create_ssl_context)


class Reply(NamedTuple):
    body: Any
    headers: Mapping[str, str]
    repeated: bool
    """Whether an earlier attempt may have taken effect."""


class GatedError(UnsupportedError):
    """A gateway in front of Turnkeep's server passes only the documented routes."""


class _AttemptError(TransientError):
    def __init__(self, cause: str, *, arrived: bool, retry_after: float = 0) -> None:
        super().__init__(cause, retry_after=retry_after)
        self.arrived = arrived
        """Whether the service may have acted on the request."""


class _RateError(_AttemptError):
    """A 429. It does not count as one of the `ATTEMPTS`, because the service is not failing."""


class Transport(ProcessAware):
    def __init__(self, url: str, api_key: str | None, project: str | None, timeout: float) -> None:
        self.url = _base_url(url)
        if not api_key:
            raise AuthError("A service needs a key: pass api_key= or set TURNKEEP_API_KEY.")
        if not isinstance(api_key, str) or not _HEADER_VALUE.fullmatch(api_key.strip()):
            raise AuthError("The API key must be printable ASCII with no spaces.")
        self._headers = {"x-api-key": api_key.strip(), "content-type": "application/json"}
        if project is not None:
            if not isinstance(project, str) or not _HEADER_VALUE.fullmatch(project):
                raise ValidationError("project must be printable ASCII with no spaces")
            self._headers["x-project-id"] = project
        self._pacer = Pacer()
        self._timeout = timeout
        self.passes_options = True
        """False once a gateway has dropped or refused `wire.OPTIONS_HEADER`."""
        self._client = self._new_client()
        self.watch_process()

    def _new_client(self) -> httpx.Client:
        return httpx.Client(
            base_url=self.url,
            headers=self._headers,
            verify=_tls(),
            trust_env=not _is_loopback(self.url.host),
        )

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        headers: Mapping[str, str] | None = None,
        waits: float = 0,
    ) -> Reply:
        """Send a request that is safe to repeat. The service may hold it for `waits` seconds."""
        content = None if body is None else wire.encode(body)
        request = self._client.build_request(method, path, content=content, headers=headers)
        with waiting(self._timeout, extra=waits) as seconds:
            return self._send_with_retries(request, seconds)

    def stream(self, path: str, query: Mapping[str, str], body: Iterable[bytes]) -> Iterator[bytes]:
        """Post a body that can be read again, and yield the reply as it comes.

        It is retried like any request until the reply starts.
        """
        request = self._client.build_request(
            "POST", path, params=query, content=body, timeout=self._timeout
        )
        with closing(self._send_with_retries(request, self._timeout, stream=True).body) as response:
            try:
                yield from response.iter_bytes()
            except httpx.RequestError as error:
                cause = type(error).__name__
                raise UnavailableError(f"{self.url} broke off its reply: {cause}.") from error

    def _send_with_retries(
        self, request: httpx.Request, seconds: float, *, stream: bool = False
    ) -> Reply:
        if self._client.is_closed:
            raise UnavailableError("This Keep is closed.")
        deadline = time.monotonic() + seconds
        failures: list[_AttemptError] = []

        def attempt() -> Reply:
            if (booked_at := self._pacer.wait(deadline)) is None:
                raise UnavailableError(
                    f"{self.url} limits its rate, and too many calls are waiting."
                )
            repeated = any(failure.arrived for failure in failures)
            try:
                reply = self._send(request, repeated, None if stream else deadline)
            except _RateError:
                # Exports have a limit of their own, which says nothing about other requests.
                if not stream:
                    self._pacer.refused(booked_at)
                raise
            except _AttemptError as failure:
                failures.append(failure)
                raise
            self._pacer.accepted()
            return reply

        def may_retry(error: BaseException) -> bool:
            return isinstance(error, _AttemptError) and len(failures) < ATTEMPTS

        try:
            return retry(
                attempt,
                when=may_retry,
                seconds=seconds,
                first_pause=FIRST_PAUSE,
                max_pause=_MAX_PAUSE,
            )
        except _RateError as error:
            raise UnavailableError(f"{self.url} is limiting this key's rate ({error}).") from None
        except _AttemptError as failure:
            raise UnavailableError(
                f"{self.url} is unavailable: {failure} (attempt {len(failures)})."
            ) from failure.__cause__

    def _send(self, request: httpx.Request, repeated: bool, deadline: float | None) -> Reply:
        try:
            response = send(self._client, request, deadline)
            if deadline is None and response.is_success:
                return Reply(response, response.headers, repeated)
            response.read()
        except httpx.RequestError as error:
            arrived = not isinstance(error, _NEVER_SENT)
            cause = type(error).__name__
            if isinstance(error, httpx.TimeoutException):
                cause += f", since the call ran past timeout={self._timeout:g}"
            raise _AttemptError(cause, arrived=arrived) from error
        body, status = _json_of(response), response.status_code
        is_turnkeep = wire.VERSION_HEADER in response.headers
        if response.is_success:
            if body is None and status != 204:
                raise _AttemptError("its reply is not JSON", arrived=True)
            if wire.OPTIONS_HEADER in request.headers:
                self.passes_options = wire.OPTIONS_HEADER in response.headers
            return Reply(body, response.headers, repeated)

        cause = f"HTTP {status}"
        if _HEADER_VALUE.fullmatch(request_id := response.headers.get("x-request-id", "")):
            cause += f", request {request_id:.64}"
        # Another service's explanation may quote what was sent.
        if is_turnkeep and isinstance(body, dict) and isinstance(body.get("detail"), str):
            cause += f": {body['detail']:.500}"
        if not is_turnkeep and status in _GATED and wire.PREFIX in request.url.path:
            raise GatedError(f"{self.url} does not let Turnkeep's own routes through ({cause}).")
        if not is_turnkeep and status in _GATED and wire.OPTIONS_HEADER in request.headers:
            del request.headers[wire.OPTIONS_HEADER]
            self.passes_options = False
            raise _AttemptError(cause, arrived=False)
        if is_turnkeep and status == 409 and wire.PREFIX in request.url.path:
            raise ConflictError(body["detail"])
        if status in _REFUSALS:
            raise _REFUSALS[status](f"{self.url} refused the request ({cause}).")
        if is_turnkeep and status == 500:
            raise DataError(f"{self.url} could not answer ({cause}).")
        if status == 429 and _is_plan_limit(body):
            raise QuotaError(f"The service's plan is used up ({cause}).")
        if status == 429:
            raise _RateError(cause, arrived=False, retry_after=_delay(response, body))
        if status == 408 or status >= 500:
            raise _AttemptError(cause, arrived=status >= 500, retry_after=_delay(response, body))
        raise UnavailableError(f"{self.url} gave an unexpected answer ({cause}). Check the URL.")

    def close(self) -> None:
        self._client.close()

    def after_fork_in_child(self) -> None:
        self._pacer = Pacer()
        # The parent's connections are dropped, not closed: it is still talking over them.
        if not self._client.is_closed:
            self._client = self._new_client()


def _base_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url)
        fits = parsed.host and "%" not in parsed.host and 0 < (parsed.port or 1) < 2**16
        if fits and not (parsed.userinfo or parsed.query or parsed.fragment):
            return parsed
    raise ValidationError(
        "A service's url must look like https://host[:port][/path]. Its key goes in api_key=."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _json_of(response: httpx.Response) -> Any:
    try:
        return json.loads(response.content)
    except (ValueError, RecursionError):
        return None


def _is_plan_limit(body: Any) -> bool:
    """The vendor's evaluation plans answer 429 when they run out, and no wait mends that."""
    detail = body.get("detail") if isinstance(body, dict) else None
    return isinstance(detail, dict) and detail.get("error") == "limit_exceeded"


def _delay(response: httpx.Response, body: Any) -> float:
    """Return the seconds that the service asked for, in a header or in either place in its body."""
    places = [body, body.get("error")] if isinstance(body, dict) else []
    asked = [place.get("retry_after") for place in places if isinstance(place, dict)]
    for value in filter(None, [*asked, response.headers.get("retry-after")]):
        with suppress(TypeError, ValueError, OverflowError):
            return max(0.0, float(value))
        with suppress(TypeError, ValueError):
            return max(0.0, (parsedate_to_datetime(str(value)) - datetime.now(UTC)).total_seconds())
    return 0
