"""The contract that every `BundleBackend` meets, as tests for pytest."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest

from lmstore.bundles import (
    Attribution,
    Bundle,
    BundleBackend,
    BundleSummary,
    CodeLearning,
    Learnings,
    SessionContent,
    SessionMetadata,
    Summary,
    TokenUsage,
    WriteAttribution,
    WriteSession,
    WriteSummary,
    WriteTranscript,
    new_id,
)
from lmstore.errors import InvalidIdError, NotFoundError

__all__ = ["BackendContract"]

_ID, _OTHER_ID = "a1b2c3d4e5f6", "01JZ8Q0V5X3T7M2K9D4R6W1BHC"
_NOON = datetime(2025, 3, 1, 12, 0, 0, 123456, timezone(timedelta(hours=5, minutes=30)))
_SUMMARY = Summary(
    intent="Fix the parser",
    outcome="Fixed",
    learnings=Learnings(
        repo=["Uses tabs"], code=[CodeLearning(path="a.py", line=3, finding="Slow")]
    ),
    open_items=["Add a test"],
)
_ATTRIBUTION = Attribution(calculated_at=_NOON, agent_lines=30, agent_percentage=62.5)


def _write(backend: BundleBackend, session_id: str, bundle_id: str = _ID, **metadata: Any) -> None:
    backend.write(WriteSession(bundle_id, session_id, metadata=SessionMetadata(**metadata)))


def _root(backend: BundleBackend) -> BundleSummary:
    summary = backend.read(_ID)
    assert summary is not None
    return summary


def _listed(backend: BundleBackend, **options: Any) -> list[str]:
    return [info.bundle_id for info in backend.list(**options)]


def _awkward_bundle() -> Bundle:
    metadata = SessionMetadata(
        checkpoint_id=_ID,
        session_id="../\0 é🙂",
        created_at=_NOON,
        summary=replace(_SUMMARY, extra={"mood": "calm"}),
        token_usage=TokenUsage(input_tokens=2**40, extra={"cost": 0.25}),
        extra={"unknown": [1, None, {"deep": True}]},
    )
    sessions = [
        SessionContent(
            metadata=metadata,
            transcript=bytes(range(256)) * 2000,
            prompts=["one\n\n---\n\nprompt", "", "lone \ud800"],
            extra={"later": 1},
        ),
        SessionContent(metadata=SessionMetadata(session_id="empty")),
    ]
    summary = BundleSummary(checkpoint_id=_ID, checkpoints_count=7, extra={"new": "field"})
    return Bundle(summary=summary, sessions=sessions, extra={"tasks": [{"id": "t"}]})


class BackendContract:
    """Subclass it, with a `backend` fixture that gives an empty backend.

    Its tests' names are not promised, and a later version may have more.

        class TestMyBackend(BackendContract):
            @pytest.fixture
            def backend(self, tmp_path):
                with MyBackend(f"mine:{tmp_path}") as backend:
                    yield backend
    """

    def test_a_saved_bundle_loads_equal(self, backend: BundleBackend) -> None:
        backend.save(_awkward_bundle())
        assert backend.load(_ID) == _awkward_bundle()
        assert list(backend.ids()) == [_ID]

    def test_saving_replaces_the_whole_bundle(self, backend: BundleBackend) -> None:
        backend.save(bundle := _awkward_bundle())
        smaller = Bundle(summary=BundleSummary(checkpoint_id=_ID), sessions=bundle.sessions[1:])
        backend.save(smaller)
        assert backend.load(_ID) == smaller
        assert [info.session_ids for info in backend.list()] == [["empty"]]

    def test_the_caller_owns_what_it_saves_and_loads(self, backend: BundleBackend) -> None:
        backend.save(bundle := _awkward_bundle())
        bundle.sessions[0].prompts.clear()
        backend.read_session_content(_ID, 0).metadata.extra.clear()
        assert backend.load(_ID) == _awkward_bundle()

    def test_an_empty_backend_has_nothing(self, backend: BundleBackend) -> None:
        assert backend.load(_ID) is None
        assert backend.read(_ID) is None
        assert backend.list() == []
        assert list(backend.ids()) == []

    def test_deleting_is_idempotent_and_spares_other_bundles(self, backend: BundleBackend) -> None:
        backend.delete(_ID)
        _write(backend, "a")
        _write(backend, "b", _OTHER_ID)
        backend.delete(_ID)
        backend.delete(_ID)
        assert backend.load(_ID) is None
        assert _listed(backend) == list(backend.ids()) == [_OTHER_ID]
        _write(backend, "c")
        assert _root(backend).session_count == 1

    @pytest.mark.parametrize("bad", ["../x", "", _ID.upper(), _ID + "\n", _OTHER_ID.lower(), None])
    def test_a_bad_id_is_refused(self, backend: BundleBackend, bad: Any) -> None:
        for call in (backend.load, backend.delete, backend.read):
            with pytest.raises(InvalidIdError):
                call(bad)
        with pytest.raises(InvalidIdError):
            _write(backend, "a", bad)

    def test_a_session_reads_back(self, backend: BundleBackend) -> None:
        given = SessionMetadata(created_at=_NOON, model="m", agent="A", summary=_SUMMARY)
        backend.write(
            WriteSession(_ID, "a", transcript=b"{}\n", prompts=["x", "y"], metadata=given)
        )
        stored = replace(given, checkpoint_id=_ID, session_id="a")
        content = SessionContent(metadata=stored, transcript=b"{}\n", prompts=["x", "y"])
        assert backend.read_session_content(_ID, 0) == content
        assert backend.read_session_metadata(_ID, 0) == stored
        assert backend.read_session_prompts(_ID, 0) == ["x", "y"]
        assert backend.read_session_metadata_and_prompts(_ID, 0) == (stored, ["x", "y"])

    def test_created_at_defaults_to_now(self, backend: BundleBackend) -> None:
        before = datetime.now(timezone.utc)
        _write(backend, "a")
        created_at = backend.read_session_metadata(_ID, 0).created_at
        assert created_at is not None
        assert before <= created_at <= datetime.now(timezone.utc)

    def test_a_known_session_is_replaced_whole_in_its_slot(self, backend: BundleBackend) -> None:
        backend.write(WriteSession(_ID, "a", transcript=b"old", prompts=["old"]))
        backend.write(WriteSummary(_ID, _SUMMARY))
        _write(backend, "b")
        _write(backend, "a", model="new")
        first = backend.read_session_content(_ID, 0)
        assert (first.transcript, first.prompts) == (b"", [])
        assert (first.metadata.model, first.metadata.summary) == ("new", None)
        assert backend.list()[0].session_ids == ["a", "b"]

    def test_writing_a_transcript_keeps_the_rest(self, backend: BundleBackend) -> None:
        backend.save(bundle := _awkward_bundle())
        session = bundle.sessions[0]
        changes: list[dict[str, Any]] = [
            {"transcript": b"new"},
            {"prompts": []},
            {"transcript": b""},
        ]
        for change in changes:
            backend.write(WriteTranscript(_ID, session.metadata.session_id, **change))
            session = replace(session, **change)
            assert backend.read_session_content(_ID, 0) == session
        loaded = backend.load(_ID)
        assert loaded is not None
        assert (loaded.extra, loaded.summary.extra) == (bundle.extra, bundle.summary.extra)

    def test_a_summary_goes_to_the_named_or_highest_slot(self, backend: BundleBackend) -> None:
        def summaries() -> list[Summary | None]:
            return [backend.read_session_metadata(_ID, index).summary for index in (0, 1)]

        for session_id in ("a", "b", "a"):
            _write(backend, session_id)
        backend.write(WriteSummary(_ID, _SUMMARY))
        assert summaries() == [None, _SUMMARY]
        backend.write(WriteSummary(_ID, _SUMMARY, session_id="a"))
        backend.write(WriteSummary(_ID, None))
        assert summaries() == [_SUMMARY, None]

    def test_attribution_lasts_until_it_is_cleared(self, backend: BundleBackend) -> None:
        _write(backend, "a")
        backend.write(WriteAttribution(_ID, _ATTRIBUTION))
        _write(backend, "b")
        assert _root(backend).combined_attribution == _ATTRIBUTION
        backend.write(WriteAttribution(_ID, None))
        assert _root(backend).combined_attribution is None

    def test_the_root_sums_the_current_sessions(self, backend: BundleBackend) -> None:
        def usage(times: int, subagents: TokenUsage | None = None) -> TokenUsage:
            return TokenUsage(
                input_tokens=times,
                cache_creation_tokens=2 * times,
                cache_read_tokens=3 * times,
                output_tokens=4 * times,
                api_call_count=5 * times,
                subagent_tokens=subagents,
            )

        _write(backend, "a", checkpoints_count=9, files_touched=["gone"], has_investigation=True)
        _write(backend, "b", strategy="new", token_usage=usage(2, usage(20)), kind="agent_review")
        _write(backend, "c", checkpoints_count=1, files_touched=["z", "m"])
        for _retry in range(2):
            _write(
                backend,
                "a",
                strategy="old",
                branch="main",
                checkpoints_count=2,
                files_touched=["m", "a"],
                token_usage=usage(1, usage(10, usage(100))),
            )
        root = _root(backend)
        assert (root.checkpoint_id, root.session_count, root.checkpoints_count) == (_ID, 3, 3)
        assert root.token_usage == usage(3, usage(30, usage(100)))
        assert root.files_touched == ["a", "m", "z"]
        assert (root.strategy, root.branch) == ("new", "main")
        assert (root.has_review, root.has_investigation) == (True, False)
        assert root.cli_version

    def test_what_is_unknown_is_not_found(self, backend: BundleBackend) -> None:
        _write(backend, "a")
        before = backend.load(_ID)
        for request in (
            WriteTranscript(_OTHER_ID, "a", transcript=b"x"),
            WriteTranscript(_ID, "b", transcript=b"x"),
            WriteSummary(_OTHER_ID, _SUMMARY),
            WriteSummary(_ID, _SUMMARY, session_id="b"),
            WriteAttribution(_OTHER_ID, _ATTRIBUTION),
        ):
            with pytest.raises(NotFoundError):
                backend.write(request)
        for read in (
            backend.read_session_content,
            backend.read_session_metadata,
            backend.read_session_prompts,
            backend.read_session_metadata_and_prompts,
        ):
            for bundle_id, index in ((_OTHER_ID, 0), (_ID, 1), (_ID, -1)):
                with pytest.raises(NotFoundError):
                    read(bundle_id, index)
        with pytest.raises(NotFoundError):
            backend.list(after=_OTHER_ID)
        assert (backend.load(_ID), backend.load(_OTHER_ID)) == (before, None)

    def test_a_listing_is_newest_first_by_the_highest_slot(self, backend: BundleBackend) -> None:
        earlier = (_NOON - timedelta(seconds=1)).astimezone(timezone(timedelta(hours=12)))
        _write(backend, "a", created_at=_NOON + timedelta(days=1), files_touched=["f"], agent="X")
        _write(backend, "a", _OTHER_ID, created_at=_NOON)
        assert _listed(backend) == [_ID, _OTHER_ID]
        _write(backend, "b", created_at=earlier, agent="Y")
        assert _listed(backend) == [_OTHER_ID, _ID]
        info = backend.list()[1]
        assert (info.session_ids, info.session_count, info.files_touched) == (["a", "b"], 2, ["f"])
        assert (info.agent, info.created_at) == ("Y", earlier)

    def test_a_listing_is_paged_and_filtered(self, backend: BundleBackend) -> None:
        ids = sorted((new_id() for _ in range(5)), reverse=True)
        for number, bundle_id in enumerate(ids):
            _write(backend, "odd-1" if number % 2 else "even-1", bundle_id, created_at=_NOON)
            _write(backend, "last", bundle_id, created_at=_NOON)
        assert _listed(backend, limit=0) == []
        assert _listed(backend, limit=2) == ids[:2]
        assert _listed(backend, after=ids[1], limit=2) == ids[2:4]
        assert _listed(backend, session_prefix="even") == ids[::2]
        assert _listed(backend, session_prefix="even", after=ids[1], limit=1) == [ids[2]]

    def test_secrets_are_redacted_unless_declined(self, backend: BundleBackend) -> None:
        text = "DB_PASSWORD=" + "tr0ub4dor"
        clean, summary = "DB_PASSWORD=REDACTED", Summary(friction=[text])
        request = WriteSession(
            _ID, "a", transcript=text.encode(), prompts=[text], metadata={"summary": summary}
        )
        for variant, expected in (
            (request, (clean, clean, clean)),
            (replace(request, redact_transcript=False), (text, clean, clean)),
            (replace(request, redact=False), (text, text, text)),
        ):
            backend.write(variant)
            stored = backend.read_session_content(_ID, 0)
            assert stored.metadata.summary is not None
            found = stored.transcript.decode(), *stored.prompts, *stored.metadata.summary.friction
            assert found == expected

    def test_concurrent_writers_all_get_a_slot(self, backend: BundleBackend) -> None:
        session_ids = [f"session-{number:02}" for number in range(12)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: _write(backend, name, checkpoints_count=1), session_ids))
        assert sorted(backend.list()[0].session_ids) == session_ids
        assert _root(backend).checkpoints_count == len(session_ids)
