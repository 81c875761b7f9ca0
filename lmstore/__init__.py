"""An embedded store for AI agents' sessions, entries and checkpoints.

The names below, and those in the docs, are public. Everything else is private.
"""

from typing import TYPE_CHECKING

from lmstore.aio import AsyncStore
from lmstore.batch import Batch
from lmstore.codec.tags import Placeholder
from lmstore.durability import Durability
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
from lmstore.sessions.state import SessionState
from lmstore.store import Store, open
from lmstore.writer.write import UNSET

# A program that only stores does not wait for these to be imported.
_HOMES = {
    "BackupReport": "maintenance.reports",
    "Checkpoint": "checkpoints.model",
    "CheckpointInfo": "checkpoints.model",
    "CompactReport": "maintenance.reports",
    "EntryLog": "entries.protocol",
    "NullEntries": "entries.protocol",
    "Problem": "maintenance.reports",
    "Retention": "maintenance.retention",
    "SalvageReport": "maintenance.reports",
    "StateDelta": "sessions.delta",
    "Stats": "maintenance.reports",
    "ThreadState": "checkpoints.model",
    "VerifyReport": "maintenance.reports",
    "compact": "maintenance.compacting",
    "redact": "redaction",
    "salvage": "maintenance.salvaging",
    "verify": "maintenance.verifying",
}

if TYPE_CHECKING:
    from lmstore import bundles as bundles
    from lmstore.checkpoints.model import Checkpoint, CheckpointInfo, ThreadState
    from lmstore.entries.protocol import EntryLog, NullEntries
    from lmstore.maintenance.compacting import compact
    from lmstore.maintenance.reports import (
        BackupReport,
        CompactReport,
        Problem,
        SalvageReport,
        Stats,
        VerifyReport,
    )
    from lmstore.maintenance.retention import Retention
    from lmstore.maintenance.salvaging import salvage
    from lmstore.maintenance.verifying import verify
    from lmstore.redaction import redact
    from lmstore.sessions.delta import StateDelta
else:

    def __getattr__(name):
        from importlib import import_module

        if name == "bundles":
            return import_module("lmstore.bundles")
        if name not in _HOMES:
            raise AttributeError(f"module 'lmstore' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"lmstore.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return sorted({*globals(), *_HOMES, "bundles"})


__all__ = [
    "UNSET",
    "AlreadyExistsError",
    "AsyncStore",
    "BackupReport",
    "Batch",
    "Checkpoint",
    "CheckpointInfo",
    "ClosedError",
    "CompactReport",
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
    "Problem",
    "ReadOnlyError",
    "Retention",
    "SalvageReport",
    "SessionState",
    "StateDelta",
    "Stats",
    "Store",
    "StoreFullError",
    "ThreadState",
    "TooLargeError",
    "UnsupportedValueError",
    "VerifyReport",
    "compact",
    "open",
    "redact",
    "salvage",
    "verify",
]
