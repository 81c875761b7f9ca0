"""Tells what a file of JSON or JSON Lines holds, and hands it to the code for that format."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from lmstore.bundles import Bundle
from lmstore.bundles.layouts import parse_document
from lmstore.bundles.redactor import redacted_bundle
from lmstore.errors import CorruptError
from lmstore.extension.import_run import ImportRun, SourceError, UnreadableError
from lmstore.transfer.from_dataset import import_dataset, looks_like_dataset
from lmstore.transfer.from_export import looks_like_export, read_export
from lmstore.transfer.from_session import import_conversation, import_state
from lmstore.transfer.json_text import JsonText
from lmstore.transfer.source import ImportOptions
from lmstore.transfer.store_items import import_bundle, import_records

LINES_SUFFIXES = (".jsonl", ".ndjson")
_VALUES_SAMPLED = 20


def _looks_like_bundle(document: Any) -> bool:
    summary = document.get("summary") if isinstance(document, dict) else None
    return isinstance(summary, dict) and "checkpoint_id" in summary and "sessions" in document


def import_bundle_file(
    run: ImportRun, name: str, read: Callable[[], Bundle], *, redact: bool
) -> None:
    try:
        bundle = read()
    except CorruptError as error:
        raise UnreadableError(str(error)) from None  # The file is broken, not the store.
    run.check_unique("bundle", bundle.bundle_id, name)
    if redact and (redacted := redacted_bundle(bundle)) != bundle:
        run.note(f"{name}: the bundle's secrets are redacted (--no-redact keeps them)")
        bundle = redacted
    import_bundle(run, bundle)


def _format_of(text: JsonText, options: ImportOptions) -> str:
    values = text.values("record", lambda error: None)
    sample = [value for _, _, value in islice(values, 1)]
    is_one_value = not text.is_json_lines and not isinstance(text.whole, list)
    if (is_one_value or text.is_json_lines) and any(map(looks_like_export, sample)):
        return "export"  # No more is sampled, since an export's later lines can be huge.
    sample += (value for _, _, value in islice(values, _VALUES_SAMPLED - 1))
    if is_one_value:
        if _looks_like_bundle(text.whole):
            return "bundles"
        suffix = Path(text.name).suffix.lower()
        if suffix == ".json" or (text.has_lines(2) and suffix not in LINES_SUFFIXES):
            return "state"
    return "dataset" if options.session is None and looks_like_dataset(sample) else "conversation"


def import_text(
    name: str, file: IO[bytes], session_id: str | None, options: ImportOptions, run: ImportRun
) -> None:
    text = JsonText(name, file, run)
    with run.skipping("file"):
        if not text.has_lines(1):
            raise UnreadableError(f"{name} is empty")
        format = options.format or _format_of(text, options)
        if format == "export":
            options.refuse_session("an export")
            if run.is_in_folder:
                raise UnreadableError(f"{name} is an export, which must be imported by itself")
            import_records(run, read_export(run, text))
        elif format == "bundles":
            options.refuse_session("a bundle")
            read = partial(parse_document, text.content(), Path(name), run.note)
            import_bundle_file(run, name, read, redact=options.redact)
        elif session_id is None:
            advice = "give its session's id with --session"
            if format == "dataset":
                advice = "give --format dataset, and the start of its sessions' ids with --session"
            raise SourceError(f"{name} holds a {format}: {advice}")
        elif format == "dataset":
            import_dataset(run, text, session_id)
        else:
            run.check_unique(format, session_id, name)
            if format == "state":
                import_state(run, text.whole, name, session_id)
            else:
                import_conversation(run, text, session_id)
