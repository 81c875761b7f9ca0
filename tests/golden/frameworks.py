"""The sample's graphs and memories, as both the script and the tests set them up."""

from typing import Annotated, TypedDict

from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore
from tests.golden.contents import EMBEDDINGS, KEY
from tests.support.graphs import Chat, TranscriptChat, encrypting, extend
from tests.support.versions import HAS_DELTAS

DeltaChat = None
if HAS_DELTAS:
    from langgraph.channels.delta import DeltaChannel

    class DeltaChat(TypedDict):
        """The runs end between two snapshots, so that their last checkpoints need others."""

        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


# Each thread's state, or None if the installed LangGraph lacks its channel.
# In "repeating", the node returns the whole history.
THREADS = {
    **dict.fromkeys(["add_messages", "encrypted", "repeating"], Chat),
    **dict.fromkeys(["delta", "pruned"], DeltaChat),
    "transcript": TranscriptChat,
}


def saver_for(store, thread_id):
    return LMStoreSaver(store, serde=encrypting(KEY) if thread_id == "encrypted" else None)


def memories_in(store, **options):
    def embed(texts):
        return [EMBEDDINGS[text] for text in texts]

    return LMStoreStore(store, index={"dims": 2, "embed": embed, "fields": ["text[*]"]}, **options)
