"""An embedded store for AI agents' sessions, entries and checkpoints.

Only the names in `__all__` and in the API reference (docs/api.md) are public.
"""

from typing import TYPE_CHECKING

try:
    import lmstore.codec._core as _core  # noqa: F401
    import lmstore.codec._objects as _objects  # noqa: F401
except ModuleNotFoundError as _error:
    if not str(_error.name).startswith("lmstore.codec._"):
        raise
    raise ModuleNotFoundError(
        f"lmstore was imported from {__path__[0]}, where its C extensions are not built. If that "
        "is a checkout, run `pip install -e .` in it, or run Python from another folder to use an "
        "installed lmstore",
        name=_error.name,
    ) from None

from lmstore.codec.public_names import publish as _publish
from lmstore.codec.tags import Placeholder
from lmstore.codec.values import Codec as _Codec
from lmstore.db.write import UNSET, Unset
from lmstore.db.write_batch import Handle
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
    WrongKeyError,
)
from lmstore.store.durability import Durability
from lmstore.store.lazy import load_module as _load_module
from lmstore.store.lazy import load_name as _load_name
from lmstore.store.store import Store, open

# The public names that are imported on first use, by module. Any other is a report, which
# `maintenance.reports` defines.
_LAZY_MODULES = {
    "checkpoints.model": ("Change", "Checkpoint", "CheckpointInfo", "ThreadState"),
    "entries.protocol": ("EntryLog", "NullEntries"),
    "maintenance.retention": ("Retention",),
    "redaction": ("redact",),
    "replication.restoring": ("RestoreReport", "restore"),
    "replication.state": ("ReplicaStatus",),
    "sessions.delta": ("StateDelta",),
    "sessions.state": ("SessionState",),
    "store.aio": ("AsyncStore",),
    "store.batch": ("Batch",),
    "store.lease": ("Lease",),
    "store.maintenance": ("compact", "salvage", "upgrade", "verify"),
    "store.search": ("Match",),
}

if TYPE_CHECKING:
    from lmstore import bundles as bundles
    from lmstore.checkpoints.model import Change, Checkpoint, CheckpointInfo, ThreadState
    from lmstore.entries.protocol import EntryLog, NullEntries
    from lmstore.maintenance.reports import (
        BackupReport,
        CompactReport,
        Counts,
        Latency,
        Problem,
        SalvageReport,
        SessionSize,
        Stats,
        VerifyReport,
    )
    from lmstore.maintenance.retention import Retention
    from lmstore.redaction import redact
    from lmstore.replication.restoring import RestoreReport, restore
    from lmstore.replication.state import ReplicaStatus
    from lmstore.sessions.delta import StateDelta
    from lmstore.sessions.state import SessionState
    from lmstore.store.aio import AsyncStore
    from lmstore.store.batch import Batch
    from lmstore.store.lease import Lease
    from lmstore.store.maintenance import compact, salvage, upgrade, verify
    from lmstore.store.search import Match
else:

    def __getattr__(name):
        if name == "bundles":
            return _load_module("lmstore.bundles")
        if name not in __all__:
            raise AttributeError(f"module 'lmstore' has no attribute {name!r}")
        homes = (module for module, names in _LAZY_MODULES.items() if name in names)
        home = next(homes, "maintenance.reports")
        globals()[name] = found = _load_name(f"lmstore.{home}", name)
        return found

    def __dir__():
        return [*__all__, "bundles"]


__all__ = [
    "UNSET",
    "AlreadyExistsError",
    "AsyncStore",
    "BackupReport",
    "Batch",
    "Change",
    "Checkpoint",
    "CheckpointInfo",
    "ClosedError",
    "CompactReport",
    "ConflictError",
    "CorruptError",
    "Counts",
    "Durability",
    "EngineError",
    "EntryLog",
    "Handle",
    "IncompatibleFormatError",
    "InvalidArgumentError",
    "InvalidIdError",
    "LMStoreError",
    "Latency",
    "Lease",
    "Match",
    "NotConfiguredError",
    "NotFoundError",
    "NullEntries",
    "Placeholder",
    "Problem",
    "ReadOnlyError",
    "ReplicaStatus",
    "RestoreReport",
    "Retention",
    "SalvageReport",
    "SessionSize",
    "SessionState",
    "StateDelta",
    "Stats",
    "Store",
    "StoreFullError",
    "ThreadState",
    "TooLargeError",
    "Unset",
    "UnsupportedValueError",
    "VerifyReport",
    "WrongKeyError",
    "compact",
    "open",
    "redact",
    "restore",
    "salvage",
    "upgrade",
    "verify",
]


# Every codec can store a `SessionState`, but `codec` may not import the layer that defines it.
_Codec.own_types = lambda codec: _load_name("lmstore.sessions.state", "own_types")(codec)
_publish(__name__, *map(globals().get, __all__))
