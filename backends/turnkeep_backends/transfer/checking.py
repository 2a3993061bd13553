"""Checks a whole export before any of it is stored, and holds it on disk meanwhile."""

import marshal
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from itertools import chain, islice
from typing import Self

from turnkeep import _json
from turnkeep._backend import Owner
from turnkeep._errors import ValidationError
from turnkeep._transfer import Entry
from turnkeep._types import Usage
from turnkeep_backends.transfer.disk_map import DiskMap
from turnkeep_backends.transfer.entries import (
    END,
    FORMAT,
    HEADER,
    KEY_TYPES,
    cost_of_entries,
    read_entry,
)

_BATCH = 500
_BATCH_BYTES = 2**20


def check_entries(
    entries: Iterable[object],
    tenant: str | None,
    check_session: Callable[[Owner, Entry], None] = lambda owner, session: None,
) -> Iterator[Entry]:
    """Yield the entries, or raise a `ValidationError` that starts with a bad one's number.

    With a `tenant`, all users are moved into it. They must then be of one tenant, or two people
    with the same id would become one.
    """
    owner, origin, is_open = None, None, False
    with DiskMap() as seen:
        for number, raw in enumerate(entries, 1):
            try:
                if not isinstance(raw, dict):
                    raise ValidationError(f"it must be a dict, not {type(raw).__name__}")
                kind, entry = read_entry(raw)
                _json.check({**raw, "payload": None, "value": None, "metadata": None}, "it")
                if kind in (HEADER, END):
                    is_open = kind == HEADER
                    if is_open and entry["format"] > FORMAT:
                        raise ValidationError(f"it has format {entry['format']}; upgrade Turnkeep")
                elif kind == "user":
                    origin = origin or entry["tenant"]
                    if tenant and entry["tenant"] != origin:
                        raise ValidationError(
                            f"the export has several tenants, which cannot all go into {tenant!r}. "
                            "Move one at a time, or connect with no tenant and a key for all."
                        )
                    owner = Owner(tenant or entry["tenant"], entry["user"])
                    raw = raw | {"tenant": owner.tenant}
                elif kind == "api_key":
                    seen.add([entry["id"]], "")
                elif kind == "api_usage" and seen.first([entry["key_id"]]) is None:
                    raise ValidationError("its api_key has not come before it")
                elif owner is None:
                    if kind not in KEY_TYPES:
                        raise ValidationError(f"this {kind} comes before any user")
                elif kind == "session":
                    check_session(owner, entry)
                    seen.add(_thread(owner, entry), "seen")
                elif kind in ("turn", "record") and not seen.first(_thread(owner, entry)):
                    raise ValidationError("its session has not come before it")
            except ValidationError as error:
                raise ValidationError(f"Entry {number}: {error}") from None
            yield raw
    if is_open:
        raise ValidationError("The export was cut short: its last line is missing")


def cost_of_load(entries: Iterable[object], tenant: str | None) -> Usage:
    """Return what a load costs on a database or on Turnkeep's server."""
    return Usage(adds=cost_of_entries(entry["type"] for entry in check_entries(entries, tenant)))


def loadable(entries: Iterable[Entry], notes: dict[str, str], *, keys: bool) -> Iterator[Entry]:
    """Leave out the entries that are not to be stored, and say in `notes` what they were."""
    for entry in entries:
        if entry["type"] in KEY_TYPES and not keys:
            notes["keys"] = "API keys: only a database that is opened with no tenant takes them."
        elif entry["type"] == "remark":
            notes["remarks"] = "What the user said in others' threads: it moves with their owners."
        else:
            yield entry


def _thread(owner: Owner, entry: Entry) -> list[str]:
    return [*owner, entry["session"], entry["source"]]


def different_thread(session_id: str) -> str:
    return f"the store already has a different thread {session_id!r}. Delete it, or load elsewhere."


class Spool:
    """Entries in an unnamed temporary file, to be read back any number of times."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        encrypt, self._decrypt = _one_time_cipher()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._batches = self.count = 0
        try:
            lines = map(_json.encode, entries)
            while batch := _take(lines):
                marshal.dump(encrypt(zlib.compress(b"[%b]" % b",".join(batch), 1)), self._file)
                self._batches += 1
                self.count += len(batch)
        except BaseException:
            self._file.close()
            raise

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[Entry]]:
        self._file.seek(0)
        for _ in range(self._batches):
            yield _json.decode(zlib.decompress(self._decrypt(marshal.load(self._file))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()


def _one_time_cipher() -> tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]:
    """Return how to encrypt and decrypt, under a key that never leaves memory."""
    # A process that lacks this optional package cannot open an encrypted database.
    if not find_spec("cryptography"):
        return bytes, bytes
    from cryptography.fernet import Fernet

    fernet = Fernet(Fernet.generate_key())
    return fernet.encrypt, fernet.decrypt


def _take(lines: Iterator[bytes]) -> list[bytes]:
    batch, size = [], 0
    for line in islice(lines, _BATCH):
        batch.append(line)
        if (size := size + len(line)) > _BATCH_BYTES:
            break
    return batch
