"""What a request does, for every backend alike: it is captured, redacted and then applied."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from lmstore.bundles.bundle import Bundle, SessionContent, no_bundle, read_transcript
from lmstore.bundles.fields import Record, read_record, read_texts
from lmstore.bundles.ids import check_id
from lmstore.bundles.model import Attribution, BundleSummary, SessionMetadata, Summary
from lmstore.bundles.requests import (
    Redacting,
    WriteAttribution,
    WriteRequest,
    WriteSession,
    WriteSummary,
    WriteTranscript,
)
from lmstore.bundles.totals import summarized
from lmstore.bundles.transcripts import redact_transcript
from lmstore.codec.keys import encode_id
from lmstore.errors import InvalidArgumentError, NotFoundError
from lmstore.redaction import redact
from lmstore.writer.write import UNSET, Unset

R = TypeVar("R", bound=Record)

_FREE_FORM = {"extra", "skill_events", "session_metrics", "sessions"}


@dataclass(frozen=True)
class Change:
    """A checked request that shares nothing with its caller. What it does not set is kept."""

    bundle_id: str
    version: str  # Of lmstore, for the root's stamp.
    session_id: str | None = None
    metadata: SessionMetadata | None = None  # Makes or replaces the session.
    transcript: bytes | None = None
    prompts: list[str] | None = None
    summary: Summary | Unset | None = UNSET
    attribution: Attribution | Unset | None = UNSET


def capture(request: WriteRequest) -> Change:
    """Check and copy a request, which is quick enough for an event loop."""
    if not isinstance(request, WriteRequest):
        raise InvalidArgumentError(
            "request must be a WriteSession, WriteTranscript, WriteSummary or WriteAttribution, "
            f"not {type(request).__name__}"
        )
    change = Change(check_id(request.bundle_id), _version())
    _check_rules(request)
    if isinstance(request, WriteAttribution):
        attribution = _optional(Attribution, request.attribution, "attribution")
        if attribution and not attribution.calculated_at:
            attribution = replace(attribution, calculated_at=datetime.now(timezone.utc))
        return replace(change, attribution=attribution)
    if not isinstance(request, WriteSummary) or request.session_id is not None:
        change = replace(change, session_id=_session_id(request.session_id))
    if isinstance(request, WriteSummary):
        return replace(change, summary=_optional(Summary, request.summary, "summary"))
    if isinstance(request, WriteSession):
        metadata = _optional(SessionMetadata, request.metadata, "metadata") or SessionMetadata()
        metadata = replace(
            metadata,
            checkpoint_id=change.bundle_id,
            session_id=change.session_id or "",
            created_at=metadata.created_at or datetime.now(timezone.utc),
        )
        change = replace(change, metadata=metadata, transcript=b"", prompts=[])
    if request.transcript is not None:
        change = replace(change, transcript=read_transcript(request.transcript, "transcript"))
    if request.prompts is not None:
        change = replace(change, prompts=read_texts(request.prompts, "prompts"))
    return change


def _check_rules(rules: Redacting) -> None:
    """A slip here must not turn redaction off, as None or a spent iterator would."""
    for name in ("redact", "redact_transcript"):
        if not isinstance(flag := getattr(rules, name, True), bool):
            raise InvalidArgumentError(f"{name} must be a bool, not {type(flag).__name__}")
    for name in ("patterns", "exempt_fields"):
        if isinstance(listed := getattr(rules, name), str) or not isinstance(listed, Collection):
            raise InvalidArgumentError(f"{name} must be a list, not {type(listed).__name__}")


def _session_id(text: Any) -> str:
    return encode_id(text, "session_id").decode()


def _optional(cls: type[R], value: object, path: str) -> R | None:
    return None if value is None else read_record(cls, value, path)


def redacted(change: Change, request: WriteRequest) -> Change:
    """Redact a captured request as it asks. This is the slow step."""
    if not request.redact:
        return change
    transcript = change.transcript
    if isinstance(request, WriteSession | WriteTranscript) and request.redact_transcript:
        transcript = transcript and _clean_transcript(transcript, request)
    summary, attribution = change.summary, change.attribution
    if isinstance(attribution, Attribution):
        attribution = _clean_record(attribution, request)
    return replace(
        change,
        metadata=change.metadata and _clean_record(change.metadata, request),
        transcript=transcript,
        prompts=change.prompts and _clean(change.prompts, request),
        summary=_clean_summary(summary, request) if isinstance(summary, Summary) else summary,
        attribution=attribution,
    )


def redacted_bundle(bundle: Bundle) -> Bundle:
    """Redact a bundle from elsewhere, as a write of each of its sessions would."""
    rules = Redacting()
    sessions = [
        SessionContent(
            metadata=_clean_record(session.metadata, rules),
            transcript=redact_transcript(session.transcript),
            prompts=_clean(session.prompts, rules),
            extra=_clean(session.extra, rules),
        )
        for session in bundle.sessions
    ]
    summary = _clean_record(bundle.summary, rules)
    return Bundle(summary=summary, sessions=sessions, extra=_clean(bundle.extra, rules))


def _clean(value: Any, rules: Redacting) -> Any:
    return redact(value, patterns=rules.patterns, exempt_fields=rules.exempt_fields)


def _clean_transcript(transcript: bytes, rules: Redacting) -> bytes:
    if rules.patterns or rules.exempt_fields:
        return bytes(_clean(transcript, rules))
    return redact_transcript(transcript)


def _clean_summary(summary: Summary, rules: Redacting) -> Summary:
    clean: Summary = _clean(summary, rules)
    pairs = zip(clean.learnings.code, summary.learnings.code, strict=True)
    code = [replace(learning, path=original.path) for learning, original in pairs]
    return replace(clean, learnings=replace(clean.learnings, code=code))


def _clean_record(record: R, rules: Redacting) -> R:
    """Free-form fields may quote a prompt. The others are names, paths and counts."""
    clean: dict[str, Any] = {}
    for name, value in vars(record).items():
        if isinstance(value, Summary):
            clean[name] = _clean_summary(value, rules)
        elif isinstance(value, Record):
            clean[name] = _clean_record(value, rules)
        elif value and name in _FREE_FORM:
            clean[name] = _clean(value, rules)
    return replace(record, **clean)


def applied(change: Change, bundle: Bundle | None) -> tuple[Bundle, int | None]:
    """Return the bundle after a change, and the slot that it touched, if any."""
    if bundle is None:
        if change.metadata is None:
            raise no_bundle(change.bundle_id)
        bundle = Bundle(summary=BundleSummary(checkpoint_id=change.bundle_id))
    root = replace(bundle.summary, cli_version=change.version)
    if change.attribution is not UNSET:
        return replace(bundle, summary=replace(root, combined_attribution=change.attribution)), None

    sessions, slot = list(bundle.sessions), _slot(change, bundle)
    session = SessionContent(metadata=change.metadata) if change.metadata else sessions[slot]
    if change.transcript is not None:
        session = replace(session, transcript=change.transcript)
    if change.prompts is not None:
        session = replace(session, prompts=change.prompts)
    if change.summary is not UNSET:
        session = replace(session, metadata=replace(session.metadata, summary=change.summary))
    sessions[slot : slot + 1] = [session]
    if change.metadata:
        root = summarized(root, [session.metadata for session in sessions])
    return replace(bundle, summary=root, sessions=sessions), slot


def _slot(change: Change, bundle: Bundle) -> int:
    known = [session.metadata.session_id for session in bundle.sessions]
    if change.session_id in known:
        return known.index(change.session_id)
    if change.metadata:
        return len(known)
    if change.session_id is None and known:
        return len(known) - 1
    named = "" if change.session_id is None else f" {change.session_id!r}"
    raise NotFoundError(f"bundle {change.bundle_id!r} has no session{named}")


@cache
def _version() -> str:
    try:
        return version("lmstore")
    except PackageNotFoundError:  # Vendored or frozen, which must not fail every write.
        return "unknown"
