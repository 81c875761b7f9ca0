"""The view of the Agents SDK's sessions."""

from __future__ import annotations

from lmstore.extension.log_view import LogView
from lmstore.extension.view import Detail
from lmstore.integrations.openai_agents._layout import AgentSessions


class AgentSessionView(LogView[AgentSessions]):
    noun = "OpenAI Agents session"
    item_noun = "item"
    layout = AgentSessions
    depth = 1

    def read(self, id: str) -> Detail | None:
        found = self.logs.load(id)
        return found and self.detail(found.record, messages=found.items)

    def delete(self, id: str) -> None:
        self.db.write(self.logs.delete(id))
