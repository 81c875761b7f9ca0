"""Reads the newest values of many sessions, with fewer steps for each than `read_revision`."""

from __future__ import annotations

from lmstore.codec import native
from lmstore.codec.compression import expand_block
from lmstore.codec.keys import END, encode_number
from lmstore.codec.native import Buffer
from lmstore.db.chain_reading import split_row_key
from lmstore.db.revisions import RevisionsState, Span, chain_state, read_revision
from lmstore.db.sharing import LINK, VALUES
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table


class WholeChainReader:
    """It keeps each shared value that it has expanded, so make one for each short snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._shared: dict[bytes, list[bytes]] = {}

    def read(self, object_id: bytes, ref: Span, state: RevisionsState) -> Buffer:
        """Return what `read_revision` does, by joining all the rows of the value's chain.

        If that gives any length but the chain's own, then a row is missing, or a link stands for
        another chain or for only part of a value. `read_revision` deals with those.
        """
        number, start, _, size = ref
        prefix = object_id + encode_number(number)
        length, _, _, _, tail = chain_state(state, number)
        blocks = self._blocks(prefix) if length > len(tail) else []
        if not 0 < len(chain := bytearray().join([*blocks, tail])) == length:
            return read_revision(self._snapshot, object_id, ref, b"", state)
        return native.patch_in_place(memoryview(chain), 0, start, size)

    def _blocks(self, prefix: bytes) -> list[bytes]:
        blocks = []
        for key, body in self._snapshot.items(Table.PAYLOADS, prefix, prefix + END):
            if body[:1] != LINK:
                blocks.append(expand_block(body))
            elif (target := split_row_key(prefix, key)[1])[:1] != VALUES:
                return []
            else:
                if target not in self._shared:
                    self._shared[target] = self._blocks(target)
                blocks += self._shared[target]
        return blocks
