"""What every source of an import or a copy has in common, and the formats that there are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from lmstore.extension.import_run import ImportRun, SourceError
from lmstore.extension.importer import Importer
from lmstore.store.kinds import KINDS
from lmstore.transfer.lines import room_to_recurse

IMPORTERS: dict[str, Importer] = {
    kind.name: kind.load(kind.importer)() for kind in KINDS.values() if kind.importer
}
FORMATS = "export", "conversation", "dataset", "state", *IMPORTERS, "bundles"


class ImportOptions(NamedTuple):
    format: str | None = None
    session: str | None = None
    redact: bool = True

    def refuse_session(self, what: str) -> None:
        if self.session is not None:
            raise SourceError(f"--session is for one conversation or state, not for {what}")


class ImportSource(NamedTuple):
    """`read` is called once for each pass, and advances the progress bar by `total` in all."""

    read: Callable[[ImportRun], None]
    total: int | None = None
    unit: Literal["bytes", "items"] = "items"

    def run(self, run: ImportRun) -> ImportRun:
        """Make one pass, and return the finished run."""
        with room_to_recurse():
            self.read(run)
        run.finish()
        return run
