"""A LangGraph agent that pauses for approval, and is resumed from what lmstore saved.

python examples/langgraph_agent.py
"""

import tempfile

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lmstore.integrations.langgraph import LMStoreSaver


def model(state: MessagesState) -> MessagesState:
    """Stands in for a language model."""
    return {"messages": [AIMessage("I will ask for approval.")]}


def refund(state: MessagesState) -> MessagesState:
    is_approved = interrupt("Refund order 1042?")
    return {"messages": [AIMessage("Order 1042 is refunded." if is_approved else "No refund.")]}


builder = StateGraph(MessagesState).add_sequence([model, refund]).add_edge(START, "model")
config = {"configurable": {"thread_id": "customer-7"}}

with tempfile.TemporaryDirectory() as folder:
    with LMStoreSaver(folder) as saver:  # The one line that differs from any other saver.
        graph = builder.compile(checkpointer=saver)
        paused = graph.invoke({"messages": [("user", "Please refund order 1042.")]}, config)
        print("Paused:", paused["__interrupt__"][0].value)

    # Later, in this process or another.
    with LMStoreSaver(folder) as saver:
        graph = builder.compile(checkpointer=saver)
        for message in graph.invoke(Command(resume=True), config)["messages"]:
            print(f"{message.type}: {message.content}")
        print("Checkpoints:", len(list(graph.get_state_history(config))))
        saver.prune(["customer-7"])
        print("After pruning:", len(list(graph.get_state_history(config))))
