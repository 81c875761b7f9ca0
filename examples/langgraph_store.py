"""A LangGraph graph that keeps long-term memories in lmstore, and finds them by similarity.

python examples/langgraph_store.py
"""

import tempfile
from collections.abc import Sequence
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore

from lmstore.integrations.langgraph import LMStoreStore

TOPICS = ["tea", "cat", "train"]


def embed(texts: Sequence[str]) -> list[list[float]]:
    """Stands in for an embedding model."""
    return [[text.count(topic) for topic in TOPICS] for text in texts]


class State(TypedDict, total=False):
    user: str
    said: str
    reply: str


def chat(state: State, *, store: BaseStore) -> State:
    namespace, said = ("memories", state["user"]), state["said"]
    if not said.endswith("?"):
        store.put(namespace, said, {"text": said})
        return {"reply": "Noted."}
    closest = store.search(namespace, query=said, limit=1)
    return {"reply": f"You said: {closest[0].value['text']}" if closest else "I do not know."}


builder = StateGraph(State).add_node(chat).add_edge(START, "chat")

with tempfile.TemporaryDirectory() as folder:
    for user, said in [
        ("user-7", "My cat is grey."),
        ("user-7", "I drink green tea."),
        ("user-7", "What colour is my cat?"),
        ("user-70", "What colour is my cat?"),
    ]:
        # Was: InMemoryStore(index=...). Each turn reopens the store, as a restart would.
        with LMStoreStore(folder, index={"dims": 3, "embed": embed, "fields": ["text"]}) as store:
            result = builder.compile(store=store).invoke({"user": user, "said": said})
            print(f"{user}: {said} {result['reply']}")
