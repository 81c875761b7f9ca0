"""Copies a nested value, redacting each string in it."""

import copy
import dataclasses
import datetime
import enum
import json
import numbers
import sys
import uuid
from collections import deque
from pathlib import PurePath
from typing import Any

from lmstore.errors import TooLargeError, UnsupportedValueError
from lmstore.redaction._options import Options
from lmstore.redaction._text import UTF_16, redact_bytes, redact_text
from lmstore.util.limits import MAX_DEPTH

_WITHOUT_TEXT = (
    type(None),
    numbers.Number,
    enum.Enum,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    uuid.UUID,
)


class Copier:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._path: list[object] = []  # Shown in errors, so it holds redacted keys.
        self._keys: dict[str, str] = {}

    def copy(self, value: Any, field: str | None) -> Any:
        """Return a redacted copy. `field` is the nearest enclosing key, which names the value."""
        if isinstance(value, _WITHOUT_TEXT):
            return value
        if isinstance(value, str):
            text = self._text(value, field)
            return value if text == value else type(value)(text)
        if isinstance(value, bytes | bytearray | memoryview):
            return type(value)(self._bytes(bytes(value), field))
        if isinstance(value, PurePath):
            return type(value)(self._text(str(value), None))
        if len(self._path) >= MAX_DEPTH:
            raise TooLargeError(
                f"cannot redact a value that nests more than {MAX_DEPTH} deep or contains itself"
            )
        if isinstance(value, dict):
            return self._dict(value)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(**self._dict(value._asdict()))  # type: ignore[attr-defined]
        if isinstance(value, list | tuple | set | frozenset | deque):
            items = [self._child(index, item, field) for index, item in enumerate(value)]
            return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
        return self._object(value)

    def _child(self, step: object, value: object, field: str | None) -> Any:
        if step in self._options.exempt_fields:
            return value
        self._path.append(step)
        result = self.copy(value, field)
        self._path.pop()
        return result

    def _text(self, text: str, field: str | None) -> str:
        if field is None:
            return redact_text(text, self._options)
        # Encode the pair as JSON, so that the rules for assignments see the key beside the value.
        member = json.dumps({field: text}, ensure_ascii=False)
        redacted = redact_text(member, self._options)
        return text if redacted == member else str(json.loads(redacted).popitem()[1])

    def _bytes(self, data: bytes, field: str | None) -> bytes:
        if field is None or data[:2] in UTF_16:
            return redact_bytes(data, self._options)
        text = self._text(data.decode("utf-8", "surrogateescape"), field)
        return text.encode("utf-8", "surrogateescape")

    def _dict(self, original: dict[Any, Any]) -> dict[Any, Any]:
        result = copy.copy(original)  # Keeps a subclass, and a defaultdict's factory.
        result.clear()
        for key, value in original.items():
            new_key = self._key(key)
            if new_key != key and (new_key in result or new_key in original):
                new_key = _distinct_key(new_key, len(result))
            # In {"name": "DB_PASSWORD", "value": ...} the "name" item names the value.
            field = original.get("name", key) if key == "value" else key
            if not isinstance(field, str) or field in self._options.exempt_fields:
                field = None  # A "name" item must not make the value exempt.
            result[new_key] = self._child(new_key, value, field)
        return result

    def _key(self, key: object) -> object:
        if type(key) is not str:
            return self.copy(key, None)
        if key not in self._keys:
            self._keys[key] = redact_text(key, self._options)
        return self._keys[key]

    def _object(self, value: Any) -> Any:
        # No import is needed: if the value is from either library, the caller has imported it.
        numpy, pydantic = sys.modules.get("numpy"), sys.modules.get("pydantic")
        is_array = numpy and isinstance(value, numpy.ndarray | numpy.generic)
        if is_array and value.dtype.kind in "biufcmM":
            return value.copy()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
        elif pydantic and isinstance(value, pydantic.BaseModel):
            names = [*vars(value), "__pydantic_extra__", "__pydantic_private__"]
        else:
            path = "".join(f"[{step!r}]" for step in self._path)
            raise UnsupportedValueError(
                f"cannot search the {type(value).__name__} at value{path} for secrets; "
                "convert it to plain data, or list its key in exempt_fields"
            )
        result = copy.copy(value)
        for name in names:
            if hasattr(value, name):
                object.__setattr__(result, name, self._child(name, getattr(value, name), name))
        return result


def _distinct_key(key: object, position: int) -> object:
    """Number a redacted key, so that keys that differed only in a secret do not collide."""
    if isinstance(key, str):
        return f"{key} ({position})"
    return key + b" (%d)" % position if isinstance(key, bytes) else (key, position)
