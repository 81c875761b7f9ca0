"""An embedded store for AI agents' sessions, entries and checkpoints.

The names below, and those in the docs, are public. Everything else is private.
"""

from lmstore.aio import AsyncStore
from lmstore.batch import Batch
from lmstore.checkpoints.model import Checkpoint, CheckpointInfo, ThreadState
from lmstore.codec.tags import Placeholder
from lmstore.durability import Durability
from lmstore.entries.protocol import EntryLog, NullEntries
from lmstore.errors import (
    AlreadyExistsError,
    ClosedError,
    ConflictError,
    CorruptError,
    EngineError,
    IncompatibleFormatError,
    InvalidArgumentError,
    InvalidIdError,
    LMStoreError,
    NotConfiguredError,
    NotFoundError,
    ReadOnlyError,
    StoreFullError,
    TooLargeError,
    UnsupportedValueError,
)
from lmstore.redaction import redact
from lmstore.sessions.delta import StateDelta
from lmstore.sessions.state import SessionState
from lmstore.store import Store, open
from lmstore.writer.write import UNSET

__all__ = [
    "UNSET",
    "AlreadyExistsError",
    "AsyncStore",
    "Batch",
    "Checkpoint",
    "CheckpointInfo",
    "ClosedError",
    "ConflictError",
    "CorruptError",
    "Durability",
    "EngineError",
    "EntryLog",
    "IncompatibleFormatError",
    "InvalidArgumentError",
    "InvalidIdError",
    "LMStoreError",
    "NotConfiguredError",
    "NotFoundError",
    "NullEntries",
    "Placeholder",
    "ReadOnlyError",
    "SessionState",
    "StateDelta",
    "Store",
    "StoreFullError",
    "ThreadState",
    "TooLargeError",
    "UnsupportedValueError",
    "open",
    "redact",
]
