"""Real runs of the frameworks, with scripted models: python -m <this module> STORE NAME..."""

import asyncio
import gc
import inspect
import runpy
import sys
from base64 import b64encode

from tests.support.processes import PROJECT_ROOT
from tests.support.viewer import PNG

QUESTION, REPLY = "What is the weather in Oslo?", "It snows."


def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Snow in {city}"


def langgraph(location):
    """A run with a subgraph and an interrupt, which is then forked from its first step."""
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import interrupt

    from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore

    def model(state):
        call = {"name": "weather", "args": {"city": "Oslo"}, "id": "call-1"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def answer(state):
        return {"messages": [AIMessage(REPLY)]}

    def approve(state):
        interrupt("Send the forecast?")

    inner = StateGraph(MessagesState).add_sequence([model, ("tools", ToolNode([weather])), answer])
    steps = [("research", inner.add_edge(START, "model").compile()), approve]
    builder = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "research")
    picture = {"type": "image", "base64": b64encode(PNG).decode(), "mime_type": "image/png"}
    question = HumanMessage([{"type": "text", "text": QUESTION}, picture])
    config = {"configurable": {"thread_id": "trip"}}
    with LMStoreSaver(location) as saver, LMStoreStore(location) as memories:
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"messages": [question]}, config)
        *_, first_step, _ = graph.get_state_history(config)
        graph.invoke(None, graph.update_state(first_step.config, None, "__copy__"))
        memories.put(("users", "ada"), "city", {"name": "Oslo"})


async def openai_agents(location):
    from agents import Agent, Runner, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    from lmstore.integrations.openai_agents import LMStoreSession

    set_tracing_disabled(True)
    call = function_call("weather", {"city": "Oslo"}, call_id="call-1")
    model = ScriptedModel([[call], [assistant_message(REPLY, item_id="reply-1")]])
    agent = Agent(name="Forecaster", model=model, tools=[function_tool(weather)])
    await Runner.run(agent, QUESTION, session=LMStoreSession("trip", location))


async def adk(location):
    from google.adk import Agent, Runner
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai.types import Content, Part

    from lmstore.integrations.adk import LMStoreSessionService

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            call = Part.from_function_call(name="weather", args={"city": "Oslo"})
            part = call if len(llm_request.contents) == 1 else Part(text=REPLY)
            yield LlmResponse(content=Content(role="model", parts=[part]))

    agent = Agent(name="forecaster", model=Scripted(model="scripted"), tools=[weather])
    parts = [Part(text=QUESTION), Part.from_bytes(data=PNG, mime_type="image/png")]
    async with LMStoreSessionService(location) as service:
        names = {"user_id": "ada", "session_id": "trip"}
        await service.create_session(app_name="travel", state={"units": "metric"}, **names)
        runner = Runner(app_name="travel", agent=agent, session_service=service)
        async for _ in runner.run_async(new_message=Content(role="user", parts=parts), **names):
            pass


if __name__ == "__main__":
    gc.disable()  # Collecting takes much of the time of importing the frameworks.
    location, *names = sys.argv[1:]
    for name in names:
        if name.endswith(".py"):
            runpy.run_path(str(PROJECT_ROOT / "examples/frameworks" / name), run_name="__main__")
        elif inspect.isawaitable(run := globals()[name](location)):
            asyncio.run(run)
    gc.freeze()  # And much of the time of exiting.
