"""Values as Python would write them."""

from __future__ import annotations

from typing import Any

from lmstore.cli.output import safe
from lmstore.codec.tags import Placeholder

_MOST_CHARACTERS = 200


def pretty(value: Any, width: int, **limits: int) -> str:
    from rich.pretty import pretty_repr  # Slow to import, and not every listing needs it.

    return pretty_repr(_opened(value), max_width=width, **limits)  # type: ignore[arg-type]


def preview(value: Any) -> str:
    """Return the start of a value, on one line."""
    text = pretty(value, 10**9, max_length=8, max_string=80, max_depth=3)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def _opened(value: Any) -> Any:
    """Turn placeholders into objects that Rich lays out a field to a line."""
    if isinstance(value, Placeholder):
        fields = [(safe(str(name)), _opened(field)) for name, field in value.fields.items()]
        name = safe(value.name.rpartition(".")[2])
        return type(name, (), {"__rich_repr__": lambda _: fields})()
    if type(value) is dict:
        return {key: _opened(item) for key, item in value.items()}
    return [_opened(item) for item in value] if type(value) is list else value
