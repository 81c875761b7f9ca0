"""Runs the workers and the reader, and puts their store through a series of events.

    python -m tests.faults.together.host FOLDER LOCATION SEED encrypted|plain EVENT...

It prints each event, and then its counts as JSON. It imports the frameworks once, and forks every
other process. So that a fork is safe, it has no thread, opens no store, and never uses obstore.
"""

import gc
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import pytest

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver
from tests.faults.rig import sized
from tests.faults.rig.children import in_child
from tests.faults.together import checks
from tests.faults.together.processes import Processes, started
from tests.faults.together.script import PLANTED, USERS
from tests.faults.together.site import Site
from tests.support import internals
from tests.support.command import run_command
from tests.support.processes import wait_until

_KILLS_BESIDE_A_JOB = sized(2, 6)


class Events:
    """Each event is a method. It begins while the workers are writing."""

    def __init__(self, site):
        self.site, self.processes, self.counts = site, Processes(site), Counter()
        self.rng, self._copy = self.processes.rng, site.folder / "copy"

    def run(self, events):
        self.processes.start_all()
        for event in events:
            print(event, flush=True)
            self.processes.write()
            getattr(self, event)()
            self.counts[event] += 1
        self.inspect()
        self.processes.kill_all()
        self._command("verify", self.site.location)
        self._check_files()
        return {
            **self.counts,
            "steps": sum(self.site.steps_taken),
            "inspections": self.site.inspected.value,
            "followed changes": self.site.changes_followed.value,
        }

    # On any engine.

    def kill_worker(self):
        self.processes.replace_a_worker()

    def inspect(self):
        self.processes.inspect(len(USERS))

    def make_indexes(self):
        self.processes.with_store(lambda it: [each.create_index("topic") for each in _lists(it)])

    def drop_indexes(self):
        self.processes.with_store(lambda it: [each.drop_index("topic") for each in _lists(it)])

    def back_up(self):
        def back_up():
            with self.site.open() as store:
                start = time.time()
                store.backup(self._copy)
            self._check_copy(start, time.time())

        self._beside_kills(back_up)

    def salvage(self):
        def salvage():
            start = time.time()
            report = lmstore.salvage(self.site.location, self._copy, key=self.site.key)
            checks.assert_equal(report.lost, (), "what a salvage has lost")
            self._check_copy(start, time.time())

        self._beside_kills(salvage)

    def rekey(self):
        """The running processes go on with the old key, and each new one gets the new key."""
        if self.site.key:
            self.processes.wait_until_open()
            key = self.rng.randbytes(32).hex()
            self._command("rekey", self.site.location, LMSTORE_NEW_KEY=key)
            self.site.key = key
            if self.site.replica:
                self._wait_until_shipped()

    def shut_down(self):
        """After a clean stop, a restore and the command's copy both have every write."""
        self.processes.stop_all()
        stopped, site = time.time(), self.site
        if site.replica:
            self._command("restore", site.replica, self._copy)
            in_child(self._check_copy, stopped, stopped)
        self._command("copy", site.location, self._copy, LMSTORE_NEW_KEY=site.key or "")
        in_child(self._check_copy, stopped, stopped)
        self.processes.start_all()

    # On PostgreSQL.

    def cut_connections(self):
        self.processes.wait_until_open()  # `open` does not try again.
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
        self.processes.write()
        for process_id in self.processes.ids():
            self.processes.ask_server(query, str(process_id))

    # In a directory.

    def compact(self):
        site, erased = self.site, set()
        for user, count in site.acknowledged().items():
            erased |= site.scripts[user].erased(count)

        def compact():
            with site.open() as store:
                store.compact()
                checks.check_erased(store, site.location, erased)

        self._beside_kills(compact)
        self.counts["erased texts"] = len(erased)

    def kill_compaction(self):
        def compact():
            os.setpgid(0, 0)  # So that its child process can be killed with it.
            lmstore.compact(self.site.location, key=self.site.key)

        job, directory = started(compact), Path(self.site.location)
        self.processes.wait(lambda: not job.is_alive() or any(directory.glob(".lmstore-draft-*")))
        for _ in range(self.rng.randrange(3)):
            self.processes.write()
        job.kill()
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.join()
        assert job.exitcode in (0, -signal.SIGKILL), "a compaction has failed"

    def restore_to_a_time(self):
        """Restore a moment amid writes, while the store itself goes on."""
        at = self._shipped_moment()
        self._command("restore", self.site.replica, self._copy, "--at", at.isoformat())
        in_child(self._check_copy, at.timestamp(), at.timestamp())

    def go_back_in_time(self):
        """Go on from such a moment instead, which needs a new replica."""
        at, site = self._shipped_moment(), self.site
        self.processes.kill_all()
        shutil.rmtree(site.location)
        self._command("restore", site.replica, site.location, "--at", at.isoformat())
        shutil.copytree(site.location, self._copy)
        site.replica += "-again"
        self._fall_back_to(in_child(self._check_copy, at.timestamp(), at.timestamp()))
        self.processes.start_all()

    def lose_disk(self):
        """Kill everything amid writes, and start again with no directory. `open` then restores."""
        site = self.site
        self._wait_until_shipped(since=0)  # A store cannot be restored before its first snapshot.
        self.processes.write()
        self.processes.kill_all()
        self._check_files()
        shipped_at = self.processes.with_store(lambda store: store.stats().replica.shipped_at)
        shutil.rmtree(site.location)

        def restore():
            as_of = lmstore.restore(site.replica, self._copy, key=site.key).as_of
            return self._check_copy(shipped_at.timestamp(), as_of.timestamp())

        self._fall_back_to(in_child(restore))
        self.processes.start_workers()  # These are killed at about the time that they restore it.
        self.processes.wait(Path(site.location).exists)
        time.sleep(self.rng.random() * 0.1)
        self.processes.kill_all()
        self.processes.start_all()

    # The parts of events.

    def _command(self, *arguments, **variables):
        run_command(*arguments, env={"LMSTORE_KEY": self.site.key or "", **variables})

    def _beside_kills(self, function):
        """Run a job to its end in a process of its own, while workers write and are killed."""
        job = started(function)
        for _ in range(_KILLS_BESIDE_A_JOB):
            if job.is_alive():
                job.join(self.rng.random() * sized(1, 0.3))
                self.processes.write()
                self.kill_worker()
                self.counts["kill_worker"] += 1
        self.processes.wait(lambda: not job.is_alive())
        assert job.exitcode == 0, "a job has failed"

    def _fall_back_to(self, counts):
        for user, count in counts.items():
            self.site.acknowledge(user, count)

    def _check_copy(self, earliest, latest):
        with lmstore.open(self._copy, key=self.site.key, create=False) as copy:
            counts = checks.check_copy(copy, self.site, earliest, latest)
        self._check_files()
        shutil.rmtree(self._copy)
        return counts

    def _check_files(self):
        if self.site.key:
            assert not any(PLANTED.encode() in file for file in checks.files_in(self.site.folder))

    def _shipped_moment(self):
        """Return a time that a restore can reach, and so not one in the gap after a compaction."""
        self._wait_until_shipped()
        self.processes.write()
        at = datetime.now(timezone.utc)
        self._wait_until_shipped()
        return at

    def _wait_until_shipped(self, since=None):
        """Wait until the replica's `shipped_at` is after `since`, or else after now."""

        def wait(store):
            def is_shipped():
                store.entries.put("waiting for", least)  # While idle, `shipped_at` stands still.
                time.sleep(0.05)  # `stats` reads every key.
                replica = store.stats().replica
                return replica and replica.shipped_at and replica.shipped_at.timestamp() >= least

            least = time.time() if since is None else since
            wait_until(is_shipped)

        self.processes.with_store(wait)


def _lists(store):
    return store.checkpoints, LMStoreSaver(store)


def _exit_on_error(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main(folder, location, seed, encryption, *events):
    settings = internals.settings
    # Small enough that kills and compactions often meet an apply, or a snapshot under way.
    settings.journal_size, settings.segment_size, settings.replica_interval = 2**18, 2**16, 0.2
    if int(seed) % 2 == 0:  # So that these short conversations have message indexes too.
        patch = pytest.MonkeyPatch()
        internals.use_small_sizes(patch.setattr)
        internals.forbid_index_errors(patch)
    threading.excepthook = _exit_on_error
    site = Site(Path(folder), location, int(seed), encryption == "encrypted")
    gc.freeze()  # Or each child's collections would copy the frameworks' pages.
    print(json.dumps(Events(site).run(events)))


if __name__ == "__main__":
    main(*sys.argv[1:])
