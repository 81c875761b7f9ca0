"""`lmstore export --messages`: a line of JSON for each message, for DuckDB and pandas."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from lmstore.errors import NotFoundError
from lmstore.extension.view import View
from lmstore.store.views.messages import Part, parts_in, read_message
from lmstore.transfer import lines

_LINE_START = re.compile(rb'\{"kind":"[^"]+","id":"')
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_message_line(line: bytes) -> bool:
    return bool(_LINE_START.match(line))


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    """Yield what was said, and the text of tools' results, but no thinking or arguments."""
    for part in parts:
        if part.kind == "text":
            yield part.body
        elif part.kind in ("result", "error"):
            yield from _texts(parts_in(part.body))


def _line(view: View, id: str, index: int, value: Any) -> dict[str, Any]:
    message = read_message(value)
    texts = {"role": message.role, "text": "\n".join(_texts(message.parts))}
    # UTF-8 has no lone surrogates. `message` keeps them, in a tag.
    valid = {name: _SURROGATE.sub("\ufffd", text) for name, text in texts.items()}
    return {
        "kind": view.kind,
        "id": id,
        "index": index,
        **valid,
        **view.to_json({"message": value}),
    }


def export_messages(
    views: Iterable[View], file: IO[bytes], prefix: str, advance: Callable[[int], None]
) -> int:
    """Write each conversation's newest state, and return how many messages that is."""
    count = 0
    with lines.room_to_recurse():
        for view in views:
            for id in view.ids(prefix) if view.first_under(prefix) is not None else ():
                detail = view.read(id)
                for index, value in enumerate(detail.messages if detail else ()):
                    advance(lines.write_line(file, _line(view, id, index, value)))
                    count += 1
    if prefix and not count:  # A mistyped prefix must not replace a good export.
        raise NotFoundError(f"there is no message to export under the prefix {prefix!r}")
    file.flush()
    return count
