"""Rebuilds a store's files as a power cut could have left them, from a record of a real run."""

import random
import shutil
from collections import Counter

import pytest

import lmstore
from tests.faults.rig import IS_TORTURE, forks, ledger, shim, sized
from tests.faults.rig.checks import assert_sound
from tests.faults.rig.children import in_child
from tests.support.processes import run_python

SECTOR = 512
NAMES = ["first", "second", "third"]

# Two threads that share commits, and another process. The journal is small, so it is applied often.
_RECORD = """
    import os, sys, lmstore
    from lmstore.engines.lmdb.directory import LMDB_OPTIONS
    from lmstore.maintenance.compaction import compact_files
    from lmstore.store.kinds import indexers
    from tests.faults.rig import forks, ledger, shim
    from tests.support.internals import settings
    from tests.support.processes import run_in_threads
    directory, log, durability, steps, compactions, *switched_off = sys.argv[1:]
    settings.journal_size, log = 2**17, shim.EventLog(log)
    lmstore.open(directory).close()
    if switched_off == ["journal"]:
        shim.skip_journal_flushes()
    elif switched_off == ["directory"]:
        lmstore.engines.lmdb.directory.sync_directory = lambda path: None
        lmstore.engines.lmdb.journal.sync_directory = lambda path: None
    else:
        LMDB_OPTIONS.update(dict.fromkeys(switched_off, False))
    store = lmstore.open(directory, durability=durability)
    compact_after = range(3, 4 * int(compactions), 4)

    def write(name):
        def tell(count):
            log.mark(name, count)
            if name == "third" and count in compact_after:
                compact_files(directory, indexers(), None)

        ledger.write_and_tell(store, name, range(int(steps)), tell, True)

    def fork():
        for step in range(int(steps) // 2):
            forks.write(store, "forks", step)
            store.flush()
            log.mark("forks", step + 1)

    if child := os.fork():
        run_in_threads(2, lambda number: write(["first", "second"][number]))
        assert os.waitpid(child, 0)[1] == 0
    else:
        run_in_threads(2, lambda number: fork() if number else write("third"))
    store.close()
"""


def put(image, offset, content):
    image.extend(bytes(max(0, offset + len(content) - len(image))))
    image[offset : offset + len(content)] = content


class File:
    """Keeps what was flushed. Of the rest, any sectors may have arrived, in any order."""

    def __init__(self):
        self.flushed, self.writes, self.flushed_count = bytearray(), [], 0
        self.flushing = {}  # By thread, how many writes its flush covers.

    def see(self, event):
        if event.kind == shim.WRITE:
            self.writes.append(event)
        elif event.kind == shim.FLUSHED_WRITE:
            put(self.flushed, event.number, event.content)
        elif event.kind == shim.FLUSH_BEGINS:
            self.flushing[event.number] = len(self.writes)
        elif event.kind == shim.FLUSH_ENDS:
            for write in self.writes[self.flushed_count : self.flushing.pop(event.number)]:
                put(self.flushed, write.number, write.content)
                self.flushed_count += 1

    def after_power_cut(self, rng):
        """A sector arrives as the cache held it after one of the writes to it, or not at all."""
        image, cache = self.flushed.copy(), self.flushed.copy()
        chance = rng.choice([0, 0.2, 0.5, 0.9, 1])
        for _, _, offset, content in self.writes[self.flushed_count :]:
            put(cache, offset, content)
            for start in range(offset - offset % SECTOR, offset + len(content), SECTOR):
                if rng.random() < chance:
                    put(image, start, cache[start : start + SECTOR])
        return image


class Disk:
    """A change to the directory may or may not have arrived until the directory is flushed."""

    def __init__(self):
        self.files = {"data.mdb": File(), "copy": File()}
        self.named, self.flushed_names = {}, {}
        self.safe = Counter()

    def see(self, event):
        if event.kind == shim.RENAME and event.file == "copy":
            self.files = self.files | {"data.mdb": self.files["copy"], "copy": File()}
            event = event._replace(file="data.mdb")
        if event.kind == shim.CREATE:
            self.files[event.file] = File()
        if event.kind in (shim.CREATE, shim.RENAME):
            self.named[event.file] = self.files[event.file]
        elif event.kind == shim.UNLINK:
            del self.named[event.file]
        elif event.kind == shim.DIRECTORY_FLUSH:
            self.flushed_names = self.named.copy()
        elif event.kind == shim.MARK:
            self.safe[event.content.decode()] = event.number
        elif event.file:
            self.files[event.file].see(event)

    def write_after_power_cut(self, directory, rng):
        directory.mkdir()
        for name in self.files:
            if file := rng.choice([self.named, self.flushed_names]).get(name):
                (directory / name).write_bytes(file.after_power_cut(rng))
                # Nothing flushes the lock file.
                (directory / "lock.mdb").write_bytes(rng.randbytes(rng.choice([0, 16384])))


def recover(directory, safe, must_verify):
    if must_verify and (directory / "data.mdb").exists():
        assert lmstore.verify(directory).ok
    with lmstore.open(directory) as store:
        for name in NAMES:
            stored = ledger.count(store, name)
            assert stored >= safe[name], f"{name} has {stored} of {safe[name]} writes"
        assert forks.count(store, "forks") >= safe["forks"], "forks are lost"
        ledger.write(store, "afterwards", 0)
        assert ledger.count(store, "afterwards") == 1
        if must_verify:
            assert_sound(store)


def failures_after_power_cuts(tmp_path, cuts, durability, *switched_off, compactions=0):
    """Yield, for each cut, None or why the store did not recover."""
    rng, steps, log = random.Random(durability), sized(40, 150), tmp_path / "events"
    run_python(_RECORD, tmp_path / "recorded", log, durability, steps, compactions, *switched_off)
    events, disk, rebuilt = shim.read_events(log), Disk(), tmp_path / "rebuilt"
    # The first events make the store, and the last remove its journal.
    ends = [*range(12), *range(len(events) - 8, len(events))] if not switched_off else []
    swaps = [at for at, event in enumerate(events) if event[:2] == (shim.RENAME, "copy")]
    assert len(swaps) == compactions
    around_swaps = [at + offset for at in swaps for offset in range(-24, 12)]
    chosen = rng.choices(around_swaps or range(12, len(events)), k=cuts - len(ends))
    moments = Counter([*ends, *chosen])
    for moment, event in enumerate(events):
        disk.see(event)
        for _ in range(moments[moment]):
            disk.write_after_power_cut(rebuilt, rng)
            try:
                must_verify = not switched_off and rng.random() < 0.05
                yield in_child(recover, rebuilt, disk.safe, must_verify, timeout=20)
            except AssertionError as failure:
                yield f"after event {moment}: {failure}"
            shutil.rmtree(rebuilt)
    assert disk.safe == dict.fromkeys(NAMES, steps) | {"forks": steps // 2}
    assert sum(event.file == "journal" and event.kind == shim.WRITE for event in events) > steps
    recorded = (tmp_path / "recorded" / "data.mdb").read_bytes()
    assert disk.files["data.mdb"].flushed == recorded or switched_off


def test_a_power_cut_at_any_moment_loses_nothing_acknowledged(
    shimmed, tmp_path, durability, report
):
    failures = list(failures_after_power_cuts(tmp_path, sized(45, 750), durability))

    assert not any(failures), next(filter(None, failures))
    report(f"{len(failures)} power cuts, all recovered")


def test_a_power_cut_during_a_compaction_loses_nothing_either(shimmed, tmp_path, report):
    failures = list(
        failures_after_power_cuts(
            tmp_path, sized(50, 600), "crash_durable", compactions=sized(2, 8)
        )
    )

    assert not any(failures), next(filter(None, failures))
    report(f"{len(failures)} power cuts, all recovered")


# Without "metasync", the journal is reset before LMDB's commit is on disk.
@pytest.mark.parametrize("flush", ["journal", "sync", "metasync", "directory"])
def test_the_same_cuts_lose_writes_once_a_flush_is_taken_out(shimmed, tmp_path, flush, report):
    compactions = int(flush == "directory")
    failures = failures_after_power_cuts(
        tmp_path, 200, "crash_durable", flush, compactions=compactions
    )

    if not IS_TORTURE:
        assert any(failures)
    else:
        failed = sum(map(bool, failures))
        assert failed
        report(f"{failed} of 200 power cuts lost writes or damaged the store")
