"""Bundles: from files in either layout, or whole from an export or another store."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lmstore.bundles import Bundle
from lmstore.bundles.changes import redacted_bundle
from lmstore.bundles.collection import BundleCollection
from lmstore.errors import CorruptError
from lmstore.extension.import_run import ImportRun, UnreadableError


def looks_like_bundle(document: Any) -> bool:
    summary = document.get("summary") if isinstance(document, dict) else None
    return isinstance(summary, dict) and "checkpoint_id" in summary and "sessions" in document


def import_bundle(run: ImportRun, bundle: Bundle) -> None:
    collection = BundleCollection(run.db)
    stored = collection.load(id := bundle.bundle_id)
    if run.accept("bundle", id, is_new=not stored, is_different=stored not in (None, bundle)):
        run.write(collection.save(bundle))


def import_bundle_file(
    run: ImportRun, name: str, read: Callable[[], Bundle], *, redact: bool
) -> None:
    try:
        bundle = read()
    except CorruptError as error:
        raise UnreadableError(str(error)) from None  # The file is broken, not the store.
    run.check_unique("bundle", bundle.bundle_id, name)
    if redact and (redacted := redacted_bundle(bundle)) != bundle:
        run.note(f"{name}: the bundle's secrets are redacted (--no-redact keeps them)")
        bundle = redacted
    import_bundle(run, bundle)
