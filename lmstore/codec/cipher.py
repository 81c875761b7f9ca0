"""Encryption at rest: a store's random data key, wrapped by the user's, and its sealed rows.

Every primitive is `cryptography`'s. AES-GCM with random nonces is safe for 2^32 records under one
key, so the data key only derives subkeys, and each seals far fewer. Nothing depends on a counter,
so a fork, a cloned machine or a restored copy cannot repeat a nonce. docs/format.md has the bytes.
"""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any

from lmstore.codec.framing import check_record, frame, unframe
from lmstore.errors import CorruptError, EngineError, InvalidArgumentError, WrongKeyError

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
    from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap
except ImportError as error:
    raise EngineError(f"a key needs the extra lmstore[encryption]: {error}") from error

_KEY_SIZE, _STORE_ID_SIZE = 32, 16
_SALT_SIZE, _NONCE_SIZE = 4, 12
_RECORDS_PER_SALT = 2**20
_WRAPPED_KEY = b"lmstore:key"


def parse_key(key: object, what: str = "key") -> bytes:
    """No message shows any of the key."""
    if isinstance(key, str):
        try:
            key = bytes.fromhex(key)
        except ValueError:
            key = None  # Raised outside the handler, so that no traceback is chained to this one.
    if not isinstance(key, bytes | bytearray) or len(key) != _KEY_SIZE:
        raise InvalidArgumentError(f"{what} must be 32 bytes, or 64 hex digits")
    return bytes(key)


class Cipher:
    """One store's keys. `secret` is its id and its data key, which are new unless given."""

    def __init__(self, user_key: bytes, secret: bytes | None = None) -> None:
        self.user_key = user_key
        self._secret = secret = secret or os.urandom(_STORE_ID_SIZE + _KEY_SIZE)
        self._store_id = secret[:_STORE_ID_SIZE]
        self.hash_key = self._derive(b"hashes")
        self._subkey = lru_cache(1024)(lambda salt: AESGCM(self._derive(b"rows" + salt)))
        self._salt, self._records_left = b"", 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Cipher, (self.user_key, self._secret)

    def _derive(self, purpose: bytes) -> bytes:
        return HKDFExpand(SHA256(), _KEY_SIZE, purpose).derive(self._secret[_STORE_ID_SIZE:])

    @classmethod
    def unwrap(cls, wrapped: bytes, user_key: bytes, location: str) -> Cipher:
        try:
            return cls(user_key, aes_key_unwrap(user_key, unframe(_WRAPPED_KEY, wrapped)))
        except InvalidUnwrap:
            raise WrongKeyError(f"{location!r} is encrypted with another key") from None
        except CorruptError as error:
            raise CorruptError(f"the wrapped key of {location!r} is damaged: {error}") from None

    def wrap(self, user_key: bytes | None = None) -> bytes:
        return frame(_WRAPPED_KEY, aes_key_wrap(user_key or self.user_key, self._secret))

    def _place(self, table: str, key: bytes) -> bytes:
        return b"%b%b\0%b" % (self._store_id, table.encode(), key)

    def seal(self, table: str, rows: dict[bytes, bytes | None]) -> dict[bytes, bytes | None]:
        """Return the changes with each record's body encrypted."""
        self._records_left -= len(rows)
        if self._records_left < 0:
            self._salt, self._records_left = os.urandom(_SALT_SIZE), _RECORDS_PER_SALT
        salt, nonces = self._salt, os.urandom(_NONCE_SIZE * len(rows))
        encrypt, sealed = self._subkey(salt).encrypt, dict(rows)
        for at, (key, record) in zip(range(0, len(nonces), _NONCE_SIZE), rows.items(), strict=True):
            if record is not None:
                nonce = nonces[at : at + _NONCE_SIZE]
                content = encrypt(nonce, record[1:-4], self._place(table, key))
                sealed[key] = frame(key, b"".join((salt, nonce, content)))
        return sealed

    def open(self, table: str, key: bytes, record: bytes) -> bytes:
        """Return a record with its body decrypted, or else one that fails its checksum."""
        if check_record(key, record):
            return record
        nonce_start, start = 1 + _SALT_SIZE, 1 + _SALT_SIZE + _NONCE_SIZE
        try:
            decrypt = self._subkey(record[1:nonce_start]).decrypt
            body = decrypt(record[nonce_start:start], record[start:-4], self._place(table, key))
        except (InvalidTag, ValueError):
            return frame(key + b"\0", b"")
        return frame(key, body)
