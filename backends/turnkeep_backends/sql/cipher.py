"""Authenticated encryption of stored values, under keys that can be rotated."""

import base64
import hashlib
import os
from collections.abc import Sequence

from turnkeep._errors import AuthError, DataError, ValidationError
from turnkeep._extras import requires_extra

with requires_extra("encryption"):
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES, _ID_BYTES, _NONCE_BYTES = 32, 4, 12


class Cipher:
    """AES-256-GCM. The first key encrypts, and any of them decrypts."""

    def __init__(self, keys: str | Sequence[str]) -> None:
        if isinstance(keys, str | bytes):
            keys = (keys if isinstance(keys, str) else keys.decode("latin-1")).split(",")
        if not isinstance(keys, Sequence) or not keys:
            raise ValidationError("encryption_key must be a key or a list of keys")
        self._keys = {
            hashlib.sha256(b"turnkeep key id" + key).digest()[:_ID_BYTES]: AESGCM(key)
            for key in map(_parse, keys)
        }
        self.key_id = next(iter(self._keys))

    def encrypt(self, header: bytes, data: bytes) -> bytes:
        """Return the key's id, a nonce, and `data` encrypted and bound to `header`."""
        nonce = os.urandom(_NONCE_BYTES)
        return self.key_id + nonce + self._keys[self.key_id].encrypt(nonce, data, header)

    def decrypt(self, header: bytes, stored: bytes) -> bytes:
        key_id, body = stored[:_ID_BYTES], _ID_BYTES + _NONCE_BYTES
        if key_id not in self._keys:
            raise AuthError(
                f"Wrong encryption key: this data was encrypted with key id {key_id.hex()}, "
                f"and the key given has id {', '.join(given.hex() for given in self._keys)}"
            )
        try:
            return self._keys[key_id].decrypt(stored[_ID_BYTES:body], stored[body:], header)
        except (InvalidTag, ValueError):
            raise DataError("An encrypted value is damaged or was tampered with") from None


def _parse(key: str) -> bytes:
    try:
        text = key.decode() if isinstance(key, bytes) else key
        raw = base64.b64decode(text.strip().rstrip("=") + "=", altchars=b"-_", validate=True)
    except (ValueError, AttributeError):
        raw = b""
    if len(raw) != _KEY_BYTES:
        raise ValidationError(
            "An encryption key is 32 bytes as URL-safe base64. Make one with: "
            'python -c "import secrets; print(secrets.token_urlsafe(32))"'
        )
    return raw
