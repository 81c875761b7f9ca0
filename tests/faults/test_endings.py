"""`close()` racing with calls, and programs that end without it."""

import itertools
import random
import time

import pytest

import lmstore
from tests.faults.rig import ledger, sized
from tests.faults.rig.checks import assert_sound
from tests.support.processes import run_in_threads, run_python


def test_calls_that_race_with_close_succeed_or_raise_closed_error(
    shared_location, durability, report
):
    rng, races = random.Random(1), sized(6, 200)

    def race(store, names, delay):
        def work(number):
            if number >= 4:
                time.sleep(delay)
                return store.close()
            with pytest.raises(lmstore.ClosedError):
                for step in itertools.count():
                    if number < len(names):
                        ledger.write(store, names[number], step)
                    else:
                        store.checkpoints.recent()
                        store.flush()
            return step

        return run_in_threads(6, work)[: len(names)]

    acknowledged = {}
    for number in range(races):
        names = [f"{number} {writer}" for writer in range(3)]
        store = lmstore.open(shared_location, durability=durability)
        acknowledged |= zip(names, race(store, names, rng.random() * 0.015), strict=True)

    with lmstore.open(shared_location) as store:
        assert {name: ledger.count(store, name) for name in acknowledged} == acknowledged
        assert_sound(store)
    report(f"{races} races, {sum(acknowledged.values())} writes acknowledged, none lost")


_WRITE = """
import atexit, itertools, signal, sys, threading, lmstore
from tests.faults.rig import ledger
store = lmstore.open(sys.argv[1], durability=sys.argv[2])

def write(steps, name="run"):
    for step in steps:
        ledger.write(store, name, step)

write(range(12))
rest = range(12, 20)
"""

ENDINGS = {
    "an exit handler writes": "atexit.register(write, rest)",
    "a thread outlives the main one": """
threading.Thread(target=lambda: (threading.main_thread().join(), write(rest))).start()
""",
    "an exception": """
sys.excepthook = lambda *_: sys.exit(0)
write(rest)
raise KeyError
""",
    "SIGTERM, handled": """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
write(rest)
signal.raise_signal(signal.SIGTERM)
""",
    "daemon threads never stop": """
def log():
    while True:
        store.entries.append(1, prefix="daemon:")

for work in [log, log, log, lambda: write(itertools.count(), "daemon")]:
    threading.Thread(target=work, daemon=True).start()
write(rest)
""",
    "a finalizer closes": """
class Agent:
    def __del__(self, close=store.close):
        close()

agent = Agent()
write(rest)
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_never_closes_ends_and_loses_nothing(
    open_store, directory, durability, ending
):
    for turn in range(sized(1, 3)):
        run_python(_WRITE + ENDINGS[ending], directory / str(turn), durability)

        store = open_store(directory / str(turn))
        assert ledger.count(store, "run") == 20
        ledger.count(store, "daemon")


def test_a_program_whose_writes_cannot_be_stored_says_so_and_ends(format_1_directory):
    program = """
        import logging, os, sys, lmstore
        logging.basicConfig(stream=sys.stdout)
        store = lmstore.open(sys.argv[1], durability="buffered", max_size=2**18)
        store.entries.put("ballast", os.urandom(110_000))
        store.flush()
        store.entries.put("too much", os.urandom(110_000))
    """
    assert "exiting with writes not stored (1)" in run_python(program, format_1_directory)
