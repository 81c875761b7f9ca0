"""A worker process. Each of its threads claims a user, checks their data, and takes a few steps."""

import asyncio
import os
import random
import threading
from contextlib import suppress

from langchain_core.messages import HumanMessage, RemoveMessage

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver
from tests.faults.rig import sized
from tests.faults.together.agent import Agents
from tests.faults.together.checks import assert_equal, check_user, config_of, metadata_of, plain
from tests.faults.together.script import FLEETING, KEEP_LAST, USERS
from tests.support.processes import wait_until

STEPS_PER_VISIT = 6
THREADS = sized(1, 2)


def work(site, options, opened):
    os.environ["PGAPPNAME"] = str(os.getpid())
    retention = lmstore.Retention(keep_last=KEEP_LAST)
    with site.open(retention=retention, replica=site.replica, **options) as store:
        opened.value = True
        threads = [threading.Thread(target=Worker(site, store).serve) for _ in range(THREADS)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


class Worker:
    def __init__(self, site, store):
        self.site, self.store, self.saver = site, store, LMStoreSaver(store)
        self.agents = Agents(self.saver)

    def serve(self):
        site, rng = self.site, random.Random(threading.get_native_id())
        while site.visits.acquire() and not site.is_stopping.value:
            with site.claim(rng.sample(USERS, len(USERS))) as user:
                self.visit(user)

    def visit(self, user):
        site, script = self.site, self.site.scripts[user]
        count, facts = check_user(self.store, script)
        acknowledged = site.acknowledged()[user]
        assert count - acknowledged in (0, 1), f"{user} has {count} steps, of {acknowledged}"
        site.acknowledge(user, count)
        for number in range(count, count + STEPS_PER_VISIT):
            self.user, self.number, step = user, number, script[number]
            # A killed worker may have made the step's write, and not recorded its progress.
            is_done = number == count and step.before.facts != facts == step.after.facts
            if not is_done:
                getattr(self, step.action)(*step.arguments)
            progress = {"count": number + 1, "seen": site.acknowledged()}
            self.store.entries.put(f"progress/{user}", progress)
            if site.is_on_server:
                self.store.flush()  # Only in a directory does a buffered write survive a kill.
            site.acknowledge(user, number + 1)
            site.steps_taken[USERS.index(user)] += 1

    @property
    def metadata(self):
        return metadata_of(self.user, self.number)

    def take_turn(self, id, removed, added, durability, is_async, delegates):
        self.agents.turn, self.agents.delegates = added, delegates
        agent, config = self.agents.of(id), config_of(id) | {"metadata": self.metadata}
        (question_id, question), *_ = added
        removals = [RemoveMessage(message_id) for message_id, _ in removed]
        given = {"messages": [*removals, HumanMessage(question, id=question_id)]}
        latest = self.saver.get_tuple(config)
        # A checkpoint with no source is only LangGraph's anchor for a delta channel's writes.
        if latest and latest.metadata["number"] == self.number and "source" in latest.metadata:
            given = None  # Resume the turn that a killed worker began.
        if is_async:
            result = asyncio.run(agent.ainvoke(given, config, durability=durability))
        else:
            result = agent.invoke(given, config, durability=durability)
        model = self.site.scripts[self.user][self.number].after
        expected = model.facts["thread", id]
        assert_equal(plain(result["messages"]), expected, f"the result of a turn in {id}")
        if "delta" in id:
            results = [each for each, _ in model.leftovers[id] + expected if each.endswith("tool")]
            assert_equal(result["results"], results, f"the second channel of {id}")

    def copy_thread(self, id, target):
        self.saver.copy_thread(id, target)

    def prune_thread(self, id):
        self.saver.prune([id])

    def delete_thread(self, id, stop_runs):
        self.saver.delete_thread(id, stop_runs=stop_runs)

    def _checkpoint_id(self, id, number):
        (info,) = self.store.checkpoints.list(id, where={"number": number})
        return info.id

    def append(self, id, messages, parent):
        parent = lmstore.UNSET if parent is None else self._checkpoint_id(id, parent)
        self.store.checkpoints.append(id, messages, metadata=self.metadata, parent=parent)

    def put(self, id, messages):
        self.store.checkpoints.put(id, messages, data=messages[-1], metadata=self.metadata)

    def pin(self, id, number):
        self.store.checkpoints.pin(id, self._checkpoint_id(id, number))

    def unpin(self, id, number):
        self.store.checkpoints.unpin(id, self._checkpoint_id(id, number))

    def fork(self, id, number, target):
        self.store.checkpoints.fork(id, self._checkpoint_id(id, number), target)

    def prune_session(self, id):
        self.store.checkpoints.prune(id, keep_last=1)

    def delete_session(self, id):
        self.store.checkpoints.delete_session(id)

    def put_entry(self, id, value, ttl):
        self.store.entries.put(id, value, ttl=ttl)
        if ttl == FLEETING:
            wait_until(lambda: not self.store.entries.contains(id))

    def delete_entry(self, id):
        self.store.entries.delete(id)

    def commit_state(self, id, value):
        state = self.store.sessions.state(self.user)
        state[id] = value
        with self.store.batch() as batch:
            batch.sessions.commit(self.user, state)
            batch.entries.put(id, value)

    def vote(self):
        user = self.user
        self.store.entries.update(
            "votes", lambda old: old | {user: old.get(user, 0) + 1}, default={}
        )

    def post(self):
        """Add to a session and a log that all users share. A stalled holder loses the lease."""
        while True:
            with (
                suppress(lmstore.ConflictError),
                self.store.lease("forum", ttl=0.5, wait=None) as lease,
            ):
                last = self.store.checkpoints.messages("forum", start=-1)
                post = {"user": self.user, "number": self.number, "token": lease.token}
                post["place"] = last[0]["place"] + 1 if last else 0
                with self.store.batch(lease=lease) as batch:
                    batch.checkpoints.append("forum", [post])
                    batch.entries.append(post, prefix="posts/")
                return
