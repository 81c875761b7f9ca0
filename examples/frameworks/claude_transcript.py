"""The Claude Agent SDK's sessions in lmstore: python claude_transcript.py STORE [--die]

Each run adds a turn. A real agent needs Anthropic's service, and takes the store like this:

    options = ClaudeAgentOptions(session_store=LMStoreSessionStore(STORE), resume=SESSION)

So here a script writes the transcript that the SDK's CLI would, and the SDK imports and reads it.
"""

import asyncio
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

from claude_agent_sdk import (
    get_session_messages_from_store,
    import_session_to_store,
    list_sessions_from_store,
    project_key_for_directory,
)

from lmstore.integrations.claude_agent_sdk import LMStoreSessionStore

SESSION = "7d0c2a52-6f0e-4c57-9b6e-3f1d2a8c9e41"
PROJECT = "/projects/weather"


def scripted_turn(start):
    call = {"type": "tool_use", "id": f"call-{start}", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Snow in Oslo"}
    reply = {"type": "text", "text": f"It snows. I have read {start + 3} messages."}
    turn = ["What is the weather in Oslo?", [call], [result], [reply]]
    for number, content in enumerate(turn, start):
        role = "assistant" if number % 2 else "user"
        yield {
            "type": role,
            "uuid": f"entry-{number}",
            "parentUuid": f"entry-{number - 1}" if number else None,
            "sessionId": SESSION,
            "message": {"role": role, "content": content},
        }


async def take_turn(location):
    sessions = LMStoreSessionStore(location)
    project = project_key_for_directory(PROJECT)
    entries = await sessions.load({"project_key": project, "session_id": SESSION}) or []
    entries += list(scripted_turn(len(entries)))

    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLAUDE_CONFIG_DIR"] = folder
        transcript = Path(folder, "projects", project, f"{SESSION}.jsonl")
        transcript.parent.mkdir(parents=True)
        transcript.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        await import_session_to_store(SESSION, sessions)  # The earlier turns are not stored twice.

    (listed,) = await list_sessions_from_store(sessions, PROJECT)
    messages = await get_session_messages_from_store(sessions, listed.session_id, PROJECT)
    print(messages[-1].message["content"][0]["text"], flush=True)
    if "--die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(take_turn(sys.argv[1]))
