"""docs/format.md, "Encryption"."""

import hashlib
import hmac

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from .records import unframe


class Plain:
    """Stands for the keys of a store that has none."""

    features, hash_key = [], b""

    @staticmethod
    def body(table, key, record):
        return unframe(key, record)

    @staticmethod
    def digest(content):
        return hashlib.sha256(content).digest()


class Keys:
    def __init__(self, wrapped, user_key):
        secret = aes_key_unwrap(user_key, unframe(b"lmstore:key", wrapped))
        self._store_id, self._data_key = secret[:16], secret[16:]
        assert len(self._data_key) == 32
        self.features, self.hash_key = ["encryption"], self._expand(b"hashes")

    def _expand(self, purpose):
        """HKDF-Expand, of which 32 bytes are one block."""
        return hmac.digest(self._data_key, purpose + b"\1", "sha256")

    def body(self, table, key, record):
        sealed, place = unframe(key, record), self._store_id + table.encode() + b"\0" + key
        return AESGCM(self._expand(b"rows" + sealed[:4])).decrypt(sealed[4:16], sealed[16:], place)

    def digest(self, content):
        return hmac.digest(self.hash_key, content, "sha256")
