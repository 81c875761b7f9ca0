import random
import select

import pytest

import lmstore
from lmstore.engines.postgres import feed
from tests.support import internals
from tests.support.following import ENDED, Background
from tests.support.postgres import Pooler
from tests.support.processes import wait_until

LISTENERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND virtualtransaction LIKE '%/0'"


@pytest.fixture(autouse=True)
def _every_commit_looks_for_a_listener(monkeypatch):
    monkeypatch.setattr(feed, "_SILENT_SECONDS", 0)


def hand_over(writer, follower, *steps):
    for step in steps:
        writer.checkpoints.append("run", [step])
    assert [follower.take().messages for _ in steps] == [[step] for step in steps]


def test_without_poll_as_on_windows_calls_work_and_a_follower_polls(
    open_store, server, url, monkeypatch
):
    monkeypatch.delattr(select, "poll")
    store = open_store(url)
    follower = Background(store.checkpoints.follow("run"))
    hand_over(store, follower, 1, large := random.Random(1).randbytes(2**22))
    assert store.checkpoints.get("run").messages == [1, large]
    assert not server.run(LISTENERS)


def test_writers_notify_only_while_a_follower_listens(open_store, server, url):
    store = open_store(url)
    with server.connect() as bystander:
        bystander.execute(b"LISTEN " + internals.engine(store)._schema.channel)
        store.checkpoints.append("unheard", ["a"])
        follower = Background(store.checkpoints.follow("run"))
        wait_until(lambda: server.run(LISTENERS))
        hand_over(store, follower, 1)
        assert len(list(bystander.notifies(timeout=0.05))) == 1
    assert not server.run("SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'")
    [(listener,)] = server.run(LISTENERS)
    store.checkpoints.delete_session("run")
    assert follower.take() == ENDED
    wait_until(lambda: not server.run("SELECT 1 FROM pg_stat_activity WHERE pid = %s", listener))


def test_a_new_listener_finds_the_commit_of_a_writer_that_has_not_noticed_it(
    open_store, server, url, monkeypatch
):
    for name in "_SILENT_SECONDS", "_NEW_LISTENER_SECONDS":
        monkeypatch.setattr(feed, name, 1000)
    monkeypatch.setattr(internals.settings, "missed_commit_interval", 1000)
    store = open_store(url)
    store.checkpoints.append("unheard", ["a"])
    follower = Background(store.checkpoints.follow("run"))
    wait_until(lambda: server.run(LISTENERS))
    hand_over(store, follower, 1, 2)


def test_a_notification_that_fails_does_not_fail_or_repeat_its_write(open_store, url, monkeypatch):
    store = open_store(url)
    follower = Background(store.checkpoints.follow("run"))
    monkeypatch.setattr(feed, "_NOTIFY", feed._NOTIFY + b" OR 1 / 0 = 1")
    monkeypatch.setattr(internals.settings, "missed_commit_interval", 0.01)
    hand_over(store, follower, 1, 2)
    assert store.checkpoints.messages("run") == [1, 2]


def test_nothing_is_missed_across_a_lost_connection(
    open_store, server, url, proxy, schema, monkeypatch
):
    monkeypatch.setattr(internals.settings, "missed_commit_interval", 0.05)
    writer = open_store(url)
    follower = Background(open_store(proxy.url(schema)).checkpoints.follow("run"))
    hand_over(writer, follower, 1)
    wait_until(lambda: server.run(LISTENERS))
    proxy.go_down()
    wait_until(lambda: not server.run(LISTENERS))
    writer.checkpoints.append("run", [2])
    proxy.is_down = False
    assert follower.take().messages == [2]
    wait_until(lambda: server.run(LISTENERS))
    hand_over(writer, follower, 3, 4)


@pytest.mark.damages_store
def test_a_server_that_stays_away_is_an_error(open_store, proxy, schema):
    follower = Background(open_store(proxy.url(schema, timeout=1)).checkpoints.follow("run"))
    proxy.go_down()
    with pytest.raises(lmstore.EngineError, match="gave up"):
        follower.take()


def test_behind_a_pooler_it_polls_and_leaves_nothing_in_a_session(open_store, server, url, schema):
    direct = open_store(url)
    with Pooler(server) as pooler, lmstore.open(pooler.url(schema)) as pooled:
        follower = Background(pooled.checkpoints.follow("run"))
        hand_over(direct, follower, 1)
        hand_over(pooled, follower, 2, 3)
        assert not server.run(LISTENERS)
