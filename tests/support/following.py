"""Followers that run beside a test."""

import queue
import threading

from tests.support.processes import PATIENCE_SECONDS, wait_until

ENDED = "the iteration ended"


def notice_threads():
    return [thread for thread in threading.enumerate() if thread.name == "lmstore-notice"]


class Background:
    """Runs an iterator on a thread, so that the follower is waiting when the test writes."""

    def __init__(self, items):
        self._items = queue.Queue()
        threading.Thread(target=self._run, args=(items,), daemon=True).start()
        wait_until(lambda: notice_threads() or not self._items.empty())

    def _run(self, items):
        try:
            for item in items:
                self._items.put(item)
            self._items.put(ENDED)
        except Exception as error:
            self._items.put(error)

    def take(self):
        item = self._items.get(timeout=PATIENCE_SECONDS / 4)
        if isinstance(item, Exception):
            raise item
        return item


def applied(mine, change):
    assert change.start <= len(mine)
    mine[change.start :] = change.messages
    return mine
