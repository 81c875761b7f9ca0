"""Runs every rule over a text and replaces what they find."""

import codecs
from bisect import bisect_right
from collections.abc import Iterator

from lmstore.redaction._assignments import find_assigned_secrets
from lmstore.redaction._connections import find_command_passwords, find_connection_secrets
from lmstore.redaction._escapes import normalize_escapes
from lmstore.redaction._options import Options, find_exempt_values, find_matches
from lmstore.redaction._private_keys import find_private_keys
from lmstore.redaction._spans import MARKER, Rewrite, Span, merge_spans
from lmstore.redaction._tokens import find_tokens

_MAX_PASSES = 8
UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def redact_bytes(data: bytes, options: Options) -> bytes:
    if encoding := UTF_16.get(data[:2]):
        whole = len(data) - len(data) % 2
        text = redact_text(data[:whole].decode(encoding, "surrogatepass"), options)
        data = text.encode(encoding, "surrogatepass") + data[whole:]
    # UTF-16 is searched as UTF-8 too, in case its byte order mark was really two corrupt bytes.
    text = data.decode("utf-8", "surrogateescape")
    redacted = redact_text(text, options)
    return data if redacted is text else redacted.encode("utf-8", "surrogateescape")


def redact_text(text: str, options: Options) -> str:
    """Replace every secret, repeating until the changed lines contain no more.

    A replacement changes the context of the text beside it, which can make another rule match.
    """
    for _ in range(_MAX_PASSES):
        spans = _find_secrets(text, options)
        if not spans:
            break
        redacted = Rewrite(text, ((start, end, MARKER) for start, end in spans))
        text = redacted.text
        if not _find_secrets("".join(_lines_at(text, redacted.starts)), options):
            break
    return text


def _lines_at(text: str, positions: list[int]) -> Iterator[str]:
    end = 0
    for position in positions:
        if position >= end:
            end = text.find("\n", position) + 1 or len(text)
            yield text[text.rfind("\n", 0, position) + 1 : end]


def _find_secrets(text: str, options: Options) -> list[Span]:
    rewrites = normalize_escapes(text)
    plain = rewrites[-1].text if rewrites else text

    def in_original(span: Span) -> Span:
        for rewrite in reversed(rewrites):
            span = rewrite.original_span(span)
        return span

    spans = [in_original(span) for span in _built_in_secrets(plain)]
    if options.patterns:
        spans += find_matches(text, options.patterns)
    if spans and options.exempt_fields:
        exempt = [in_original(span) for span in find_exempt_values(plain, options.exempt_fields)]
        spans = [span for span in spans if not _is_within(span, exempt)]
    return [(start, end) for start, end in merge_spans(spans) if text[start:end] != MARKER]


def _built_in_secrets(text: str) -> Iterator[Span]:
    ascii_text = text.encode("ascii", "replace")  # One byte per character keeps offsets equal.
    lowered = ascii_text.lower()
    yield from find_tokens(text, ascii_text)
    yield from find_private_keys(text)
    yield from find_connection_secrets(text, lowered)
    yield from find_command_passwords(text, lowered)
    yield from find_assigned_secrets(text, lowered)


def _is_within(span: Span, ranges: list[Span]) -> bool:
    index = bisect_right(ranges, span[0], key=lambda candidate: candidate[0]) - 1
    return index >= 0 and span[1] <= ranges[index][1]
