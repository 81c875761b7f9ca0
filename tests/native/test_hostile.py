"""The fuzzer's targets in a small seeded form."""

import random
from importlib import import_module

import pytest

from fuzz.targets import NAMES
from tests.support.processes import run_python

# The slower targets get fewer inputs.
ROUNDS = {"imports": 60, "indexes": 200, "pages": 50, "replicas": 100, "texts": 200, "values": 2500}


def mutate(rng, data):
    at = rng.randrange(len(data))
    extremes = [b"\0", b"\xff", b"\xdd\xff\xff\xff\xff", b"\xcf" + b"\xff" * 8, b"\x91" * 2000]
    new = rng.choice([rng.randbytes(1), rng.randbytes(1), b"", rng.choice(extremes), data[at:]])
    return data[:at] + new + data[at + rng.choice([0, 1, 1, 5]) :] or b"\0"


@pytest.mark.parametrize("name", NAMES)
def test_mutated_bytes_decode_or_give_one_of_our_errors(name):
    target = import_module(f"fuzz.targets.{name}")
    rng, seeds = random.Random(name), list(target.seeds())
    assert seeds
    for seed in seeds:
        target.check(seed)
    for _ in range(ROUNDS.get(name, 4000)):
        data = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            data = mutate(rng, data)
        target.check(data)


def test_an_error_from_a_patch_can_be_collected_in_a_cycle():
    """On older Pythons, collecting a memoryview that is still exported is a segfault."""
    program = """
        import gc, lmstore
        from lmstore.codec import native

        def keep_the_error(size):
            try:
                native.patch(b"\\x92\\x00\\xc4\\x01x", 0, size)
            except lmstore.CorruptError as error:
                kept = error  # Its traceback holds this frame, which holds it.
                print("refused")

        keep_the_error(2)
        keep_the_error(99)
        gc.collect()
    """
    assert run_python(program).split() == ["refused"] * 2
