"""A small agent with tools, which dies in the middle of a turn and carries on from the store.

Each turn's messages, changes of state and audit entries are one batch, so after a crash they
still agree. The model is a script, so this needs no network. Usage: python examples/agent_loop.py
"""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from typing import Any

import lmstore

Message = dict[str, Any]

SESSION = "order-7"
AUDIT = f"audit:{SESSION}:"
PRICES = {"tea": 4, "bread": 3, "honey": 7}
SCRIPT: list[Message] = [
    {"role": "assistant", "tool": "add_to_basket", "arguments": {"item": "tea"}},
    {"role": "assistant", "tool": "add_to_basket", "arguments": {"item": "bread"}},
    {"role": "assistant", "tool": "add_to_basket", "arguments": {"item": "honey"}},
    {"role": "assistant", "tool": "add_up", "arguments": {}},
    {"role": "assistant", "content": "Your basket is ready."},
]


def model(messages: list[Message]) -> Message:
    return SCRIPT[sum(message["role"] == "assistant" for message in messages)]


def add_to_basket(state: lmstore.SessionState, item: str) -> str:
    if "basket" not in state:
        state["basket"] = []
    state["basket"].append(item)  # The state notices a change made in place, too.
    return f"added {item}"


def add_up(state: lmstore.SessionState) -> str:
    state["total"] = sum(PRICES[item] for item in state["basket"])
    return f"the total is {state['total']}"


TOOLS: dict[str, Callable[..., str]] = {"add_to_basket": add_to_basket, "add_up": add_up}


def run_agent(location: str, die_in_turn: int | None = None) -> None:
    with lmstore.open(location) as store:
        if checkpoint := store.checkpoints.get(SESSION):
            messages, turn = checkpoint.messages, checkpoint.data["turn"]
            print(f"Resuming after turn {turn}")
        else:
            messages, turn = [{"role": "user", "content": "Tea, bread and honey, please."}], 0
        state = store.sessions.state(SESSION)

        while messages[-1]["role"] != "assistant":
            turn += 1
            reply = model(messages)
            messages.append(reply)
            with store.batch() as batch:
                if tool := reply.get("tool"):
                    result = TOOLS[tool](state, **reply["arguments"])
                    messages.append({"role": "tool", "content": result})
                    batch.entries.append({"turn": turn, "result": result}, prefix=AUDIT)
                batch.sessions.commit(SESSION, state)
                if turn == die_in_turn:
                    print(f"Turn {turn}: the process dies", flush=True)
                    os._exit(1)
                batch.checkpoints.put(SESSION, messages, data={"turn": turn})
            print(f"Turn {turn}: {messages[-1]['content']}")


def main() -> None:
    with tempfile.TemporaryDirectory() as location:
        first = multiprocessing.get_context("spawn").Process(target=run_agent, args=(location, 3))
        first.start()
        first.join()

        run_agent(location)

        with lmstore.open(location, readonly=True) as store:
            print("State:", store.sessions.load(SESSION))
            print("Audited turns:", [entry["turn"] for _, entry in store.entries.scan(AUDIT)])
            print("Checkpoints:", len(store.checkpoints.list(SESSION)))


if __name__ == "__main__":
    main()
