import base64
import json
import logging
import random
import traceback

import pytest

import lmstore
from benchmarks.made_up_secrets import OTHERS, VENDORS, make_secret, make_secrets
from lmstore.bundles import (
    Bundle,
    CodeLearning,
    Learnings,
    Summary,
    WriteAttribution,
    WriteSession,
    WriteSummary,
    WriteTranscript,
    redactor,
)
from lmstore.bundles.redactor import redacted_bundle
from tests.redaction.test_transcripts import random_text
from tests.support.bundles import ID, decompressed_records, transcript_of

SECRETS = list(make_secrets(VENDORS | OTHERS, 1))
TOKEN = make_secret("GitHub", random.Random(0)).value


def leaks_in(content):
    """A private key is looked for by its second line, which no escape changes."""
    pieces = {secret.kind: secret.value.split("\n")[:2][-1].encode() for secret in SECRETS}
    return {kind for kind, piece in pieces.items() if piece in content}


def leaky_requests(**options):
    texts = [secret.text for secret in SECRETS]
    prose = "\n".join(texts)
    lines = "".join(json.dumps({"content": text}) + "\n" for text in texts).encode()
    learnings = Learnings(repo=texts, code=[CodeLearning(finding=prose)], workflow=texts)
    summary = Summary(
        intent=prose, outcome=prose, learnings=learnings, friction=texts, open_items=texts
    )
    metadata = {"summary": summary, "review_prompt": prose, "skill_events": [{"input": prose}]}
    note = {"note": prose}
    metadata |= {"token_usage": {"subagent_tokens": note}, "initial_attribution": note}
    return [
        WriteSession(ID, "a", transcript=lines, prompts=texts, metadata=metadata, **options),
        WriteSession(ID, "b", **options),
        WriteTranscript(ID, "b", transcript=transcript_of(60) + lines, prompts=texts, **options),
        WriteSummary(ID, summary, **options),
        WriteAttribution(ID, note, **options),
    ]


@pytest.mark.parametrize("redact", [True, False])
def test_no_secret_reaches_a_record_a_mirror_or_the_log(
    open_store, location, tmp_path, remote, caplog, redact
):
    """Without redaction every one is found, which shows that the search would see it."""
    caplog.set_level(logging.DEBUG)
    remote.failure = OSError(f"the server says: {TOKEN}")
    mirrors = [f"json:{tmp_path}/files", tmp_path / "copy", remote.location]
    store = open_store(location, bundle_mirrors=mirrors)
    for request in leaky_requests(redact=redact):
        store.bundles.write(request)
        assert not leaks_in(repr(request).encode())
    store.flush()

    file = (tmp_path / "files" / f"{ID}.json").read_bytes()
    decoded = [base64.b64decode(session["transcript"]) for session in json.loads(file)["sessions"]]
    copy = open_store(tmp_path / "copy")
    for content in (decompressed_records(store), decompressed_records(copy), file, *decoded):
        assert leaks_in(content) == (set() if redact else {secret.kind for secret in SECRETS})
    said = caplog.text + repr(store.stats())
    assert said.count("the server says: REDACTED") == 2
    assert TOKEN not in said
    assert not leaks_in(said.encode())


@pytest.mark.parametrize(
    "request_",
    [
        WriteTranscript(ID, "unknown", transcript=TOKEN.encode(), prompts=[TOKEN]),
        WriteSession(ID, "s", transcript=TOKEN),
        WriteSession(ID, "s", prompts=TOKEN),
        WriteSession(ID, "s", metadata={TOKEN: {TOKEN: {TOKEN}}}),
        WriteSession(ID, "s", metadata={"created_at": TOKEN}),
        WriteSession(ID, "s", prompts=[TOKEN], patterns=[f"({TOKEN}"]),
        WriteSummary(ID, {"friction": TOKEN}),
    ],
)
def test_no_secret_is_in_an_error(open_store, request_):
    with pytest.raises(lmstore.LMStoreError) as raised:
        open_store(":memory:").bundles.write(request_)
    assert TOKEN not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "template",
    [b"plain text @\n", b'{"a":"caf\xe9 \xff @"}\r\n', b'{"a":1}\n{"b":"cut off @', b"\0\1 @"],
)
def test_a_broken_transcript_is_redacted_and_stored(store, template):
    store.bundles.write(WriteSession(ID, "s", transcript=template.replace(b"@", TOKEN.encode())))
    stored = store.bundles.read_session_content(ID, 0).transcript
    assert stored == template.replace(b"@", b"REDACTED")


def test_a_request_takes_patterns_and_exempt_fields(open_store):
    bundles = open_store(":memory:").bundles
    transcript = json.dumps({"text": "ACME-1", "fixture": TOKEN}).encode()
    summary = {"learnings": {"code": [{"path": "ACME-1.py", "finding": "ACME-1"}]}}
    request = WriteSession(
        ID,
        "ACME-1",
        transcript=transcript,
        prompts=["ACME-1"],
        metadata={"summary": summary, "files_touched": ["ACME-1.py"]},
        patterns=[r"ACME-\d"],
        exempt_fields=["fixture"],
    )
    bundles.write(request)
    stored = bundles.read_session_content(ID, 0)
    assert json.loads(stored.transcript) == {"text": "REDACTED", "fixture": TOKEN}
    assert (stored.prompts, stored.metadata.files_touched) == (["REDACTED"], ["ACME-1.py"])
    assert stored.metadata.summary.learnings.code == [
        CodeLearning(path="ACME-1.py", finding="REDACTED")
    ]


def test_redacting_in_segments_gives_the_same_result(monkeypatch):
    monkeypatch.setattr(redactor, "SEGMENT_SIZE", 1)
    monkeypatch.setattr(redactor, "MAX_CACHE_SIZE", 4000)
    rng = random.Random(0)
    for _ in range(150):
        text = "\n{".join(random_text(rng) for _ in range(4))
        for transcript in (text.encode(), text.encode(), text.encode("utf-16")):
            assert redactor.Redactor().transcript(transcript) == lmstore.redact(transcript)


def test_only_the_end_of_a_transcript_that_grew_is_searched_again(open_store, monkeypatch):
    bundles, searched = open_store(":memory:").bundles, []
    transcript = TOKEN.encode() + b"\n" + transcript_of(500)
    bundles.write(WriteSession(ID, "s", transcript=transcript))
    monkeypatch.setattr(
        redactor, "redact", lambda text: searched.append(text) or lmstore.redact(text)
    )
    transcript += transcript_of(1) + TOKEN.encode()
    bundles.write(WriteTranscript(ID, "s", transcript=transcript))
    assert 0 < sum(map(len, searched)) < len(transcript) / 10
    assert bundles.read_session_content(ID, 0).transcript == lmstore.redact(transcript)


def test_an_import_redacts_unknown_fields_wherever_they_are():
    def holding(text):
        note = {"note": text}
        paths = {"transcript": f"/{bundle_id[:2]}/{bundle_id[2:]}/0/full.jsonl"} | note
        root = {"checkpoint_id": bundle_id, "sessions": [paths], "combined_attribution": note}
        session = {"metadata": {"token_usage": note} | note} | note
        return Bundle.from_json({"summary": root | note, "sessions": [session]} | note)

    bundle_id = "01JZ8Q0V5X3T7M2K9D4R6W1BHC"
    assert redacted_bundle(holding(TOKEN)) == holding("REDACTED")
