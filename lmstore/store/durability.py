"""When a write returns, and what a crash can take."""

from __future__ import annotations

from enum import Enum


class Durability(str, Enum):
    """No mode can corrupt a store, and in each a store reads its own writes.

    - `CRASH_DURABLE`: a write returns once it is on stable storage. If the process is killed,
      nothing acknowledged is lost. If the power fails, the same.
    - `BUFFERED`: a write does not wait for its flush, which starts within 10 ms. If the power
      fails, the newest writes are lost, whole and in order. A kill loses nothing in a directory
      of format 2, and otherwise the same as a power cut.
    - `PROCESS_LOCAL`: a ":memory:" store, which ends with its process.
    """

    CRASH_DURABLE = "crash_durable"
    BUFFERED = "buffered"
    PROCESS_LOCAL = "process_local"

    def __str__(self) -> str:
        return self.value  # Without this, formatting differs between Python versions.

    @property
    def survives_process_loss(self) -> bool:
        """Whether an acknowledged write outlives a kill on every engine: only `CRASH_DURABLE`."""
        return self is Durability.CRASH_DURABLE
