"""The long and short workloads, cut to fit in a time limit on any disk."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from statistics import median

from lmstore.bench.peers import LIMIT, PEERS, OneFlush
from lmstore.bench.rounds import Lap, run_lap
from lmstore.bench.savers import OurAppend, OurBufferedPut, OurPut, Saver, check_newest
from lmstore.bench.workloads import Conversation, Step, long_conversation, long_steps, short_steps

Steps = Callable[[], Iterator[Step]]

BASELINE = "lmstore put"
OURS: dict[str, type[Saver]] = {
    BASELINE: OurPut,
    "lmstore append": OurAppend,
    "lmstore put, buffered": OurBufferedPut,
}
_MOST_STEPS = 500
_MOST_BYTES = 256 * 2**20  # What a peer that stores whole states may write in a lap.
_MOST_ROUNDS = 5
_LONG_SHARE = 0.75


@dataclass
class Outcome:
    """`samples[measure][contender]` has a figure for each round."""

    checkpoints: int
    rounds: int = 0
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, measure: str, contender: str, sample: float) -> None:
        self.samples.setdefault(measure, {}).setdefault(contender, []).append(sample)

    def median(self, measure: str, contender: str) -> float:
        return median(self.samples[measure][contender])

    def ratio(self, measure: str, contender: str) -> float:
        return self.median(measure, contender) / self.median(measure, BASELINE)


class QuickRun:
    def __init__(self, scratch: Path, on_lap: Callable[[], None]) -> None:
        self._scratch = scratch
        self._on_lap = on_lap
        self.contenders: dict[str, type[Saver]] = {**OURS, LIMIT: OneFlush, **PEERS}
        self.left_out: dict[str, str] = {}

    def run(self, conversations: list[Conversation], seconds: float) -> dict[str, Outcome]:
        start = time.monotonic()
        long = partial(long_steps, long_conversation(conversations))
        short = partial(short_steps, conversations)
        return {
            "long": self._run_rounds(long, start + seconds * _LONG_SHARE),
            "short": self._run_rounds(short, start + seconds),
        }

    def _run_rounds(self, steps: Steps, deadline: float) -> Outcome:
        outcome = Outcome(self._steps_that_fit(steps, deadline))
        last_round = 0.0
        while not outcome.rounds or (
            outcome.rounds < _MOST_ROUNDS and time.monotonic() + last_round < deadline
        ):
            start = time.monotonic()
            # Every other round runs backwards, so that no contender always follows the same one.
            for name in list(self.contenders)[:: -1 if outcome.rounds % 2 else 1]:
                trial = partial(self._replay, name, steps, outcome)
                lap = run_lap(trial, outcome.rounds, self._scratch)
                outcome.add("checkpoint_seconds", name, lap.seconds / lap.operations)
                outcome.add("disk_bytes", name, lap.disk_bytes)
                self._on_lap()
            outcome.rounds += 1
            last_round = time.monotonic() - start
        return outcome

    def _replay(self, name: str, steps: Steps, outcome: Outcome, lap: Lap) -> None:
        kind, newest = self.contenders[name], {}
        saver = kind(lap.folder)
        with lap.timed(outcome.checkpoints), closing(saver):
            for step in islice(steps(), outcome.checkpoints):
                saver.put(step)
                newest[step.session_id] = step
        with closing(kind(lap.folder)) as saver:
            start = time.perf_counter()
            saver.get(step.session_id)
            outcome.add("resume_seconds", name, time.perf_counter() - start)
        check_newest(kind, lap.folder, newest)

    def _steps_that_fit(self, steps: Steps, deadline: float) -> int:
        """Warm each contender up, and return how many steps the slowest made in its time."""
        written = accumulate(_state_sizes(islice(steps(), _MOST_STEPS)))
        count = max(1, sum(size <= _MOST_BYTES for size in written))
        # Half of the time, so that a round fits in the other half.
        share = (deadline - time.monotonic()) / 2 / len(self.contenders)
        for name, kind in list(self.contenders.items()):
            try:
                lap = run_lap(partial(_warm_up, kind, steps, count, share), 0, self._scratch)
                count = int(lap.operations)
            except Exception as error:
                if name in OURS:
                    raise
                is_missing = isinstance(error, ModuleNotFoundError)
                self.left_out[name] = "not installed" if is_missing else f"failed: {error}"
                del self.contenders[name]
            self._on_lap()
        return count


def _state_sizes(steps: Iterator[Step]) -> Iterator[int]:
    sizes: dict[str, int] = {}
    for step in steps:
        sizes[step.session_id] = sizes.get(step.session_id, 0) + len(json.dumps(step.messages[-1]))
        yield sizes[step.session_id]


def _warm_up(kind: type[Saver], steps: Steps, count: int, seconds: float, lap: Lap) -> None:
    newest = {}
    with closing(kind(lap.folder)) as saver:
        for step in islice(steps(), count):
            with lap.timed():
                saver.put(step)
            newest[step.session_id] = step
            if lap.seconds > seconds:
                break
    check_newest(kind, lap.folder, newest)
