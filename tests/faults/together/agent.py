"""LangChain's stock agent, with a model and a tool that say what the script has for the turn."""

import functools
import itertools
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import add_messages
from langgraph.types import Command


class ScriptedModel(BaseChatModel):
    agents: object  # The `Agents` whose turn it plays.

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **options):
        _, (call_id, _), _, (answer_id, answer) = self.agents.turn
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(answer, id=answer_id)
        else:
            call = {"name": "look_up", "args": {}, "id": call_id}
            reply = AIMessage("", id=call_id, tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class SubagentModel(ScriptedModel):
    def _generate(self, messages, *_, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Found it"))])


def _add_all(messages, writes):
    return functools.reduce(add_messages, writes, messages)


def _extend(items, writes):
    return [*items, *itertools.chain(*writes)]


class DeltaState(AgentState):
    """The channels' snapshots seldom coincide, so pruning has to detach checkpoints."""

    messages: Annotated[list, DeltaChannel(_add_all, snapshot_frequency=7)]
    results: Annotated[list, DeltaChannel(_extend, snapshot_frequency=9)]


class Agents:
    """Set `turn` to the ids and texts of a question, a call, its result and an answer.

    With `delegates`, the tool runs a subagent, whose checkpoints get a namespace in the thread.
    """

    def __init__(self, saver):
        self.turn, self.delegates = None, False
        subagent = create_agent(SubagentModel(agents=self))

        @tool
        def look_up():
            """Look up the facts."""
            if self.delegates:
                subagent.invoke({"messages": ["Find it"]})
            _, (call_id, _), (result_id, result), _ = self.turn
            message = ToolMessage(result, id=result_id, tool_call_id=call_id)
            return Command(update={"messages": [message], "results": [result_id]})

        create = functools.partial(create_agent, ScriptedModel(agents=self), [look_up])
        self._with_list = create(checkpointer=saver)
        self._with_delta = create(checkpointer=saver, state_schema=DeltaState)

    def of(self, thread_id):
        return self._with_delta if "delta" in thread_id else self._with_list
