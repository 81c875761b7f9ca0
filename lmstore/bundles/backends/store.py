"""The backend that is another lmstore store, in a directory or on a server."""

from __future__ import annotations

from collections.abc import Callable

from lmstore.bundles.api import Bundles
from lmstore.bundles.backends.protocol import BundleBackend
from lmstore.bundles.bundle import Bundle
from lmstore.bundles.collection import BundleCollection
from lmstore.codec.values import Codec
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.db.write import AtomicWrites, Write
from lmstore.engines import open_engine


class StoreBackend(Bundles, BundleBackend):
    def __init__(self, location: str) -> None:
        engine = open_engine(location, create=True, max_size=None)
        try:
            db = Database(engine, Codec(), is_buffered=False, is_readonly=False)
            super().__init__(BundleCollection(db))
        except BaseException:
            engine.close()
            raise

    def deliver(
        self, bundle_id: str, bundle: Bundle | None, check: Callable[[Snapshot], None]
    ) -> None:
        """Save or delete a bundle, unless `check`, which runs under the write lock, raises."""
        write = self._collection.save(bundle) if bundle else self._collection.delete(bundle_id)
        self._db.write(AtomicWrites([Write(check, (), is_delete=True), write]))

    def close(self) -> None:
        self._db.close()
