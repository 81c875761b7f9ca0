"""The view of ADK's sessions. An id is "app/user/session"."""

from __future__ import annotations

import json
from typing import Any

from lmstore.extension.log_view import LogView
from lmstore.extension.view import Detail
from lmstore.integrations.adk._layout import AdkSessions, Names


class AdkSessionView(LogView[AdkSessions]):
    noun = "ADK session"
    item_noun = "event"
    layout = AdkSessions
    depth = 3

    def read(self, id: str) -> Detail | None:
        if not (found := self.logs.load(Names(*self.names_in(id)))):
            return None
        events = list(map(json.loads, found.events))
        return self.detail(found.record, messages=events, state=found.state)

    def message_in(self, item: Any) -> Any:
        return json.loads(item[-1])

    def delete(self, id: str) -> None:
        self.db.write(self.logs.delete(Names(*self.names_in(id))))
