"""What counts as the text of a value, for a search. docs/edge-cases.md gives the same rule."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lmstore.codec.tags import Placeholder, Tag, encode_placeholder

_JSON_START = re.compile(r'\s*[\[{"]')


def texts_in(value: Any) -> Iterator[str]:
    """Yield every string in a value that was decoded without `types`, but no key or field name.

    A string that holds JSON with escapes, as a tool call's arguments do, comes after the strings
    in that JSON, which make the better excerpt.
    """
    stack = [value]
    while stack:
        value = stack.pop()
        if type(value) is str:
            if _JSON_START.match(value) and "\\" in value:
                with suppress(ValueError, RecursionError):
                    yield from texts_in(json.loads(value))
            yield value
        elif isinstance(value, list | tuple | deque | set | frozenset):
            stack += reversed(list(value))
        elif isinstance(value, Mapping):
            stack += reversed(list(value.values()))
        elif isinstance(value, Placeholder):
            # An object's maps hold its fields, extras and attributes. Its other parts are names.
            tag, *parts = encode_placeholder(value)
            if tag is Tag.OBJECT:
                stack += (part for part in reversed(parts) if isinstance(part, dict))
