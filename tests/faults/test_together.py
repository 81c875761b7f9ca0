"""A production deployment in small: every feature at once, checked against a model amid faults.

Durable and buffered workers run an agent, and write sessions and entries, for a few users. One
more process follows, views and searches. `together/host.py` has the events that befall them.
"""

import json
import os
import random
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.faults.rig import sized
from tests.support.processes import PROJECT_ROOT

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="LangGraph needs Python 3.11")

_QUICK = {
    "disk": ["make_indexes", "kill_worker", "restore_to_a_time", "compact", "lose_disk"],
    "postgres": ["make_indexes", "kill_worker", "cut_connections"],
}
_ON_ANY_ENGINE = ["inspect", "back_up", "salvage", "drop_indexes", "rekey", "shut_down"]
_IN_A_DIRECTORY = ["compact", "kill_compaction", "lose_disk", "go_back_in_time"]
# These follow a kill amid a flush, and a compaction amid a snapshot. Nothing else may be logged.
_EXPECTED_WARNING = re.compile("breaks off at byte|starts its snapshot again")
_RUNS = sized(["encrypted"], ["encrypted", "plain", "encrypted"])
# With this seed, the few steps of the quick form include nearly every action.
_FIRST_SEED = int(os.environ.get("LMSTORE_SEED", 214))


def events_for(engine, seed):
    events = (_QUICK[engine] + _ON_ANY_ENGINE + _IN_A_DIRECTORY * (engine == "disk")) * 2
    return sized(_QUICK[engine], random.Random(seed).sample(events, len(events)))


@pytest.mark.parametrize(("seed", "encryption"), list(enumerate(_RUNS, _FIRST_SEED)))
def test_the_features_work_together(
    shared_engine, shared_location, tmp_path, seed, encryption, report
):
    arguments = [tmp_path, shared_location, str(seed), encryption, *events_for(shared_engine, seed)]
    with subprocess.Popen(
        [sys.executable, "-m", "tests.faults.together.host", *arguments],
        cwd=PROJECT_ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as host:
        try:
            output, log = host.communicate()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(host.pid, signal.SIGKILL)
    assert host.returncode == 0, output + log
    assert not [line for line in log.splitlines() if not _EXPECTED_WARNING.search(line)]
    counts = json.loads(output.splitlines()[-1])
    report(", ".join(f"{count} {name}" for name, count in counts.items()))
