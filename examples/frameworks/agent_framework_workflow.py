"""Microsoft Agent Framework in lmstore: python agent_framework_workflow.py STORE [--die]

A workflow has an agent with a scripted model take two turns. With --die, the process is killed
between them. The next run goes on from the workflow's checkpoint, with the agent's history.
"""

import asyncio
import os
import signal
import sys

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    executor,
)

from lmstore.integrations.agent_framework import LMStoreCheckpointStorage, LMStoreHistoryProvider


class ScriptedClient(FunctionInvocationLayer, BaseChatClient):
    async def _inner_get_response(self, *, messages, **options):
        if messages[-1].role == "user":
            id = f"call-{len(messages)}"
            content = Content.from_function_call(id, "weather", arguments={"city": "Oslo"})
        else:
            content = f"It snows. I have read {len(messages)} messages."
        return ChatResponse(messages=[Message("assistant", [content])])


def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Snow in {city}"


async def run(location):
    history = LMStoreHistoryProvider(location)
    agent = Agent(ScriptedClient(), tools=[weather], context_providers=[history])

    async def take_turn(question):
        reply = await agent.run(question, session=AgentSession(session_id="trip"))
        print(reply.text, flush=True)

    @executor
    async def first(question: str, context: WorkflowContext[str]):
        await take_turn(question)
        await context.send_message("And tomorrow?")

    @executor
    async def second(question: str, context: WorkflowContext):
        if "--die" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)
        await take_turn(question)

    storage = LMStoreCheckpointStorage(location)
    builder = WorkflowBuilder(name="forecast", start_executor=first, checkpoint_storage=storage)
    workflow = builder.add_edge(first, second).build()

    latest = await storage.get_latest(workflow_name="forecast")
    if latest and latest.messages:
        await workflow.run(checkpoint_id=latest.checkpoint_id)
    else:
        await workflow.run("What is the weather in Oslo?")


if __name__ == "__main__":
    asyncio.run(run(sys.argv[1]))
