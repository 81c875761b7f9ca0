"""Messages that have been deserialized once, so that each later turn only copies them.

A message is kept only if it is of a stock class, holds nothing but plain values, and serializes to
the very bytes that it came from. A copy then equals what the serializer would give. Anything that
the serializer's allow-list blocks comes back as other types, and so is never kept.
"""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from lmstore.extension.toolkit import Template, TraceOptions
from lmstore.integrations.langgraph._layout import Typed

_CLASSES: set[type] = {AIMessage, HumanMessage, SystemMessage, ToolMessage}
_OPTIONS = TraceOptions(_CLASSES)
_ENTRY_SIZE = 400
_MAX_TURN_BYTES = 24 * 2**20


class MessageCache:
    """One thread's messages of this turn and the last. Threads share it without a lock."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._current: dict[Typed, Template] = {}
        self._previous: dict[Typed, Template] = {}
        self._current_size = self._previous_size = 0

    @property
    def memory(self) -> int:
        return max(self._current_size, self._previous_size)  # The two are mostly the same.

    def start_turn(self) -> None:
        """Drop the messages that the last turn did not load."""
        self._previous, self._current = self._current, {}
        self._previous_size, self._current_size = self._current_size, 0

    def loads(self, typed: Typed) -> Any:
        if (template := self._previous.pop(typed, None)) is not None:
            self._keep(typed, template)
        elif (template := self._current.get(typed)) is None:
            value = self.serde.loads_typed(typed)
            if type(value) in _CLASSES and self._current_size < _MAX_TURN_BYTES:
                template = Template(value, _OPTIONS)
                if template and self.serde.dumps_typed(value) == typed:
                    self._keep(typed, template)
            return value
        return template.copy()

    def _keep(self, typed: Typed, template: Template) -> None:
        self._current[typed] = template
        self._current_size += _ENTRY_SIZE + len(typed[1]) + template.memory
