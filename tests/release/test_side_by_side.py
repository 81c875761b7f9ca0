"""A process of the first release and one of the present code, on one store."""

import subprocess
import sys

import pytest

import lmstore
from tests.faults.rig import ledger
from tests.support import release
from tests.support.disk import format_version

_OLD = """
import sys, lmstore
from tests.faults.rig import ledger
assert not hasattr(lmstore, "upgrade")
with lmstore.open(sys.argv[1], durability=sys.argv[2]) as store:
    print(flush=True)
    for line in sys.stdin:
        found = ledger.count(store, "shared")
        ledger.write(store, "shared", int(line))
        store.flush()
        print(found, flush=True)
"""


def start_release(directory, durability):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", _OLD, directory, durability]
    return subprocess.Popen(command, cwd=release.built(), text=True, bufsize=1, **pipes)


def test_both_write_until_the_release_has_gone_and_then_it_is_refused(directory, durability):
    with start_release(directory, durability) as old:
        assert old.stdout.readline() == "\n"
        for first in range(0, 900, 90):
            with lmstore.open(directory, durability=durability) as store:
                for step in range(first, first + 90):
                    if step % 9 < 6:
                        ledger.write(store, "shared", step)
                    else:
                        store.flush()
                        print(step, file=old.stdin)
                        assert int(old.stdout.readline()) == step
                assert ledger.count(store, "shared") == first + 90
            with pytest.raises(lmstore.ConflictError):
                lmstore.upgrade(directory)
    assert old.returncode == 0 and format_version(directory) == 1

    with lmstore.open(directory) as store:
        assert ledger.count(store, "shared") == 900 and store.verify().ok
    with start_release(directory, durability) as old:
        assert "has format 2" in old.stderr.read()
