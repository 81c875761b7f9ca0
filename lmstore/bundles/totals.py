"""The root summary, computed from the current sessions so that a retry never counts twice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lmstore.bundles.model import BundleSummary, SessionMetadata, TokenUsage


def summarized(root: BundleSummary, sessions: Sequence[SessionMetadata]) -> BundleSummary:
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
    return TokenUsage(
        input_tokens=sum(usage.input_tokens for usage in known),
        cache_creation_tokens=sum(usage.cache_creation_tokens for usage in known),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in known),
        output_tokens=sum(usage.output_tokens for usage in known),
        api_call_count=sum(usage.api_call_count for usage in known),
        subagent_tokens=_total(usage.subagent_tokens for usage in known),
    )
