"""Values at and past the limits, in a process whose memory is capped."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")

PROGRAM = """
import collections, resource, sys
import lmstore

MIB, LIMIT = 2**20, 2**29
resource.setrlimit(resource.RLIMIT_DATA, ({cap} * MIB,) * 2)

def wrapped(wrap, times, value=None):
    for _ in range(times):
        value = wrap(value)
    return value

def cycle():
    value = [bytes(MIB // 8)]
    value += [value] * 9
    return value

value = {value}
with lmstore.open(sys.argv[1]) as store:
    checkpoints = store.checkpoints
    for write, read in [
        (lambda: checkpoints.put("id", [value]), lambda: checkpoints.get("id").messages),
        (lambda: store.entries.extend([value]), lambda: [store.entries.load_all()[0][1]]),
    ]:
        try:
            write()
        except lmstore.LMStoreError as error:
            print(error)
        else:
            print(read() == [value])
            checkpoints.delete_session("id")
"""


def outcomes(directory, value, cap):
    command = [sys.executable, "-c", PROGRAM.format(value=value, cap=cap), directory]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("bytes(LIMIT + 1)", "512 MiB"),
        ("['x' * MIB] * 1_000_000", "512 MiB"),
        ("wrapped(lambda part: (part, {'again': part}), 60, 'x' * 999)", "512 MiB"),
        ("collections.deque([bytes(MIB)] * 1_000_000)", "512 MiB"),
        ("wrapped(lambda part: [part], 257)", "256 levels"),
        ("wrapped(lambda part: [part], 100_000)", "256 levels"),
        ("cycle()", "a cycle"),
    ],
)
def test_a_value_past_a_limit_is_refused_before_it_takes_memory(directory, value, named):
    assert [named in outcome for outcome in outcomes(directory, value, cap=700)] == [True, True]


@pytest.mark.parametrize("value", ["bytes(LIMIT - 5)", "wrapped(lambda part: [part], 256)"])
def test_a_value_at_a_limit_is_stored_within_the_bound_on_memory(directory, value):
    """The cap is the value itself, 128 MiB, and four times the value."""
    assert outcomes(directory, value, cap=512 + 128 + 4 * 512) == ["True", "True"]
