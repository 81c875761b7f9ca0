"""A read-only process, with a follower of every conversation, the viewer and searches."""

import itertools
import os
import random
import threading
from contextlib import suppress
from functools import partial

from lmstore.integrations.langgraph import LMStoreSaver
from tests.faults.together.checks import assert_equal, check_forum, check_user, config_of, plain
from tests.faults.together.script import KEEP_LAST, LABEL, PLANTED, USERS
from tests.support.following import applied
from tests.support.processes import wait_until
from tests.support.viewer import serving

_VIEWER_KINDS = {"thread": "langgraph", "session": "checkpoints"}


def conversations_of(user):
    names = [("thread", "list"), ("thread", "delta"), ("session", "session")]
    return [(kind, f"{user}/{name}-{number}") for kind, name in names for number in range(2)]


def read(site, opened):
    """Take the users in turn, one for each inspection that the host asks for."""
    os.environ["PGAPPNAME"] = str(os.getpid())
    with site.open(readonly=True) as store, serving(store) as viewer:
        opened.value = True
        reader = Reader(site, store, viewer)
        for user in itertools.cycle(USERS):
            site.inspections.acquire()
            reader.browse()
            with site.claim([user]):
                reader.inspect(user)
            site.inspected.value += 1


class Reader:
    def __init__(self, site, store, viewer):
        self.site, self.store, self.viewer = site, store, viewer
        self.saver, self.rng = LMStoreSaver(store), random.Random(site.seed)
        self.followed, self.posts = {}, []
        keys = [("session", "forum"), *(key for user in USERS for key in conversations_of(user))]
        for key in keys:
            threading.Thread(target=self._follow, args=key, daemon=True).start()
        threading.Thread(target=self._follow_posts, daemon=True).start()

    def _follow(self, kind, id):
        """A delete ends the iteration. The next one waits for the id to be used again."""
        while True:
            mine = self.followed[kind, id] = []
            is_thread = kind == "thread"
            follow = self.saver.follow if is_thread else self.store.checkpoints.follow
            for change in follow(config_of(id) if is_thread else id):
                applied(mine, change)
                if is_thread:
                    stored = self.saver.messages(config_of(id, checkpoint_id=change.checkpoint_id))
                else:
                    stored = self.store.checkpoints.messages(id, change.checkpoint_id)
                if stored is not None:  # Or it has been removed since.
                    assert_equal(mine, stored, f"a follower of {id}")
                self.site.changes_followed.value += 1

    def _follow_posts(self):
        for _, post in self.store.entries.follow("posts/"):
            self.posts.append(post)

    def browse(self):
        """Read what the workers are changing. It may be gone, but there is no other error."""
        kind, id = self.rng.choice(conversations_of(self.rng.choice(USERS)))
        named = {"kind": _VIEWER_KINDS[kind], "id": id}
        for endpoint, parameters in [
            *((each, named) for each in ("status", "history", "forks", "messages")),
            *(("node", named | {"root": root}) for root in ("state", "changes")),
        ]:
            reply = self.viewer.ask(endpoint, **parameters)
            assert reply.status in (200, 404), (endpoint, parameters, reply.body)
        listed = self.viewer.get("conversations")
        assert not listed["unordered"] and not any("is_damaged" in row for row in listed["rows"])
        assert self.viewer.get("search", q=f"{PLANTED}<all")["damage"] is None
        self.viewer.get("stats")
        self.viewer.get("whole-size")

    def inspect(self, user):
        _, facts = check_user(self.store, self.site.scripts[user])
        check_forum(self.store)
        posts = self.store.checkpoints.messages("forum") or []
        _wait_for(lambda: self.posts[: len(posts)], posts, "the log's follower")
        _wait_for(lambda: self._followed("session", "forum")[: len(posts)], posts, "the forum's")
        texts = {}
        for kind, id in conversations_of(user):
            messages = list(facts.get((kind, id), []))
            _wait_for(partial(self._followed, kind, id), messages, f"the follower of {id}")
            if messages:
                shown = [message[1] for message in messages] if kind == "thread" else messages
                texts[_VIEWER_KINDS[kind], id] = shown
        for (kind, id), shown in texts.items():
            page = self.viewer.get("messages", kind=kind, id=id, count=2)
            assert_equal(page["total"], len(shown), f"the viewer's count for {id}")
            labels = LABEL.findall(repr(page))
            assert_equal(set(labels), set(LABEL.findall(repr(shown[-2:]))), f"the viewer on {id}")
            # Pins and delta channels keep more, and a server's late commit waits for a scan.
            if "list" in id and not self.site.is_on_server:
                _wait_for(partial(self._count_excess, id), 0, f"what retention has left of {id}")
        if labels := LABEL.findall(repr(texts)):
            self._check_search(user, self.rng.choice(labels), texts)

    def _followed(self, kind, id):
        mine = list(self.followed.get((kind, id), []))
        return list(plain(mine)) if kind == "thread" else mine

    def _count_excess(self, thread_id):
        return len(list(self.saver.list(config_of(thread_id, checkpoint_ns="")))[KEEP_LAST:])

    def _check_search(self, user, label, texts):
        matches = self.store.search(label, prefix=f"{user}/")
        found = {(it.kind, it.id, it.index) for it in matches if it.index is not None}
        expected = {
            (kind, id, index)
            for (kind, id), shown in texts.items()
            for index, text in enumerate(shown)
            if label in text
        }
        assert_equal(found, expected, f"the search for {label}")


def _wait_for(read, expected, what):
    with suppress(AssertionError):  # The comparison gives a better message.
        wait_until(lambda: read() == expected)
    assert_equal(read(), expected, what)
