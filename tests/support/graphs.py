"""Small LangGraph graphs with a scripted model, and direct calls to a saver."""

import operator
import os
import random
from typing import Annotated, TypedDict

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import interrupt

from tests.support.versions import HAS_DELTAS, HAS_TRANSCRIPTS


def extend(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


class Log(TypedDict):
    log: Annotated[list, operator.add]


CHATS = {"add_messages": Chat}  # Those that the installed LangGraph has.
DeltaChat = TranscriptChat = None
if HAS_DELTAS:
    from langgraph.channels.delta import DeltaChannel

    class DeltaChat(TypedDict):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]

    CHATS["delta"] = DeltaChat
if HAS_TRANSCRIPTS:
    from langgraph.channels.transcript import TranscriptChannel

    class TranscriptChat(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    CHATS["transcript"] = TranscriptChat


def thread(thread_id="thread", **more):
    return {"configurable": {"thread_id": thread_id, **more}, "recursion_limit": 10_000}


def noise(seed, size=1000):
    """Return text that compresses to no less than half."""
    return random.Random(seed).randbytes(size // 2).hex()


def answer(state):
    count = len(state["messages"])
    return {"messages": [AIMessage(f"answer {count}", id=f"ai-{count}")]}


def chat_graph(saver, state=Chat, model=answer):
    builder = StateGraph(state).add_node("model", model, input_schema=state)
    return builder.add_edge(START, "model").compile(checkpointer=saver)


def looping_graph(saver, state, step, is_done):
    builder = StateGraph(state).add_node("step", step, input_schema=state).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda now: END if is_done(now) else "step")
    return builder.compile(checkpointer=saver)


def approval_graph(saver, state=Chat):
    """Answers, asks for approval inside a subgraph, and answers again."""

    def ask(_):
        return {"messages": [HumanMessage(interrupt("May I?"), id="approval")]}

    inner = StateGraph(Chat).add_node("ask", ask).add_edge(START, "ask").compile()

    def approve(now):
        return {"messages": inner.invoke(now)["messages"][-1:]}

    builder = StateGraph(state)
    for name, node in [("plan", answer), ("approve", approve), ("act", answer)]:
        builder.add_node(name, node, input_schema=state)
    builder.add_edge(START, "plan").add_edge("plan", "approve").add_edge("approve", "act")
    return builder.compile(checkpointer=saver)


def said(text):
    return {"messages": [HumanMessage(text, id=text)]}


def texts(values):
    return [message.content for message in values.get("messages", [])]


def put(saver, checkpoint_id, values=None, *, parent=None, ns="", thread_id="thread", **metadata):
    """Store a checkpoint in which every value is new, and return its config."""
    versions = dict.fromkeys(values or {}, checkpoint_id)
    checkpoint = empty_checkpoint()
    checkpoint.update(id=checkpoint_id, channel_values=values or {}, channel_versions=versions)
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns}}
    if parent:
        config["configurable"]["checkpoint_id"] = parent
    return saver.put(config, checkpoint, metadata, versions)


def ids_in(saver, config=None, **options):
    return [found.checkpoint["id"] for found in saver.list(config, **options)]


class Cipher:
    def __init__(self, key):
        self._aes = AESGCM(key)

    def encrypt(self, plaintext):
        nonce = os.urandom(12)
        return "aes", nonce + self._aes.encrypt(nonce, bytes(plaintext), None)

    def decrypt(self, name, ciphertext):
        return self._aes.decrypt(ciphertext[:12], ciphertext[12:], None)


def encrypting(key=b"k" * 16):
    return EncryptedSerializer(Cipher(key))
