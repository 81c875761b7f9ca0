"""Not public. The demo of release 0.1.0 imports these names from here, and must keep running."""

from lmstore.bench.workloads import (
    Conversation,
    TranscriptError,
    load_conversations,
    long_conversation,
)

__all__ = ["Conversation", "TranscriptError", "load_conversations", "long_conversation"]
