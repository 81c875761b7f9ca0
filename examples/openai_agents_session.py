"""An OpenAI Agents run whose history is in lmstore. The model is scripted, so it needs no key.

python examples/openai_agents_session.py
"""

import asyncio
import tempfile

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from lmstore.integrations.openai_agents import LMStoreSession


@function_tool
def forecast(city: str) -> str:
    """Return tomorrow's weather."""
    return f"rain in {city}"


async def main(location: str) -> None:
    set_tracing_disabled(True)
    model = ScriptedModel(
        [
            [function_call("forecast", {"city": "Bergen"}, call_id="call-1")],
            [assistant_message("Rain is coming.", item_id="reply-1")],
            [assistant_message("Yes, take one.", item_id="reply-2")],
        ]
    )
    agent = Agent(name="Forecaster", model=model, tools=[forecast])

    for question in ["What is the weather in Bergen?", "Do I need an umbrella?"]:
        # Was: SQLiteSession("user-7", "agent.db"). One for each request is cheap.
        session = LMStoreSession("user-7", location)
        result = await Runner.run(agent, question, session=session)
        print(f"{question} {result.final_output}")

    print("Stored:", [item.get("role") or item["type"] for item in await session.get_items()])
    session.close()


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
