"""A whole bundle, as backends exchange it: its JSON document, and its line in a listing."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from typing import Any

from lmstore.bundles.fields import read_object, read_record, read_texts, wrong_type
from lmstore.bundles.ids import check_id
from lmstore.bundles.model import BundleInfo, BundleSummary, SessionMetadata
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.codec.keys import check_limit, encode_id
from lmstore.codec.times import EPOCH
from lmstore.errors import InvalidArgumentError, NotFoundError, UnsupportedValueError

_SEPARATOR = "\n\n---\n\n"
_SESSION_FIELDS = {"session_id", "metadata", "transcript", "prompts", "prompt_lengths"}
# The earliest instant that a datetime can represent, at any offset.
_ORIGIN = datetime.min.replace(tzinfo=timezone(timedelta(hours=23, minutes=59)))


@dataclass(frozen=True, kw_only=True)
class SessionContent:
    """One session of a bundle. `extra` keeps the JSON layout's unknown fields."""

    metadata: SessionMetadata
    transcript: bytes = field(default=b"", repr=False)
    prompts: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """All of a bundle, with its sessions in slot order. Making one checks its id."""

    summary: BundleSummary
    sessions: list[SessionContent] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.summary, BundleSummary):
            raise wrong_type("summary", "a BundleSummary", self.summary)
        check_id(self.summary.checkpoint_id)
        listed, count = self.summary.sessions, len(self.sessions)
        if len(listed) != count:  # Other programs count the sessions by this list.
            paths = [*listed[:count], *map(_paths, range(len(listed), count))]
            object.__setattr__(self, "summary", replace(self.summary, sessions=paths))

    @property
    def bundle_id(self) -> str:
        """The summary's `checkpoint_id`."""
        return self.summary.checkpoint_id

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Bundle:
        """Make one from a parsed document of the JSON layout."""
        if not isinstance(document, Mapping):
            raise wrong_type("a bundle", "a mapping", document)
        extra = dict(document)
        summary = read_record(BundleSummary, extra.pop("summary", None), "summary")
        sessions = extra.pop("sessions", None) or []
        if not isinstance(sessions, list):
            raise wrong_type("sessions", "a list", sessions)
        contents = [_read_session(item, f"sessions[{i}]") for i, item in enumerate(sessions)]
        return cls(summary=summary, sessions=contents, extra=read_object(extra, "extra"))

    def to_json(self) -> dict[str, Any]:
        """Return its document in the JSON layout, ready for `json.dumps`."""
        sessions = [_session_document(session) for session in self.sessions]
        return self.extra | {"summary": self.summary.to_json(), "sessions": sessions}


def _paths(index: int) -> dict[str, Any]:
    names = {"metadata": "metadata.json", "transcript": "full.jsonl", "prompt": "prompt.txt"}
    return {part: f"{index}/{name}" for part, name in names.items()}


def split_prompts(joined: str, lengths: object = None) -> list[str]:
    """Split by `lengths` if they still match the text, and otherwise at each separator."""
    if isinstance(lengths, list) and all(type(length) is int for length in lengths):
        starts = accumulate((length + len(_SEPARATOR) for length in lengths), initial=0)
        prompts = [joined[at : at + length] for at, length in zip(starts, lengths, strict=False)]
        if _SEPARATOR.join(prompts) == joined:
            return prompts
    return joined.split(_SEPARATOR) if joined else []


def _session_document(session: SessionContent) -> dict[str, Any]:
    document = {"session_id": session.metadata.session_id, "metadata": session.metadata.to_json()}
    optional = {
        "transcript": base64.b64encode(session.transcript).decode(),
        "prompts": (joined := _SEPARATOR.join(session.prompts)),
        "prompt_lengths": split_prompts(joined) != session.prompts and [*map(len, session.prompts)],
    }
    return session.extra | document | {name: value for name, value in optional.items() if value}


def _read_session(document: object, path: str) -> SessionContent:
    if not isinstance(document, Mapping):
        raise wrong_type(path, "a mapping", document)
    extra = dict(document)

    def text(name: str) -> str:
        if not isinstance(value := extra.pop(name, None) or "", str):
            raise wrong_type(f"{path}.{name}", "a str", value)
        return value

    metadata = read_record(SessionMetadata, extra.pop("metadata", None) or {}, f"{path}.metadata")
    encoded = text("transcript").replace("\r", "").replace("\n", "")
    try:
        transcript = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise UnsupportedValueError(f"{path}.transcript must be base64") from None
    return SessionContent(
        metadata=replace(metadata, session_id=text("session_id") or metadata.session_id),
        transcript=transcript,
        prompts=split_prompts(text("prompts"), extra.pop("prompt_lengths", None)),
        extra=read_object(extra, f"{path}.extra"),
    )


def read_transcript(value: object, path: str) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise wrong_type(path, "bytes", value)
    if len(value) > MAX_VALUE_BYTES:
        raise too_large(path)
    return bytes(value)


def _read_extra(value: object, path: str, taken: set[str]) -> dict[str, Any]:
    extra = read_object(value, path)
    if clashes := sorted(taken & extra.keys()):
        raise UnsupportedValueError(f"{path} cannot hold {clashes[0]!r}, a field of the layout")
    return extra


def checked_copy(bundle: Bundle) -> Bundle:
    """Return a copy that shares nothing mutable with a caller's bundle."""
    if not isinstance(bundle, Bundle):
        raise wrong_type("bundle", "a Bundle", bundle)

    def copy(session: SessionContent, path: str) -> SessionContent:
        if not isinstance(session, SessionContent):
            raise wrong_type(path, "a SessionContent", session)
        return SessionContent(
            metadata=read_record(SessionMetadata, session.metadata, f"{path}.metadata"),
            transcript=read_transcript(session.transcript, f"{path}.transcript"),
            prompts=read_texts(session.prompts, f"{path}.prompts"),
            extra=_read_extra(session.extra, f"{path}.extra", _SESSION_FIELDS),
        )

    return Bundle(
        summary=read_record(BundleSummary, bundle.summary, "summary"),
        sessions=[copy(session, f"sessions[{i}]") for i, session in enumerate(bundle.sessions)],
        extra=_read_extra(bundle.extra, "extra", {"summary", "sessions"}),
    )


def no_bundle(bundle_id: str) -> NotFoundError:
    return NotFoundError(f"there is no bundle {bundle_id!r}")


def check_index(summary: BundleSummary, index: int) -> None:
    if not isinstance(index, int) or isinstance(index, bool):
        raise InvalidArgumentError(f"index must be an int, not {type(index).__name__}")
    if not 0 <= index < summary.session_count:
        raise NotFoundError(
            f"bundle {summary.bundle_id!r} has no session at index {index}: "
            f"it has {summary.session_count}"
        )


def listing_key(info: BundleInfo) -> str:
    """Return text that sorts by time, and then by id."""
    return f"{(info.created_at - _ORIGIN) // timedelta(microseconds=1):016x}/{info.bundle_id}"


def has_session(info: BundleInfo, prefix: str) -> bool:
    return not prefix or any(session_id.startswith(prefix) for session_id in info.session_ids)


def check_listing(session_prefix: str, after: str | None, limit: int | None) -> None:
    encode_id(session_prefix, "session_prefix", 0)
    check_limit(limit)
    if after is not None:
        check_id(after)


def describe(bundle: Bundle) -> BundleInfo:
    newest = bundle.sessions[-1].metadata if bundle.sessions else SessionMetadata()
    return BundleInfo(
        bundle_id=bundle.bundle_id,
        session_ids=[session.metadata.session_id for session in bundle.sessions],
        files_touched=bundle.summary.files_touched,
        agent=newest.agent,
        created_at=newest.created_at or EPOCH,
    )
