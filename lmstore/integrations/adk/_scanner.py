"""The scanner of ADK's sessions."""

from __future__ import annotations

from collections.abc import Iterable

from lmstore.extension.rows import states
from lmstore.extension.scanner import LogScanner
from lmstore.extension.toolkit import Buffer, Snapshot
from lmstore.integrations.adk._layout import AdkSessions
from lmstore.integrations.adk._view import AdkSessionView


class AdkSessionScanner(LogScanner[AdkSessions], AdkSessionView):
    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        """A session's state includes its app's and its user's."""
        keys = self.logs.state_keys(self.names_in(id))
        states.prefetch(snapshot, keys)
        yield from super().packed(snapshot, id)
        for key in keys:
            yield from states.get(snapshot, key) or ()
