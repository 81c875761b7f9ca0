"""The scanner of the Agents SDK's sessions."""

from lmstore.extension.scanner import LogScanner
from lmstore.integrations.openai_agents._layout import AgentSessions
from lmstore.integrations.openai_agents._view import AgentSessionView


class AgentSessionScanner(LogScanner[AgentSessions], AgentSessionView):
    pass
