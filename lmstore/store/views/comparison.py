"""Finds what differs between two lists of messages."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple


class Change(NamedTuple):
    """A run of positions removed from the old list, and the run in the new one that replaces it."""

    removed: range
    added: range


def changes_between(old: Sequence[bytes], new: Sequence[bytes]) -> list[Change]:
    """Compare packed messages: unpacked, `==` would take 1 and True for the same."""
    pairs = enumerate(zip(old, new, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
    matcher = SequenceMatcher(None, old[same:], new[same:])
    return [
        Change(range(same + a, same + b), range(same + c, same + d))
        for action, a, b, c, d in matcher.get_opcodes()
        if action != "equal"
    ]
