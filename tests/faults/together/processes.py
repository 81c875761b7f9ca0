"""Starts, drives and kills the workers and the reader."""

import os
import random
import signal
import time

import psycopg

from tests.faults.rig import sized
from tests.faults.rig.children import FORKING, in_child
from tests.faults.together.reader import read
from tests.faults.together.worker import STEPS_PER_VISIT, THREADS, work
from tests.support.processes import PATIENCE_SECONDS, wait_until

_WORKERS = {
    "durable": {},
    "buffered": {"durability": "buffered"},
    "with a timeout": {"durability": "buffered", "lock_timeout": PATIENCE_SECONDS},
}
_VISITS_AT_ONCE = sized(2, 4)


def started(function, *arguments):
    process = FORKING.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


class Processes:
    def __init__(self, site):
        self.site, self.rng, self._parent = site, random.Random(site.seed), os.getppid()
        self._running, self._has_opened, self._inspections = {}, {}, 0

    def _start(self, name):
        opened = self._has_opened[name] = FORKING.RawValue("b")
        role = (work, self.site, _WORKERS[name]) if name in _WORKERS else (read, self.site)
        self._running[name] = started(*role, opened)

    def start_workers(self):
        for name in _WORKERS:
            self._start(name)

    def start_all(self):
        """The workers race to make or restore the store. The reader can do neither."""
        self.start_workers()
        self.wait_until_open()
        self._start("reader")

    def wait(self, condition):
        def holds():
            assert os.getppid() == self._parent, "the test has ended"
            assert all(each.is_alive() for each in self._running.values()), "a process has failed"
            return condition()

        wait_until(holds)

    def wait_until_open(self):
        self.wait(lambda: all(self._has_opened[name].value for name in self._running))

    def with_store(self, function):
        """Return what a function returns for the store, in a short-lived process."""

        def call():
            with self.site.open(create=False) as store:
                return function(store)

        return in_child(call)

    def write(self):
        """Hand out work to the workers, and to an idle reader. Return while it is under way."""
        site = self.site
        if site.inspected.value == self._inspections:
            self._ask_for_inspections(1)
        goal = sum(site.steps_taken) + self.rng.randint(1, _VISITS_AT_ONCE * STEPS_PER_VISIT)
        for _ in range(_VISITS_AT_ONCE):
            site.visits.release()
        self.wait(lambda: sum(site.steps_taken) >= goal)
        time.sleep(self.rng.random() * 0.02)  # This only varies the moment of what comes next.

    def _ask_for_inspections(self, count):
        self._inspections += count
        for _ in range(count):
            self.site.inspections.release()

    def inspect(self, count):
        self._ask_for_inspections(count)
        self.wait(lambda: self.site.inspected.value == self._inspections)

    def _kill(self, *names):
        killed = [self._running.pop(name) for name in names]
        for process in killed:
            process.kill()
        for process in killed:
            process.join()
            assert process.exitcode == -signal.SIGKILL, "a process has failed"
        if "reader" in names:
            while self.site.inspections.acquire(block=False):
                pass
            self._inspections = self.site.inspected.value
        return killed

    def replace_a_worker(self):
        busy = [name for name in _WORKERS if self.site.claims_of(self._running[name])]
        (killed,) = self._kill(name := self.rng.choice(busy or list(_WORKERS)))
        self._start(name)
        if self.site.claims_of(killed):
            self._settle_last_write(killed)
            self.site.release_claims(killed)

    def _settle_last_write(self, killed):
        """The write that a process was making when it was killed may appear after its death."""
        if self.site.is_on_server:
            query = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
            wait_until(lambda: not self.ask_server(query, str(killed.pid)))
        else:  # The next write publishes a whole record that lacks its end mark.
            self.with_store(lambda store: store.entries.put("killed", killed.pid))

    def ask_server(self, query, value):
        with psycopg.connect(self.site.location.partition("?")[0], autocommit=True) as server:
            return server.execute(query, [value]).fetchall()

    def ids(self):
        return [process.pid for process in self._running.values()]

    def kill_all(self):
        for killed in self._kill(*self._running):
            self.site.release_claims(killed)

    def stop_all(self):
        """Let each worker finish its visit and close the store."""
        self.site.release_claims(*self._kill("reader"))
        workers = [self._running.pop(name) for name in _WORKERS]
        self.site.is_stopping.value = True
        for _ in range(len(workers) * THREADS):
            self.site.visits.release()
        wait_until(lambda: not any(each.is_alive() for each in workers))
        assert not any(each.exitcode for each in workers), "a process has failed"
        self.site.is_stopping.value = False
