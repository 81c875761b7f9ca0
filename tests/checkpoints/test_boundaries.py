"""Random writes from two stores against a plain model, at the sizes where storage changes form."""

import copy
import random

import pytest

import lmstore
from lmstore.codec.native import (
    INLINE_METADATA_SIZE,
    INLINE_SIZE,
    MAX_RAW_ROW,
    SEAL_BYTES,
    TAIL_ROOM,
)

EDGES = [INLINE_SIZE, INLINE_METADATA_SIZE, TAIL_ROOM // 2, TAIL_ROOM, MAX_RAW_ROW]


class Run:
    def __init__(self, stores, seed):
        self.stores, self.random = stores, random.Random(seed)
        self.store = stores[0]
        self.live = {name: lmstore.ThreadState() for name in "abc"}
        self.saved = {name: {} for name in "abc"}  # Each checkpoint's state, oldest first.

    def blob(self):
        kind = self.random.random()
        edge = SEAL_BYTES if kind < 0.01 else self.random.choice(EDGES) if kind < 0.4 else 60
        return self.random.randbytes(edge - self.random.randrange(-2, 40))

    def edit(self, state):
        kind, messages = self.random.randrange(16), state.messages
        if kind == 0 and messages:
            self.random.choice(messages)["parts"].append(self.blob())
        elif kind == 1 and messages:
            del messages[self.random.randrange(len(messages)) :]
        elif kind == 2:
            del messages[:1]
        elif kind == 3:
            state.data = self.random.choice([None, [self.blob()]])
        elif kind == 4 and state.data:
            state.data.append(self.blob())
        elif kind == 5:
            state.summary = self.random.choice([None, self.blob()])
        elif kind == 6:
            state.metadata = self.random.choice([{}, {"note": self.blob()}])
        for _ in range(self.random.choice([0, 1, 1, 1, 2])):
            messages.append({"parts": [self.blob()], "pair": self.random.choice([1] * 9 + [(1,)])})

    def put(self, checkpoints, name, **options):
        state = self.live[name]
        self.edit(state)
        result = checkpoints.put(name, **vars(state), **options)
        return result, copy.deepcopy(state)

    def append(self, checkpoints, name, newest):
        added = [{"parts": [self.blob()]} for _ in range(self.random.randrange(3))]
        state = lmstore.ThreadState(newest.messages + added, newest.data, newest.summary)
        return checkpoints.append(name, added), state

    def write(self, checkpoints, name, saved):
        if self.random.random() < 0.6:
            result, state = self.put(checkpoints, name)
        else:
            newest = next(reversed(saved.values()), lmstore.ThreadState())
            result, state = self.append(checkpoints, name, newest)
        saved[result] = state

    def batch(self):
        saved, is_refused = {k: dict(v) for k, v in self.saved.items()}, self.random.random() < 0.3
        try:
            with self.store.batch() as batch:
                for name in self.random.choices("aab", k=6):
                    if self.random.random() < 0.03:
                        batch.checkpoints.delete_session(name)
                        saved[name] = {}
                    self.write(batch.checkpoints, name, saved[name])
                if is_refused:
                    batch.checkpoints.put("a", [], expect="another")
        except lmstore.ConflictError:
            assert is_refused
        else:
            self.saved = {
                name: {getattr(id, "result", id): state for id, state in states.items()}
                for name, states in saved.items()
            }

    def step(self):
        kind, name = self.random.randrange(30), self.random.choice("aaabc")
        if self.random.random() < 0.1:
            self.store.flush()
            self.store = self.random.choice(self.stores)
        checkpoints, saved = self.store.checkpoints, self.saved[name]
        some = self.random.choice(list(saved)) if saved else None
        if kind < 2:
            self.batch()
        elif kind < 4:
            if some and kind == 2:
                self.live[name] = copy.deepcopy(saved[some])
            id, state = self.put(checkpoints, name, parent=some)
            saved[id] = state
        elif kind == 4:
            with pytest.raises(lmstore.ConflictError):
                self.put(checkpoints, name, expect="another")
        elif kind == 5:
            with pytest.raises(lmstore.UnsupportedValueError):
                checkpoints.put(name, [*self.live[name].messages, object()])
        elif kind == 6:
            keep = self.random.choice([0, 1, 2, 8, 8])
            checkpoints.prune(name, keep_last=keep)
            self.saved[name] = dict(list(saved.items())[max(len(saved) - keep, 0) :])
        elif kind == 7 and some and name != "c":
            checkpoints.delete_session("c")
            self.saved["c"] = {checkpoints.fork(name, some, "c"): saved[some]}
        elif kind == 8:
            self.check(name)
        else:
            self.write(checkpoints, name, saved)

    def check(self, name):
        found = [
            (each.id, lmstore.ThreadState(each.messages, each.data, each.summary, each.metadata))
            for each in self.store.checkpoints.history(name)
        ]
        assert found[::-1] == list(self.saved[name].items())


def compare(stores, seed, steps):
    run = Run(stores, seed)
    for _ in range(steps):
        run.step()
    for name in run.saved:
        run.check(name)
    run.store.flush()


@pytest.mark.parametrize("seed", range(2))
def test_every_checkpoint_reads_back_as_it_was_written(open_store, location, seed):
    count = 1 if location == ":memory:" else 2
    stores = [open_store(location, durability="buffered") for _ in range(count)]

    compare(stores, seed, 200)
