"""Seals every row on its way into an engine, and opens it on its way out.

So the data file, the journal and a server's tables hold only ciphertext, and the layers above see
none. A store without a key is not wrapped, and does not import the cipher.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from lmstore.codec.framing import Row
from lmstore.engines.base import Engine, RowChanges, RowReader, WritePlan
from lmstore.errors import WrongKeyError

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher

T = TypeVar("T")
# The user's key; or a `Cipher`, for a store that has, or is to have, that very data key.
Key: TypeAlias = "bytes | Cipher | None"


def checked_key(key: object, what: str = "key") -> bytes | None:
    if key is None:
        return None
    from lmstore.codec.cipher import parse_key

    return parse_key(key, what)


def new_cipher(key: Key) -> Cipher | None:
    """Return the cipher for a store that is being made."""
    if not isinstance(key, bytes):
        return key
    from lmstore.codec.cipher import Cipher

    return Cipher(key)


def unlock(wrapped: bytes | None, key: Key, location: str) -> Cipher | None:
    """Return a store's cipher, given its wrapped data key, or None if it has neither."""
    if wrapped is None:
        if key is not None:
            raise WrongKeyError(
                f"a key was given, but {location!r} is not encrypted, or its wrapped key is lost"
            )
        return None
    if key is None:
        raise WrongKeyError(
            f"{location!r} is encrypted: give its key, or set LMSTORE_KEY for the command"
        )
    if not isinstance(key, bytes):
        return key
    from lmstore.codec.cipher import Cipher

    return Cipher.unwrap(wrapped, key, location)


def rekeyed_error(location: str) -> WrongKeyError:
    return WrongKeyError(f"the key of {location!r} has just been changed by another process")


class _Rows:
    """A `RowReader` or a `RowWriter`. The calls that carry no record go straight through."""

    __slots__ = ("_cipher", "_rows", "hash_key")

    def __init__(self, rows: Any, cipher: Cipher) -> None:
        self._rows, self._cipher, self.hash_key = rows, cipher, cipher.hash_key

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rows, name)

    def get(self, table: str, key: bytes) -> bytes | None:
        record = self._rows.get(table, key)
        return None if record is None else self._cipher.open(table, key, record)

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        found, open = self._rows.rows(table, start, stop, limit, reverse), self._cipher.open
        return [(key, open(table, key, record)) for key, record in found]

    def apply(self, table: str, changes: RowChanges) -> None:
        self._rows.apply(table, self._cipher.seal(table, changes))


def decrypted(rows: RowReader, cipher: Cipher | None) -> RowReader:
    return cast(RowReader, _Rows(rows, cipher)) if cipher else rows


class _EncryptedEngine:
    """An `Engine`, and a `JournalingEngine` if the one inside is."""

    def __init__(self, engine: Any, cipher: Cipher) -> None:
        self._engine, self.cipher = engine, cipher
        self.journaling = self if engine.journaling else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def read(self, reading: Callable[[Any], T]) -> Any:
        return self._engine.read(lambda rows: reading(_Rows(rows, self.cipher)))

    def read_long(self, reading: Callable[[Any], T]) -> Any:
        return self._engine.read_long(lambda rows: reading(_Rows(rows, self.cipher)))

    def write(self, writing: Callable[[Any], T], plans: Sequence[WritePlan], *flush: bool) -> Any:
        return self._engine.write(lambda rows: writing(_Rows(rows, self.cipher)), plans, *flush)

    def append(self, stage: object, flush: bool) -> None:
        """Leave the commit to `write`, since C would stage its rows unsealed."""


def encrypted(engine: Engine) -> Engine:
    return cast(Engine, _EncryptedEngine(engine, engine.cipher)) if engine.cipher else engine
