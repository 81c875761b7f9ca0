"""Messages that have been deserialized once, so that each later turn only copies them.

A message is kept only if it is of a stock class, holds nothing but plain values, and serializes to
the very bytes that it came from. A copy then equals what the serializer would give. Anything that
the serializer's allow-list blocks comes back as other types, and so is never kept.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import starmap
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from lmstore.extension.toolkit import Template, TraceOptions, copy_traced
from lmstore.integrations.langgraph._layout import Typed

_CLASSES: set[type] = {AIMessage, HumanMessage, SystemMessage, ToolMessage}
_OPTIONS = TraceOptions(_CLASSES)
_ENTRY_SIZE = 400
_MAX_BYTES = 24 * 2**20


class MessageCache:
    """One thread's messages of this turn and the last. Threads share it without a lock."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._templates: dict[Typed, Template] = {}
        self._used: set[Typed] = set()
        self.memory = 0

    def start_turn(self) -> None:
        """Drop the messages that the last turn did not load."""
        used, self._used = self._used, set()
        if len(used) != len(self._templates):
            self._templates = {t: kept for t, kept in self._templates.copy().items() if t in used}
            self.memory = sum(starmap(_size_of, self._templates.copy().items()))

    def load_all(self, lazy_pieces: Iterable[Typed]) -> list[Any]:
        pieces = list(lazy_pieces)
        found = zip(pieces, map(self._templates.get, pieces), strict=True)
        values = [self._load(t) if kept is None else copy_traced(kept.trace) for t, kept in found]
        self._used.update(filter(self._templates.__contains__, pieces))
        return values

    def _load(self, typed: Typed) -> Any:
        value = self.serde.loads_typed(typed)
        if type(value) in _CLASSES and self.memory < _MAX_BYTES:
            template = Template(value, _OPTIONS)
            if template and self.serde.dumps_typed(value) == typed:
                self._templates[typed] = template
                self.memory += _size_of(typed, template)
        return value


def _size_of(typed: Typed, template: Template) -> int:
    return _ENTRY_SIZE + len(typed[1]) + template.memory
