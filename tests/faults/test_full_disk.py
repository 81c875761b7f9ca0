import errno
import os
import random

import pytest

import lmstore
from tests.faults.rig import IS_TORTURE, ledger, shim, sized
from tests.faults.rig.checks import assert_sound
from tests.faults.rig.children import run_unshared
from tests.faults.rig.readers import suspended_reader
from tests.support.processes import run_python
from tests.support.samples import KIB, MIB

# The filesystems are real, and mounted where only the test's program sees them.
MOUNTS = {"tmpfs": (["-rm"], "mount -t tmpfs -o size=24m tmpfs disk")}
if IS_TORTURE and os.geteuid() == 0:
    MOUNTS["ext4"] = (["-m"], "truncate -s 32m ext4 && mkfs.ext4 -q ext4 && mount ext4 disk")

_ON_A_SMALL_DISK = """
    import contextlib, os, random, subprocess, sys, lmstore
    from tests.faults.rig import ledger
    from tests.faults.rig.checks import error_of
    from tests.support.internals import settings
    from tests.support.processes import run_in_threads
    settings.journal_size = 2**17
    subprocess.run(f"mkdir disk && {sys.argv[2]}", shell=True, check=True, cwd=sys.argv[1])
    directory, ballast = f"{sys.argv[1]}/disk/store", f"{sys.argv[1]}/disk/ballast"

    def fill_disk(spare=0):
        with open(ballast, "wb", buffering=0) as file:
            for size in [2**20, 1024]:
                with contextlib.suppress(OSError):
                    while True:
                        file.write(bytes(size))
            file.truncate(max(0, file.tell() - spare))

    def make_room():
        os.unlink(ballast)
"""

# This one needs no right to mount.
_ON_A_SIMULATED_DISK = """
    import os, random, sys, lmstore
    from tests.faults.rig import ledger, shim
    directory = f"{sys.argv[1]}/store"

    def fill_disk(spare):
        shim.limit(os.path.getsize(f"{directory}/data.mdb") + spare)

    def make_room():
        shim.limit(-1)
"""


@pytest.mark.parametrize("filesystem", [*MOUNTS, "simulated"])
def test_a_full_disk_refuses_writes_until_there_is_room(
    request, tmp_path, filesystem, durability, report
):
    program = """
    store, rng, step = lmstore.open(directory, durability=sys.argv[3]), random.Random(1), 0
    for _ in range(int(sys.argv[4])):
        fill_disk(spare=rng.randrange(100_000))
        try:
            while True:
                ledger.write(store, "run", step)
                step += 1
        except lmstore.StoreFullError as error:
            assert "is full" in str(error)
        assert ledger.count(store, "run") == step
        make_room()
        store.flush()
        assert ledger.count(store, "run") == step
    assert store.verify().ok
    print(step)
    """
    rounds = sized(4, 40)
    if filesystem in MOUNTS:
        flags, mount = MOUNTS[filesystem]
        steps = run_unshared(flags, _ON_A_SMALL_DISK + program, tmp_path, mount, durability, rounds)
    else:
        request.getfixturevalue("shimmed")
        steps = run_python(_ON_A_SIMULATED_DISK + program, tmp_path, "", durability, rounds)

    report(f"the disk filled {rounds} times in {steps} writes, none lost")


@pytest.mark.parametrize("filesystem", MOUNTS)
def test_opening_and_reading_on_a_full_disk_raise_no_signal(tmp_path, filesystem):
    program = """
    with lmstore.open(directory) as store:
        store.entries.extend(range(3000))
    fill_disk()
    with lmstore.open(directory) as store:
        assert run_in_threads(150, lambda _: store.entries.count()) == [3000] * 150

    os.unlink(f"{directory}/lock.mdb")
    fill_disk()
    for location in [directory, f"{directory}-new"]:
        assert type(error_of(lmstore.open, location)) is lmstore.StoreFullError
    make_room()
    assert [lmstore.open(directory + end).entries.count() for end in ["", "-new"]] == [3000, 0]
    """
    flags, mount = MOUNTS[filesystem]
    run_unshared(flags, _ON_A_SMALL_DISK + program, tmp_path, mount)


@pytest.mark.parametrize("filesystem", MOUNTS)
def test_a_compaction_that_runs_out_of_room_leaves_the_store_as_it_was(tmp_path, filesystem):
    program = """
    from lmstore.maintenance.compaction import compact_files
    from lmstore.store.kinds import indexers
    store, step = lmstore.open(directory), 0
    for spare in range(0, 2**23, 2**14):
        for _ in range(1 if step else 30):
            ledger.write(store, "run", step)
            step += 1
        fill_disk(spare)
        try:
            compact_files(directory, indexers(), None)
            break
        except lmstore.StoreFullError:
            assert not [name for name in os.listdir(directory) if name.startswith(".")]
        finally:
            make_room()
            assert ledger.count(store, "run") == step
    else:
        sys.exit("no compaction had room")
    assert spare and store.verify().ok
    """
    flags, mount = MOUNTS[filesystem]
    run_unshared(flags, _ON_A_SMALL_DISK + program, tmp_path, mount)


@pytest.mark.parametrize("overshoot", [0, 6000], ids=["refused write", "short write"])
def test_a_limit_on_file_size_is_a_full_store(directory, overshoot):
    program = """
        import os, resource, sys, lmstore
        from tests.faults.rig.checks import error_of
        store, value = lmstore.open(sys.argv[1]), os.urandom(100_000)
        store.entries.put("earlier", value)
        limit = os.path.getsize(f"{sys.argv[1]}/data.mdb") + int(sys.argv[2])
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        print(repr(error_of(store.entries.put, "refused", value)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        store.entries.put("later", value)
        assert store.entries.load_all() == [("earlier", value), ("later", value)]
    """
    printed = run_python(program, directory, overshoot)

    assert printed.startswith("StoreFullError")
    assert "limit on file size" in printed


@pytest.mark.parametrize(
    ("point", "code", "outcome"),
    [
        ("before pages", errno.EIO, "EngineError"),
        ("amid pages", 0, "EngineError"),
        ("before flush", errno.EIO, "EngineError"),
        # LMDB panics at these two, and has to be opened again.
        ("before header", errno.EIO, "EngineError"),
        ("after header", errno.EIO, "EngineError"),
        # A lack of room is tried once more at once, and the shim strikes only once.
        ("before flush", errno.ENOSPC, "stored"),
        ("before pages", errno.EDQUOT, "stored"),
        ("before header", errno.ENOSPC, "stored"),
    ],
)
def test_a_store_goes_on_after_a_failed_system_call(shimmed, directory, point, code, outcome):
    program = """
        import sys, lmstore
        from tests.faults.rig import ledger, shim
        from tests.support.internals import settings
        settings.commits_before_journal = 100
        for durability in ["crash_durable", "buffered"]:
            with lmstore.open(sys.argv[1], durability=durability) as store:
                for step in range(10):
                    if step == 6:
                        shim.arm(sys.argv[2], errno=int(sys.argv[3]))
                    try:
                        ledger.write(store, durability, step)
                    except lmstore.LMStoreError as error:
                        print(type(error).__name__)
                        assert ledger.count(store, durability) == step
                        ledger.write(store, durability, step)
                    if step == 5:
                        store.flush()
                store.flush()
                assert ledger.count(store, durability) == 10
    """
    assert (run_python(program, directory, point, code) or "stored").split()[0] == outcome


_FAIL_ONCE = """
    import errno, os, sys, lmstore
    from tests.faults.rig import ledger, shim
    from tests.support.internals import settings
    directory, durability, point, passes = sys.argv[1:]
    settings.journal_size, step, steps_left = 2**17, 0, 40
    store = lmstore.open(directory, durability=durability)
    shim.arm(point, passes=int(passes), errno=errno.EIO)
    while steps_left:
        try:
            ledger.write(store, "run", step)
        except lmstore.EngineError:
            assert ledger.count(store, "run") == step
        else:
            step += 1
        if point == "before end mark":
            store.entries.put(str(step), 1, overwrite=False)  # In either mode, this is flushed.
        steps_left -= shim.has_struck()
    store.flush()
    print(step, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize(
    "point", [*shim.APPEND_POINTS, *shim.APPLY_POINTS, "amid journal creation"]
)
def test_an_io_error_at_each_step_of_the_journal_loses_nothing(
    shimmed, open_store, directory, durability, point
):
    passes = {"amid journal creation": 0, "before pages": 30, "amid pages": 30}.get(point, 5)
    steps = int(run_python(_FAIL_ONCE, directory, durability, point, passes).split()[-1])

    assert ledger.count(open_store(directory), "run") == steps


def fill(store, rng, prefix, sizes):
    stored = {}
    with pytest.raises(lmstore.StoreFullError, match="max_size"):
        while True:
            id, value = f"{prefix}{rng.random()}", rng.randbytes(rng.choice(sizes))
            store.entries.put(id, value)
            stored[id] = value
    return stored


def file_size(directory):
    return (directory / "data.mdb").stat().st_size


@pytest.mark.parametrize("max_size", sized([256 * KIB, MIB], [256 * KIB, MIB, 8 * MIB]))
def test_a_store_can_be_filled_and_emptied_over_and_over(open_store, directory, max_size, report):
    store, rng, kept = open_store(directory, max_size=max_size), random.Random(1), {}
    rounds, sizes, fills = sized(4, 20), [max_size // share for share in (2000, 200, 40)], []
    for _ in range(rounds):
        kept |= fill(store, rng, "", sizes)
        assert dict(store.entries.load_all()) == kept
        fills.append(store.stats().live_bytes / max_size)
        for id in rng.sample(sorted(kept), len(kept) * 2 // 3):
            store.entries.delete(id)
            del kept[id]

    assert min(fills) > 0.55
    assert file_size(directory) <= max_size
    assert_sound(store)
    report(
        f"filled {rounds} times, to {min(fills):.0%} to {max(fills):.0%} of max_size; "
        f"the file took {file_size(directory) / max_size:.0%}"
    )


def test_the_write_straight_after_a_delete_gets_its_room(open_store, directory):
    store, rng = open_store(directory, max_size=2 * MIB), random.Random(1)
    for _ in range(5):
        store.entries.put("large", rng.randbytes(1200 * KIB))
        with pytest.raises(lmstore.StoreFullError):
            store.entries.put("another", rng.randbytes(1200 * KIB))
        store.entries.delete("large")


def test_the_write_straight_after_deleting_a_long_session_gets_its_room(open_store, directory):
    store, rng = open_store(directory, max_size=4 * MIB), random.Random(1)
    with pytest.raises(lmstore.StoreFullError):
        while True:
            store.checkpoints.put("run", [rng.randbytes(2500)], parent=None)
    store.checkpoints.delete_session("run")

    store.entries.put("large", rng.randbytes(2 * MIB))


def test_every_kind_of_delete_works_in_a_store_that_is_past_max_size(open_store, directory):
    with open_store(directory) as store:
        for step in range(400):
            ledger.write(store, f"run {step // 100}", step)
    store = open_store(directory, max_size=256 * KIB)
    with pytest.raises(lmstore.StoreFullError):
        store.entries.put("id", 1)

    assert store.checkpoints.prune("run 0", keep_last=1) > 0
    store.checkpoints.delete_session("run 1")
    store.sessions.delete("run 1")
    assert store.checkpoints.cleanup_old(0) > 0
    assert store.sessions.delete_prefix("run") == 3
    assert store.entries.delete_prefix("run") > 0
    store.entries.put("id", 1)


def test_deletes_work_at_max_size_while_a_reader_holds_every_freed_page(open_store, directory):
    store, rng = open_store(directory, max_size=MIB), random.Random(1)
    with suspended_reader(directory):
        stored = fill(store, rng, "", [3000])
        size = file_size(directory)
        for _ in range(50):
            with pytest.raises(lmstore.StoreFullError):
                store.entries.put("id", rng.randbytes(30_000))
        assert file_size(directory) == size
        for id in stored:
            store.entries.delete(id)

    assert len(fill(store, rng, "", [3000])) > 150
