"""The agent and deep agent workloads: LangChain's stock agents, with a scripted model.

A turn is a question, a call to a tool, the tool's result and a reply. The result is a message of
the workload's conversation. The deep agent writes that text to a file on every other turn.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from lmstore.bench.workloads import Conversation

TURNS = 60
CONFIG: Any = {"configurable": {"thread_id": "agent"}}


class ScriptedModel(BaseChatModel):
    """`call_for` gives the name and the arguments of a turn's tool call."""

    call_for: Callable[[int], tuple[str, dict[str, Any]]]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        if isinstance(last := messages[-1], ToolMessage):
            assert last.status == "success", last.content
            answer = AIMessage(f"That answers {last.tool_call_id}.")
        else:
            turn = int(last.text.split()[-1])
            name, arguments = self.call_for(turn)
            call = {"name": name, "args": arguments, "id": f"call-{turn}"}
            answer = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=answer)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return self._generate(messages)


def make_agent(messages: Conversation, saver: Any, is_deep: bool) -> Any:
    results = [json.dumps(message) for message in messages[:TURNS]]

    @tool
    def look_up(turn: int) -> str:
        """Look up the facts for a turn."""
        return results[turn % len(results)]

    def call_for(turn: int) -> tuple[str, dict[str, Any]]:
        if is_deep and turn % 2:
            content = results[turn % len(results)]
            return "write_file", {"file_path": f"/notes/{turn}.md", "content": content}
        return "look_up", {"turn": turn}

    create = create_deep_agent if is_deep else create_agent
    return create(ScriptedModel(call_for=call_for), tools=[look_up], checkpointer=saver)


def question(turn: int) -> dict[str, Any]:
    return {"messages": [HumanMessage(f"This is question {turn}")]}


class LastOnlySaver(BaseCheckpointSaver[int]):
    """The limit for any saver: it keeps the last checkpoint's own objects, and stores nothing."""

    last: CheckpointTuple | None = None

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.last

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        given = {**CONFIG["configurable"], "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}
        self.last = CheckpointTuple({"configurable": given}, checkpoint, metadata, None, [])
        return self.last.config

    def put_writes(self, *arguments: Any, **options: Any) -> None:
        pass

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.last

    async def aput(self, *arguments: Any) -> Any:
        return self.put(*arguments)

    async def aput_writes(self, *arguments: Any, **options: Any) -> None:
        pass
