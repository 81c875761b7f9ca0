"""A Pydantic AI conversation in lmstore: python pydantic_conversation.py STORE [--die]

Each run adds a turn, with a scripted model. With --die, the process is then killed.
"""

import asyncio
import os
import signal
import sys

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import FunctionModel

from lmstore.integrations.pydantic_ai import LMStoreConversationStore


def scripted_model(messages, info):
    if messages[-1].parts[-1].part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("weather", {"city": "Oslo"})])
    return ModelResponse([TextPart(f"It snows. I have read {len(messages)} messages.")])


def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Snow in {city}"


async def take_turn(location):
    conversations = LMStoreConversationStore(location)
    agent = Agent(FunctionModel(scripted_model), tools=[weather])

    conversation = await conversations.load("trip") or Conversation(conversation_id="trip")
    result = await agent.run("What is the weather in Oslo?", conversation=conversation)
    await conversations.save(result, scope="ada")

    print(result.output, flush=True)
    if "--die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(take_turn(sys.argv[1]))
