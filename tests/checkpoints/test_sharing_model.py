"""Slices, forks of forks, shared values, pins and removals in any order, against plain lists."""

import dataclasses
import random

import pytest

import lmstore
from lmstore.engines.base import Table
from tests.faults.rig import sized
from tests.faults.rig.children import in_child
from tests.golden.reader.store import Store, records_in
from tests.support import internals
from tests.support.disk import make_format_1
from tests.support.soundness import assert_sound

DOCUMENTS = [random.Random(size).randbytes(size).hex() for size in (4200, 4300, 20_000, 70_000)]


@dataclasses.dataclass
class Saved:
    id: str
    messages: list
    data: object
    is_pinned: bool = False


class Model:
    """`call` makes one call on the checkpoints of some store."""

    def __init__(self, rng, call):
        self.rng, self.call = rng, call
        self.sessions = {}  # Each one's checkpoints, oldest first.

    def message(self):
        rng = self.rng
        if rng.random() < 0.08:
            return {"id": rng.random(), "content": rng.choice(DOCUMENTS)}
        return {"role": "user", "content": rng.randbytes(rng.choice([0, 10, 100, 600])).hex()}

    def edited(self, messages):
        rng, messages = self.rng, list(messages)
        at, other = (rng.randrange(len(messages) + 1) for _ in range(2))
        return rng.choice(
            [
                [*messages[1:], self.message()],
                [*messages[:at], self.message(), *messages[at + 1 :]],
                [*messages[:at], self.message(), *messages[at:]],
                [*messages[at:], *messages[:at]],
                [*messages[: min(at, other)], *messages[max(at, other) :]],
                [{"summary of": messages[:at]}, *messages[at:]] if at < 9 else messages,
                [*messages[:at], messages[at:]] if rng.random() < 0.2 else messages,
                messages + [self.message() for _ in range(30)],
            ]
        )

    def step(self):
        rng, call, name = self.rng, self.call, self.rng.choice("abcde")
        history, roll = self.sessions.get(name), rng.random()
        if not history:
            if self.sessions and roll < 0.8:
                source = rng.choice(list(self.sessions))
                saved = rng.choice(self.sessions[source])
                self.sessions[name] = [
                    Saved(call("fork", source, saved.id, name), saved.messages, saved.data)
                ]
            else:
                messages = [self.message() for _ in range(rng.choice([1, 60]))]
                self.sessions[name] = [Saved(call("put", name, messages), messages, None)]
            return
        parent = rng.choice(history) if rng.random() < 0.15 else history[-1]
        options = {} if parent is history[-1] else {"parent": parent.id}
        if roll < 0.55:
            for _ in range(1 if options else rng.choice([1, 6])):
                added = [self.message() for _ in range(rng.choice([0, 1, 1, 3]))]
                id = call("append", name, added, **options)
                history.append(parent := Saved(id, parent.messages + added, parent.data))
        elif roll < 0.8:
            messages, data = self.edited(parent.messages), rng.choice([None, self.message()])
            history.append(Saved(call("put", name, messages, data=data, **options), messages, data))
        elif roll < 0.87:
            saved = rng.choice(history)
            saved.is_pinned = rng.random() < 0.6
            call("pin" if saved.is_pinned else "unpin", name, saved.id)
        elif roll < 0.94:
            self.prune(name, rng.choice([0, 1, 3]))
        else:
            call("delete_session", name)
            del self.sessions[name]

    def prune(self, name, keep_last):
        history = self.sessions.pop(name)
        kept = [saved for saved in history if not saved.is_pinned][::-1][:keep_last]
        kept += [saved for saved in history if saved.is_pinned]
        kept = [saved for saved in history if saved in kept or (kept and saved is history[-1])]
        assert self.call("prune", name, keep_last=keep_last) == len(history) - len(kept)
        if kept:
            self.sessions[name] = kept

    def check_a_slice(self):
        if self.sessions:
            name = self.rng.choice(list(self.sessions))
            saved = self.rng.choice([self.sessions[name][-1], self.rng.choice(self.sessions[name])])
            reach = len(saved.messages) + 2
            start, stop = (self.rng.choice([None, self.rng.randint(-reach, reach)]) for _ in "ab")
            found = self.call("messages", name, saved.id, start=start, stop=stop)
            assert found == saved.messages[start:stop]

    def check_all(self, store):
        assert store.checkpoints.list_sessions() == sorted(self.sessions)
        for name, history in self.sessions.items():
            listed = store.checkpoints.list(name)[::-1]
            assert [(it.id, it.pinned) for it in listed] == [
                (it.id, it.is_pinned) for it in history
            ]
            for saved in history[-3:]:
                found = store.checkpoints.get(name, saved.id)
                assert (found.messages, found.data) == (saved.messages, saved.data)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    internals.use_small_sizes(monkeypatch.setattr)
    internals.forbid_index_errors(monkeypatch)


def run(rng, stores, steps, share_from_a_child=0):
    def call(method, *arguments, **options):
        def send():
            return getattr(store.checkpoints, method)(*arguments, **options)

        store = rng.choice(stores)
        return in_child(send) if rng.random() < share_from_a_child else send()

    model = Model(rng, call)
    for _ in range(steps):
        model.step()
        if rng.random() < 0.3:
            internals.follow_up_now(rng.choice(stores))
        model.check_a_slice()
    model.check_all(stores[0])
    return model


def assert_deleting_all_leaves_no_row(rng, model, store):
    for name in rng.sample(list(model.sessions), len(model.sessions)):
        store.checkpoints.delete_session(name)
        del model.sessions[name]
        internals.wait_for_sweep(store)
        model.check_all(store)
    internals.commit_queue(store).sweep()
    internals.wait_for_sweep(store)
    assert not any(internals.all_rows(store).values())


@pytest.mark.parametrize("seed", range(sized(3, 60)))
def test_one_store_agrees_with_the_model_and_so_does_its_backup(store, open_store, tmp_path, seed):
    rng = random.Random(seed)
    model = run(rng, [store], 200)
    assert_sound(store)
    assert any(
        key[-1:] != b"\xff" and key[:1] == b"\xfd"
        for key, _ in internals.all_rows(store)[Table.PAYLOADS]
    )

    store.backup(tmp_path / "backup")
    model.check_all(open_store(tmp_path / "backup"))
    assert_deleting_all_leaves_no_row(rng, model, store)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_several_stores_and_processes_agree_with_the_model(open_store, shared_location):
    rng, stores = random.Random(1), [open_store(shared_location) for _ in range(2)]

    model = run(rng, stores, sized(120, 2000), share_from_a_child=0.05)

    for store in stores:
        internals.wait_for_sweep(store)
    assert_deleting_all_leaves_no_row(rng, model, stores[0])


def test_format_1_is_written_without_links_and_its_sessions_fork_after_the_upgrade(directory):
    def call(method, *arguments, **options):
        return getattr(store.checkpoints, method)(*arguments, **options)

    make_format_1(directory)
    model, refused = Model(random.Random(2), call), 0
    with lmstore.open(directory, readonly=True), lmstore.open(directory) as store:
        for _ in range(120):
            try:
                model.step()
            except lmstore.ConflictError as error:
                refused += "upgrade" in str(error)
                for saved in (saved for history in model.sessions.values() for saved in history):
                    saved.is_pinned = False
            internals.follow_up_now(store)
            model.check_a_slice()
    keys = records_in(directory)["payloads"]
    assert refused and max(map(len, keys)) < 16 and not Store(records_in(directory)).links

    with lmstore.open(directory) as store:
        for _ in range(120):
            model.step()
            internals.follow_up_now(store)
            model.check_a_slice()
        model.check_all(store)
        assert_sound(store)
    assert Store(records_in(directory)).links
