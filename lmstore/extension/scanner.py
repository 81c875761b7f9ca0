"""`Scanner`: how a search reads one kind of data, so that it decodes only what may match."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from lmstore.codec.native import Buffer
from lmstore.db.transaction import Snapshot
from lmstore.errors import CorruptError
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.log_view import L, LogView
from lmstore.extension.rows import states
from lmstore.extension.view import Detail, View

_BYTES_PER_SNAPSHOT = 4 * 2**20


class Scanner(View):
    """A kind's scanner subclasses this and the kind's view, and is named in the registry."""

    @abstractmethod
    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        """Return bytes that have each text of `read(id)` in one piece, as UTF-8 or inside JSON.

        They may have more, since whatever may match is then read and decoded.
        """

    def prepare(self, snapshot: Snapshot, ids: list[str]) -> None:
        """Get ready for `packed` of these ids, such as by naming the rows to prefetch."""

    def beside_messages(self, detail: Detail) -> Any:
        """Return the values that are searched as one, after the messages."""
        return [value for name, value in detail.contents.items() if name != "messages"]

    def scan(self, ids: list[str], may_match: Callable[[bytes], bool]) -> list[bool]:
        """Return whether each id must be read. To keep its snapshot short, it may stop early."""

        def read(snapshot: Snapshot) -> list[bool]:
            self.prepare(snapshot, ids)
            verdicts, size = [], 0
            for id in ids:
                try:
                    packed = b"".join(self.packed(snapshot, id))
                except CorruptError:
                    verdicts.append(True)  # Reading it reports the damage.
                    continue
                verdicts.append(may_match(packed))
                if (size := size + len(packed)) > _BYTES_PER_SNAPSHOT:
                    break
            return verdicts

        return self.db.read(read)


class CheckpointScanner(Scanner, CheckpointView):
    def detail(
        self, id: str, checkpoint_id: str, parent_id: str | None, at: datetime, **contents: Any
    ) -> Detail:
        """A search must not miss a session whose checkpoint is pruned just after it was read."""
        return Detail("", {}, contents)


class LogScanner(Scanner, LogView[L]):
    def prepare(self, snapshot: Snapshot, ids: list[str]) -> None:
        states.prefetch(snapshot, (self.key_of(self.names_in(id)) for id in ids))

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        record = self.logs.read_record(snapshot, self.key_of(self.names_in(id)))
        return self.logs.read(snapshot, record, None).values() if record else ()
