"""A Strands agent's session in lmstore: python strands_session.py STORE [--die]

Each run adds a turn, with a scripted model. With --die, the process is then killed.
"""

import os
import signal
import sys

from strands import Agent, tool
from strands.models import Model
from strands.session import SnapshotSessionManager

from lmstore.integrations.strands import LMStoreStorage


class ScriptedModel(Model):
    def get_config(self):
        return {}

    def update_config(self, **config):
        raise NotImplementedError

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *arguments, **options):
        is_question = "text" in messages[-1]["content"][0]
        yield {"messageStart": {"role": "assistant"}}
        if is_question:
            call = {"name": "weather", "toolUseId": f"call-{len(messages)}"}
            yield {"contentBlockStart": {"start": {"toolUse": call}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"city": "Oslo"}'}}}}
        else:
            reply = f"It snows. I have read {len(messages)} messages."
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_question else "end_turn"}}


@tool
def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Snow in {city}"


def take_turn(location):
    storage = LMStoreStorage(location)
    session = SnapshotSessionManager("trip", storage=storage, save_latest_on="message")
    agent = Agent(ScriptedModel(), tools=[weather], session_manager=session, callback_handler=None)

    print(str(agent("What is the weather in Oslo?")).strip(), flush=True)
    if "--die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    take_turn(sys.argv[1])
