"""A Google ADK run whose sessions are in lmstore. The model is scripted, so it needs no key.

python examples/adk_session_service.py
"""

import asyncio
import tempfile
from collections.abc import AsyncGenerator

from google.adk import Agent, Runner
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.tools import ToolContext
from google.genai.types import Content, GenerateContentResponseUsageMetadata, Part

from lmstore.integrations.adk import LMStoreSessionService


class Shopper(BaseLlm):
    """Calls the tool with whatever the user says, and then confirms."""

    model: str = "scripted"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        item = llm_request.contents[-1].parts[0].text
        part = Part.from_function_call(name="buy", args={"item": item}) if item else Part(text="OK")
        usage = GenerateContentResponseUsageMetadata(prompt_token_count=1, candidates_token_count=1)
        yield LlmResponse(content=Content(role="model", parts=[part]), usage_metadata=usage)


def buy(item: str, tool_context: ToolContext) -> str:
    """Put an item in the basket."""
    state = tool_context.state
    state["basket"] = [*state.get("basket", []), item]
    state["user:purchases"] = state.get("user:purchases", 0) + 1  # All of this user's sessions.
    state["temp:last"] = item  # Never stored.
    return "done"


async def main(location: str) -> None:
    agent = Agent(name="shopper", model=Shopper(), tools=[buy])

    for session_id, item in [("monday", "tea"), ("monday", "bread"), ("friday", "honey")]:
        # Was: SqliteSessionService("agent.db"). Each turn reopens the store, as a restart would.
        async with LMStoreSessionService(location) as service:
            runner = Runner(
                app_name="shop", agent=agent, session_service=service, auto_create_session=True
            )
            message = Content(role="user", parts=[Part(text=item)])
            async for _ in runner.run_async(
                user_id="user-7", session_id=session_id, new_message=message
            ):
                pass
            session = await service.get_session(
                app_name="shop", user_id="user-7", session_id=session_id
            )
            print(f"{session_id}: {len(session.events)} events, {session.state}")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
