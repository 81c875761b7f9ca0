"""The sample's graphs and memories, as both the script and the tests set them up."""

import itertools
from typing import Annotated, TypedDict

from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore
from tests.golden.contents import EMBEDDINGS, KEY
from tests.support.graphs import (
    Chat,
    TranscriptChat,
    answer,
    chat_graph,
    encrypting,
    extend,
    put,
    thread,
)
from tests.support.versions import HAS_DELTAS

DeltaChat = NotedChat = None
if HAS_DELTAS:
    from langgraph.channels.delta import DeltaChannel

    class DeltaChat(TypedDict):
        """The runs end between two snapshots, so that their last checkpoints need others."""

        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]

    class NotedChat(DeltaChat):
        """No step has a snapshot of both channels, so pruning must detach a checkpoint."""

        notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]


# Each thread's state, or None if the installed LangGraph lacks its channel.
# In "repeating", the node returns the whole history.
THREADS = {
    **dict.fromkeys(["add_messages", "encrypted", "repeating"], Chat),
    **dict.fromkeys(["delta", "pruned"], DeltaChat),
    "transcript": TranscriptChat,
}


def saver_for(store, thread_id):
    return LMStoreSaver(store, serde=encrypting(KEY) if thread_id == "encrypted" else None)


def noting_graph(saver):
    return chat_graph(saver, NotedChat, lambda now: answer(now) | {"notes": [len(now["messages"])]})


def put_steps(saver, thread_id, steps, **metadata):
    """Store steps such as `contents.PLAIN_STEPS`."""
    for namespace, id, parent, values, writes in steps:
        place = {"parent": parent, "ns": namespace, "thread_id": thread_id}
        config = put(saver, id, values, **place, at=id, **metadata)
        for task, own in itertools.groupby(writes, lambda write: write[0]):
            saver.put_writes(config, [write[1:] for write in own], task, f"~{task}")


def steps_of(saver, thread_id):
    """Return what `put_steps` stored, in the order of the ids."""
    return [
        (
            each.config["configurable"]["checkpoint_ns"],
            each.checkpoint["id"],
            each.parent_config and each.parent_config["configurable"]["checkpoint_id"],
            each.checkpoint["channel_values"],
            each.pending_writes,
        )
        for each in saver.list(thread(thread_id))
    ][::-1]


def memories_in(store, **options):
    def embed(texts):
        return [EMBEDDINGS[text] for text in texts]

    return LMStoreStore(store, index={"dims": 2, "embed": embed, "fields": ["text[*]"]}, **options)
