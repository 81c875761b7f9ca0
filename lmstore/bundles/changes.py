"""The three stages of a write request, the same for every backend: capture, redact, apply."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from lmstore.bundles.bundle import Bundle, SessionContent, no_bundle, read_transcript
from lmstore.bundles.fields import JsonRecord, read_record, read_texts
from lmstore.bundles.ids import check_id
from lmstore.bundles.model import Attribution, BundleSummary, SessionMetadata, Summary, TokenUsage
from lmstore.bundles.redactor import Redactor
from lmstore.bundles.requests import WriteAttribution, WriteRequest, WriteSession, WriteSummary
from lmstore.codec.keys import encode_id
from lmstore.db.write import UNSET, Unset
from lmstore.errors import InvalidArgumentError, NotFoundError

R = TypeVar("R", bound=JsonRecord)

# The fields of `TokenUsage` that are summed.
_COUNTS = [name for name, default in vars(TokenUsage()).items() if default == 0]


@dataclass(frozen=True, repr=False)
class CapturedWrite:
    """A checked request that shares nothing with its caller. Fields left unset are kept."""

    bundle_id: str
    version: str  # lmstore's own, looked up here because that reads files.
    redactor: Redactor | None
    redacts_transcript: bool
    session_id: str | None = None
    metadata: SessionMetadata | None = None  # Makes or replaces the session.
    transcript: bytes | None = None
    prompts: list[str] | None = None
    summary: Summary | Unset | None = UNSET
    attribution: Attribution | Unset | None = UNSET


def capture(request: WriteRequest) -> CapturedWrite:
    """Check and copy a request, which is quick enough for an event loop."""
    if not isinstance(request, WriteRequest):
        raise InvalidArgumentError(
            "request must be a WriteSession, WriteTranscript, WriteSummary or WriteAttribution, "
            f"not {type(request).__name__}"
        )
    bundle_id, redactor = check_id(request.bundle_id), _redactor(request)
    change = CapturedWrite(
        bundle_id, lmstore_version(), redactor, getattr(request, "redact_transcript", True)
    )
    if isinstance(request, WriteAttribution):
        attribution = _optional(Attribution, request.attribution, "attribution")
        if attribution and not attribution.calculated_at:
            attribution = replace(attribution, calculated_at=datetime.now(timezone.utc))
        return replace(change, attribution=attribution)
    if not isinstance(request, WriteSummary) or request.session_id is not None:
        session_id: Any = request.session_id  # `encode_id` refuses None.
        change = replace(change, session_id=encode_id(session_id, "session_id").decode())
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


def _redactor(request: WriteRequest) -> Redactor | None:
    """Check the options strictly, because None or a used-up iterator would weaken redaction."""
    for name in ("redact", "redact_transcript"):
        if not isinstance(flag := getattr(request, name, True), bool):
            raise InvalidArgumentError(f"{name} must be a bool, not {type(flag).__name__}")
    for name in ("patterns", "exempt_fields"):
        if isinstance(listed := getattr(request, name), str) or not isinstance(listed, Collection):
            raise InvalidArgumentError(f"{name} must be a list, not {type(listed).__name__}")
    redactor = Redactor(tuple(request.patterns), tuple(request.exempt_fields))
    return redactor if request.redact else None


def _optional(cls: type[R], value: object, path: str) -> R | None:
    return None if value is None else read_record(cls, value, path)


def redacted(change: CapturedWrite) -> CapturedWrite:
    """Redact a change as its request asked. This is the slow step."""
    if not (redactor := change.redactor):
        return change
    if change.transcript and change.redacts_transcript:
        change = replace(change, transcript=redactor.transcript(change.transcript))
    return replace(
        change,
        metadata=redactor.record(change.metadata),
        prompts=change.prompts and redactor.value(change.prompts),
        summary=redactor.record(change.summary),
        attribution=redactor.record(change.attribution),
    )


def applied(change: CapturedWrite, bundle: Bundle | None) -> tuple[Bundle, int | None]:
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
        root = _summarized(root, [session.metadata for session in sessions])
    return replace(bundle, summary=root, sessions=sessions), slot


def _slot(change: CapturedWrite, bundle: Bundle) -> int:
    known = [session.metadata.session_id for session in bundle.sessions]
    if change.session_id in known:
        return known.index(change.session_id)
    if change.metadata:
        return len(known)
    if change.session_id is None and known:
        return len(known) - 1
    named = "" if change.session_id is None else f" {change.session_id!r}"
    raise NotFoundError(f"bundle {change.bundle_id!r} has no session{named}")


def _summarized(root: BundleSummary, sessions: Sequence[SessionMetadata]) -> BundleSummary:
    """Compute the root from the current sessions, so that a retry never counts twice."""
    kinds = {session.kind for session in sessions}
    return replace(
        root,
        strategy=_last(session.strategy for session in sessions) or "",
        branch=_last(session.branch for session in sessions),
        commit_sha=_last(session.commit_sha for session in sessions) or root.commit_sha,
        checkpoints_count=sum(session.checkpoints_count for session in sessions),
        files_touched=sorted({path for session in sessions for path in session.files_touched}),
        token_usage=_total(session.token_usage for session in sessions),
        has_review="agent_review" in kinds or any(session.has_review for session in sessions),
        has_investigation="agent_investigate" in kinds
        or any(session.has_investigation for session in sessions),
        imported="imported" in kinds or root.imported,
    )


def _last(values: Iterable[str | None]) -> str | None:
    return next(filter(None, reversed(list(values))), None)


def _total(usages: Iterable[TokenUsage | None]) -> TokenUsage | None:
    if not (known := [usage for usage in usages if usage]):
        return None
    sums: dict[str, Any] = {name: sum(getattr(each, name) for each in known) for name in _COUNTS}
    return TokenUsage(**sums, subagent_tokens=_total(usage.subagent_tokens for usage in known))


@cache
def lmstore_version() -> str:
    try:
        return version("lmstore")
    except PackageNotFoundError:  # lmstore is vendored or frozen. Writes must still work.
        return "unknown"
