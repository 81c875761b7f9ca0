"""Stored values in `--json` output, in the same form as in an export."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lmstore.codec.json_form import to_form
from lmstore.store import Store


def stored_form(store: Store, values: Mapping[str, Any]) -> dict[str, Any]:
    pack = store._backend.codec.pack_fields  # A list of messages or a state is one level deeper.
    return {name: to_form(pack(value, name)) for name, value in values.items()}
