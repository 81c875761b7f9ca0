import contextlib
import json

import pytest

import lmstore
from tests.support.postgres import Server
from tests.support.processes import python_process, wait_until

WRITERS, KILLS = 4, 5

WRITER = """
    import json, select, sys, lmstore
    writer, acknowledged = int(sys.argv[1]), []
    with lmstore.open(sys.argv[2], durability=sys.argv[3]) as store:
        while not select.select([sys.stdin], [], [], 0.002)[0]:
            message = [writer, len(acknowledged), "x" * 300]
            acknowledged.append([
                store.checkpoints.append("shared", [message]),
                store.checkpoints.append(f"own-{writer}", [message]),
                store.entries.append(message, prefix="log:"),
            ])
    json.dump(acknowledged, sys.stdout)
"""


@pytest.fixture(scope="module")
def server():
    """One of its own, which would acknowledge commits before writing them if it were let."""
    with Server(synchronous_commit="off", wal_writer_delay="10s") as server:
        yield server


def test_every_acknowledged_append_is_there_once_after_the_server_was_killed(server, url):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(lmstore.open(url))
        modes = ["crash_durable"] * (WRITERS - 1) + ["buffered"]
        writers = [
            stack.enter_context(python_process(WRITER, number, url, mode))
            for number, mode in enumerate(modes)
        ]

        def progress():
            lists = [store.checkpoints.list(f"own-{n}", limit=1) for n in range(WRITERS)]
            return [newest[0].message_count if newest else 0 for newest in lists]

        def wait_for_all_to_go_on():
            start = progress()
            wait_until(lambda: all(b > a + 10 for a, b in zip(start, progress(), strict=True)))

        for _ in range(KILLS):
            wait_for_all_to_go_on()
            server.kill()
            server.start()
        wait_for_all_to_go_on()
        reports = [json.loads(writer.communicate("stop\n")[0]) for writer in writers]

        shared, log = store.checkpoints.get("shared").messages, dict(store.entries.scan())
        shared_ids = [info.id for info in store.checkpoints.list("shared")][::-1]
        assert len(shared) == len(shared_ids) == len(log) == sum(map(len, reports))
        by_id = dict(zip(shared_ids, shared, strict=True))
        for number, acknowledged in enumerate(reports):
            messages = [[number, step, "x" * 300] for step in range(len(acknowledged))]
            in_shared, in_own, in_log = map(list, zip(*acknowledged, strict=True))
            assert [message for message in shared if message[0] == number] == messages
            assert [by_id[id] for id in in_shared] == [log[id] for id in in_log] == messages
            assert in_log == sorted(in_log)
            assert store.checkpoints.get(f"own-{number}").messages == messages
            assert [info.id for info in store.checkpoints.list(f"own-{number}")] == in_own[::-1]
    assert (server.folder / "log").read_text().count("automatic recovery in progress") == KILLS
