"""The registry of kinds: each sort of data that a store holds, and the key space that it is in.

A framework is one folder in `integrations/` and one entry here. An entry names its code in
strings, which are imported on first use, so a program loads only the integrations that it needs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lmstore.checkpoints.indexes import USER_INDEXERS, Indexers
from lmstore.checkpoints.pruning import PruningHooks
from lmstore.codec.keys import Space, unnamed_space
from lmstore.extension.extras import deferring_adapters
from lmstore.store.lazy import load_name


class Kind(NamedTuple):
    """`view` and the other fields that name code are "module.attribute" within `package`."""

    name: str  # What `--kind`, an adapter and an export call it. It never changes.
    space: bytes  # The first byte of its keys. It is stored, so it never changes either.
    package: str
    view: str  # Its `extension.view.View`.
    scanner: str  # Its `extension.scanner.Scanner`.
    has_checkpoints: bool = False  # Whether it keeps a history, which `Retention` then trims.
    has_messages: bool = False
    # Whether each key starts with an id that users know, so that a prefix selects whole sessions.
    is_keyed_by_id: bool = False
    importer: str | None = None  # Its `extension.importer.Importer`.
    detach: str | None = None  # Its `checkpoints.pruning.Detach`.
    indexer: str | None = None  # Its `checkpoints.indexes.Indexer`.

    def load(self, path: str) -> Any:
        """Import and return what one of the fields names, without importing the framework."""
        module, _, attribute = f"{self.package}.{path}".rpartition(".")
        with deferring_adapters():
            return load_name(module, attribute)

    def pruning_hooks(self) -> PruningHooks:
        """Return `detach` and `indexer` in a form that imports them only when they are needed."""
        detach, indexer = self.detach, self.indexer
        return PruningHooks(
            None if detach is None else lambda *args: self.load(detach)(*args),
            lambda: None if indexer is None else self.load(indexer),
        )


_VIEWS = "lmstore.store.views"
_REGISTRY = (
    Kind(
        "checkpoints",
        Space.USER,
        _VIEWS,
        "collections.SessionView",
        "scanners.SessionScanner",
        has_checkpoints=True,
        has_messages=True,
        is_keyed_by_id=True,
    ),
    Kind(
        "sessions",
        Space.USER,
        _VIEWS,
        "collections.StateView",
        "scanners.StateScanner",
        is_keyed_by_id=True,
    ),
    Kind(
        "entries",
        Space.USER,
        _VIEWS,
        "collections.EntryView",
        "scanners.EntryScanner",
        is_keyed_by_id=True,
    ),
    Kind("bundles", Space.BUNDLES, _VIEWS, "bundles.BundleView", "scanners.BundleScanner"),
    Kind(
        "langgraph",
        b"\1",
        "lmstore.integrations.langgraph",
        "_view.ThreadView",
        "_scanners.ThreadScanner",
        has_checkpoints=True,
        has_messages=True,
        is_keyed_by_id=True,
        importer="_importer.LangGraphImporter",
        detach="_detaching.detach",
        indexer="_finding.index_thread",
    ),
    Kind(
        "langgraph-store",
        b"\2",
        "lmstore.integrations.langgraph",
        "_store_view.ItemView",
        "_scanners.ItemScanner",
        importer="_store_importer.StoreImporter",
    ),
    Kind(
        "openai-agents",
        b"\3",
        "lmstore.integrations.openai_agents",
        "_view.AgentSessionView",
        "_scanner.AgentSessionScanner",
        has_messages=True,
        is_keyed_by_id=True,
        importer="_importer.AgentsImporter",
    ),
    Kind(
        "adk",
        b"\4",
        "lmstore.integrations.adk",
        "_view.AdkSessionView",
        "_scanner.AdkSessionScanner",
        has_messages=True,
        importer="_importer.AdkImporter",
    ),
)
KINDS = {kind.name: kind for kind in _REGISTRY}
# Exports and reports name a key space after its kind, except the one that three kinds share.
SPACE_NAMES = dict(sorted((kind.space, kind.name) for kind in _REGISTRY)) | {Space.USER: "user"}


def space_name(key: bytes) -> str:
    """Return the name of a key's space. A later lmstore may have written one that has no entry."""
    return SPACE_NAMES.get(key[:1]) or unnamed_space(key)


def indexers() -> Indexers:
    """Return the indexer of each key space, for whatever stores or checks the sessions of all."""
    theirs = {kind.space: kind.load(kind.indexer) for kind in _REGISTRY if kind.indexer}
    return {**USER_INDEXERS, **theirs}


def retained_spaces() -> dict[bytes, PruningHooks]:
    """Return the key spaces that `Retention` trims, each with its hooks."""
    return {kind.space: kind.pruning_hooks() for kind in _REGISTRY if kind.has_checkpoints}
