"""The text that a search looks for."""

from __future__ import annotations

from collections.abc import Iterator

from lmstore.codec.phrase_filter import PhraseFilter
from lmstore.errors import InvalidArgumentError

_CONTEXT = 60  # The characters that an excerpt has on each side of its match.


class Phrase:
    """A literal text. With `ignore_case`, it and what it is compared with are casefolded."""

    def __init__(self, text: str, ignore_case: bool) -> None:
        if not isinstance(text, str):
            raise InvalidArgumentError(f"text must be a str, not {type(text).__name__}")
        if not text:
            raise InvalidArgumentError("the text to search for is empty")
        if not isinstance(ignore_case, bool):
            raise InvalidArgumentError(f"ignore_case must be True or False, not {ignore_case!r}")
        self._ignore_case = ignore_case
        self._text = text.casefold() if ignore_case else text
        self.may_be_in = PhraseFilter(self._text, ignore_case).may_match

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each match in `text`, in order and without overlaps."""
        folded = text.casefold() if self._ignore_case else text
        done = end = 0
        while (start := folded.find(self._text, end)) >= 0:
            end = start + len(self._text)
            span = start, end
            if len(folded) != len(text):  # Folding has made several characters of one, as of "ß".
                span = max(done, _unfolded(text, start)), _unfolded(text, end - 1) + 1
            if span[1] > done:
                yield span
            done = span[1]

    def excerpt(self, text: str) -> str | None:
        """Return the first match in `text` with what surrounds it, or None if there is none."""
        for start, end in self.spans(text):
            return text[max(0, start - _CONTEXT) : end + _CONTEXT]
        return None


def _unfolded(text: str, index: int) -> int:
    """Return the index of the character in `text` that `text.casefold()[index]` comes from."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        if (size := len(text[low:middle].casefold())) <= index:
            low, index = middle, index - size
        else:
            high = middle
    return low
