"""Stored values. The first byte says whether the rest is compressed, encrypted, or both."""

from __future__ import annotations

import hmac
import os
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from turnkeep import _json
from turnkeep._errors import AuthError, DataError
from turnkeep_backends.sql.database import Database

if TYPE_CHECKING:
    from turnkeep_backends.sql.cipher import Cipher

COMPRESSED, ENCRYPTED = 0x01, 0x02

_WORTH_COMPRESSING = 512


class ColumnCodec:
    """Compresses and encrypts what goes into a `{value}` column, and reverses that."""

    def __init__(self, keys: str | Sequence[str] | None) -> None:
        self.cipher: Cipher | None = None
        if keys is not None:
            from turnkeep_backends.sql import cipher

            self.cipher = cipher.Cipher(keys)
        self._secret = b""

    def unlock(self, db: Database) -> None:
        """Read the database's secret. Raise `AuthError` unless our key is the one that it has."""
        select = "SELECT secret FROM turnkeep_format"
        if (stored := db.value(select)) is None:
            with db.write() as tx:
                secret = self.pack(os.urandom(32))
                tx.query("UPDATE turnkeep_format SET secret = ? WHERE secret IS NULL", secret)
                stored = tx.value(select)
        self._secret = self.unpack(stored)
        if self.cipher and not stored[0] & ENCRYPTED:
            raise AuthError(
                f"{db!r} is not encrypted. Open it without a key, or encrypt it first with "
                "`turnkeep rekey`."
            )

    def pack(self, data: bytes, *, compress: bool = True) -> bytes:
        flags = ENCRYPTED if self.cipher else 0
        if compress and len(data) >= _WORTH_COMPRESSING:
            # Setting up the default window and tables takes longer than compressing a message.
            bits = min(len(data).bit_length() + 1, zlib.MAX_WBITS)
            compressor = zlib.compressobj(1, wbits=bits, memLevel=bits - 7)
            smaller = compressor.compress(data) + compressor.flush()
            if len(smaller) < 0.9 * len(data):
                flags, data = flags | COMPRESSED, smaller
        header = bytes([flags])
        return header + (self.cipher.encrypt(header, data) if self.cipher else data)

    def unpack(self, stored: bytes) -> bytes:
        if not isinstance(stored, bytes) or not stored or stored[0] > COMPRESSED | ENCRYPTED:
            raise DataError("A stored value is damaged: its codec is unknown")
        flags, data = stored[0], stored[1:]
        if flags & ENCRYPTED:
            if self.cipher is None:
                raise AuthError(
                    "This database is encrypted. Give encryption_key=, or set "
                    "TURNKEEP_ENCRYPTION_KEY."
                )
            data = self.cipher.decrypt(stored[:1], data)
        elif self.cipher and self._secret:
            # Accepting it would let anyone who can write a row forge one without the key.
            raise DataError(
                "A value in this encrypted database is not encrypted. If a process without the "
                "key wrote it, run `turnkeep rekey`; otherwise it was tampered with."
            )
        try:
            return zlib.decompress(data) if flags & COMPRESSED else data
        except zlib.error:
            raise DataError("A stored value is damaged: it does not decompress") from None

    def pack_text(self, text: str) -> bytes:
        return self.pack(text.encode("utf-8", "surrogatepass"))

    def unpack_text(self, stored: bytes) -> str:
        try:
            return self.unpack(stored).decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise DataError("A stored text is damaged: it is not UTF-8") from None

    def pack_json(self, value: Any) -> bytes | None:
        """Pack a checked JSON value. None stays None, which is SQL's NULL."""
        return None if value is None else self.pack(_json.encode(value))

    def unpack_json(self, stored: bytes | None) -> Any:
        return None if stored is None else _json.decode(self.unpack(stored))

    def digest(self, text: str) -> str:
        """Return a fingerprint that, in an encrypted database, cannot confirm a guess."""
        data = text.encode("utf-8", "surrogatepass")
        return hmac.digest(self._secret, data, "sha256")[:16].hex()
