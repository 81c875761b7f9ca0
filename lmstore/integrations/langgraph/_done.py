"""What a call returns if LangGraph's sync classes make it plainly and its async ones await it."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any


class Done:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
