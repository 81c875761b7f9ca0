"""LangGraph's checkpoint saver and long-term store. They need the `langgraph` extra."""

from typing import TYPE_CHECKING

from lmstore.extension.extras import export_adapters

if TYPE_CHECKING:
    from lmstore.integrations.langgraph._finding import ThreadInfo
    from lmstore.integrations.langgraph._migration import migrate
    from lmstore.integrations.langgraph._saver import LMStoreSaver
    from lmstore.integrations.langgraph._store import LMStoreStore

__all__ = ["LMStoreSaver", "LMStoreStore", "ThreadInfo", "migrate"]

__getattr__ = export_adapters(
    __name__,
    "langgraph",
    {
        "LMStoreSaver": "_saver",
        "LMStoreStore": "_store",
        "ThreadInfo": "_finding",
        "migrate": "_migration",
    },
    is_lazy=True,
)
