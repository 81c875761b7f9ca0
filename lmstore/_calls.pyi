from collections.abc import Sequence
from typing import TypeAlias

_Rows: TypeAlias = Sequence[tuple[bytes, bytes]]

def bind(check_record: int, frame_rows: int, step: int, /) -> None:
    """Give it the addresses of the functions in csrc/lmstore.h that have these names."""

def check_record(key: bytes, record: bytes, /) -> int: ...
def frame_rows(rows: bytes, count: int, /) -> _Rows | None: ...
def step(
    key: bytes,
    head: bytes,
    id: bytes,
    added: bytes,
    data: bytes,
    summary: bytes,
    metadata: bytes,
    count: int,
    now: int,
    rank: int,
    new_rank: int,
    /,
) -> tuple[_Rows, _Rows, Sequence[bytes], _Rows] | None:
    """Return None if `lms_step` declines it."""
