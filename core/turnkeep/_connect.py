"""Chooses a back end by its URL."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._backend import Backend
from turnkeep._errors import UnsupportedError, ValidationError
from turnkeep._keep import Keep
from turnkeep._models import Embedder, Extractor

if TYPE_CHECKING:
    from turnkeep_memory.extraction.policy import Policy

DEFAULT_URL = "turnkeep.db"


def resolve_url(url: str | os.PathLike[str] | None) -> str:
    """Return the URL that `connect` would use."""
    if url is None:
        return os.environ.get("TURNKEEP_URL") or DEFAULT_URL
    return _check.name(os.fspath(url) if isinstance(url, os.PathLike) else url, "url", 8192)


def is_service(url: str) -> bool:
    return url.lstrip().lower().startswith(("http://", "https://"))


@_check.checks_flags
def connect(
    url: str | os.PathLike[str] | None = None,
    *,
    tenant: str | None = None,
    api_key: str | None = None,
    project: str | None = None,
    embedder: Embedder | Literal["default"] | None = "default",
    extractor: Extractor | Callable[[str], Iterable[str]] | Literal["default"] | None = "default",
    policy: Policy | None = None,
    batch: bool | None = None,
    encryption_key: str | Sequence[str] | None = None,
    schema: str | None = None,
    worker: bool = True,
    workers: int = 8,
    job_timeout: float = 300.0,
    scrub: bool = True,
    timeout: float = 30.0,
) -> Keep:
    """Open the stores at `url`, creating or upgrading a database as needed.

    Args:
        url: A path, `":memory:"`, `sqlite:///…`, `postgresql://…` or `https://…`. Defaults to
            `$TURNKEEP_URL`, else `./turnkeep.db`.
        tenant: The tenant of users for whom none is named.
        api_key: The service's key. Defaults to `$TURNKEEP_API_KEY`.
        project: The MemorySync project, for a key that covers a whole organisation. Defaults to
            `$TURNKEEP_PROJECT`.
        embedder: None searches by words alone, and downloads no model.
        extractor: An `Extractor`, or a function from a user's text to the facts in it. None
            extracts nothing.
        policy: What must never become a memory. By default, card numbers and other secrets.
        batch: Whether an exchange's writes are held and sent together. On for HTTP only.
        encryption_key: 32 bytes as URL-safe base64, or several keys with the newest first.
            Defaults to `$TURNKEEP_ENCRYPTION_KEY` for a database.
        schema: The PostgreSQL schema for the tables, created if it is missing. Defaults to
            `$TURNKEEP_SCHEMA`, else `turnkeep`.
        worker: False leaves background jobs to other processes, such as `turnkeep worker`.
        workers: How many users' extractions may run at once in this process, and as many
            users' embeddings. Above 1, the extractor and the embedder must be thread-safe.
        job_timeout: Seconds after which a background job is abandoned, and counts as failed.
        scrub: False puts off the rewrite of a SQLite file after an erasure until `Keep.scrub`.
        timeout: Seconds that one call may wait for the store in all, retries included.
    """
    from turnkeep_memory.search.embedder import Embedding, MiniLM

    url = resolve_url(url)
    tenant = None if tenant is None else _check.label(tenant, "tenant")
    timeout = _check.seconds(timeout, "timeout")
    if not _check.count(workers, "workers"):
        raise ValidationError("workers must be at least 1; worker=False runs no jobs here")
    if not (job_timeout := _check.seconds(job_timeout, "job_timeout")):
        raise ValidationError("job_timeout must be more than 0 seconds")
    if not (embedder is None or embedder == "default" or isinstance(embedder, Embedder)):
        raise ValidationError("embedder must have a `name` and an `embed` method, or be None")
    embedding = Embedding(MiniLM() if isinstance(embedder, str) else embedder)

    backend: Backend
    if is_service(url):
        from turnkeep_backends.http import Remote

        for option, given in {
            "extractor": extractor != "default",
            "policy": policy is not None,
            "encryption_key": encryption_key is not None,
            "schema": schema is not None,
            "scrub": not scrub,
        }.items():
            if given:
                raise UnsupportedError(f"{option}= is for a database; a service has its own")
        backend = Remote(
            url,
            api_key=api_key or os.environ.get("TURNKEEP_API_KEY"),
            project=project or os.environ.get("TURNKEEP_PROJECT") or None,
            tenant=tenant,
            embedding=embedding,
            timeout=timeout,
        )
    else:
        from turnkeep_backends.sql.backend import Engine

        backend = Engine(
            url,
            embedding=embedding,
            extractor=extractor,
            policy=policy,
            encryption_key=(
                os.environ.get("TURNKEEP_ENCRYPTION_KEY") or None
                if encryption_key is None
                else encryption_key
            ),
            schema=schema,
            worker=worker,
            workers=workers,
            job_timeout=job_timeout,
            scrub=scrub,
            timeout=timeout,
        )
    return Keep(
        backend,
        embedding.given,
        tenant=tenant,
        batch=is_service(url) if batch is None else batch,
        timeout=timeout,
    )


aconnect = async_twin(connect)
