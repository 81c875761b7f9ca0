"""Long runs of one agent that reshapes its history, with messages large enough to fill blocks.

Hypothesis picks the course of a run. Contents come from a seed that it draws, since it cannot
itself generate hundreds of kilobytes.
"""

import copy
import random

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from tests.contract.model.machine import StoreMachine
from tests.support.replacing import import_edited
from tests.support.samples import KIB, noise

SESSION = "run"
KEY = "sk-123"  # Each message has it, until an import replaces it in the store.
MAX_MESSAGES = 120
SIZES = {0: 10, 30: 30, 300: 30, 2 * KIB: 20, 12 * KIB: 8, 70 * KIB: 1.5, 280 * KIB: 0.5}
LOOK_ALIKES = [1, 1.0, True, (1,), [1], None]

positions = st.integers(0, 10_000)
lengths = st.sampled_from([1, 2, 5, 15, 40])


class Conversation(StoreMachine):
    @initialize(seed=st.integers(0, 2**32))
    def start(self, seed):
        self.rng = random.Random(seed)
        self.messages = []  # The agent's own objects, which it edits in place.
        self.copies = []  # What the oracle is given: never edited, only replaced.
        self.notes = ""

    def text(self):
        (size,) = self.rng.choices(list(SIZES), list(SIZES.values()))
        if self.rng.random() < 0.3:
            return (noise(self.rng, 24) * (size // 24 + 1))[:size]
        return noise(self.rng, size)

    def new_message(self):
        if self.messages and self.rng.random() < 0.1:
            return copy.deepcopy(self.rng.choice(self.messages))
        return {"content": self.text(), "score": self.rng.choice(LOOK_ALIKES), "key": KEY}

    def extras(self):
        if self.rng.random() < 0.1:
            self.notes = self.notes[self.rng.randrange(len(self.notes) + 1) :] + self.text()
        options = {
            "data": self.rng.choice([None, *[{"n": self.rng.random(), "notes": self.notes}] * 4]),
            "summary": self.rng.choice([None, "", noise(self.rng, 40)]),
            "metadata": {"score": self.rng.choice(LOOK_ALIKES)},
        }
        return {name: value for name, value in options.items() if self.rng.random() < 0.5}

    def splice(self, start, stop, messages):
        self.messages[start:stop] = messages
        self.copies[start:stop] = copy.deepcopy(messages)

    def add(self, messages):
        self.splice(len(self.messages), len(self.messages), messages)

    def put(self, **named):
        options = self.extras() | named
        id = self.store.checkpoints.put(SESSION, self.messages, **options)
        self.oracle.put(id, SESSION, self.copies, **options)

    def resume_from(self, saved):
        self.messages, self.copies = [], []
        if saved is not None:
            checkpoint = self.store.checkpoints.get(SESSION, saved.id)
            saved.check(checkpoint)
            self.messages, self.copies = checkpoint.messages, list(saved.messages)

    @rule(steps=lengths)
    def put_growing_history(self, steps):
        for _ in range(steps):
            self.add([self.new_message()])
            self.splice(0, max(len(self.messages) - MAX_MESSAGES, 0), [])
            self.put()

    @rule(steps=lengths, batched=st.booleans())
    def append(self, steps, batched):
        calls = [
            ([self.new_message() for _ in range(self.rng.choice([0, 1, 1, 1, 3]))], self.extras())
            for _ in range(steps)
        ]
        if batched:
            with self.store.batch() as batch:
                handles = [batch.checkpoints.append(SESSION, new, **rest) for new, rest in calls]
            ids = [handle.result for handle in handles]
        else:
            ids = [self.store.checkpoints.append(SESSION, new, **rest) for new, rest in calls]
        for id, (new, rest) in zip(ids, calls, strict=True):
            self.oracle.append(id, SESSION, copy.deepcopy(new), **rest)
            self.add(new)

    @rule(steps=lengths)
    def edit_in_place(self, steps):
        for _ in range(min(steps, len(self.messages))):
            index = self.rng.randrange(len(self.messages))
            message = self.messages[index]
            if self.rng.random() < 0.5:
                message["score"] = self.rng.choice(LOOK_ALIKES)
            else:
                cut = self.rng.randrange(len(message["content"]) + 1)
                head, tail = message["content"][:cut], message["content"][cut + 10 :]
                message["content"] = head + noise(self.rng, self.rng.randrange(20)) + tail
            self.copies[index] = copy.deepcopy(message)
            self.put()

    @rule(steps=lengths)
    def slide_the_window(self, steps):
        for _ in range(steps):
            self.splice(0, 1, [])
            self.add([self.new_message()])
            self.put()

    @rule(position=positions)
    def summarise_the_head(self, position):
        self.splice(0, position % (len(self.messages) + 1), [self.new_message()])
        self.put()

    @rule(position=positions)
    def move_the_head_to_the_end(self, position):
        head = self.messages[: position % (len(self.messages) + 1)]
        self.splice(0, len(head), [])
        self.add(head)
        self.put()

    @rule(position=positions, as_root=st.booleans())
    def branch(self, position, as_root):
        parent = self.oracle.pick(SESSION, position)
        self.resume_from(parent)
        self.add([self.new_message()])
        self.put(parent=None if as_root or parent is None else parent.id)

    @rule(position=positions)
    def fork(self, position):
        if (source := self.oracle.pick(SESSION, position)) is None:
            return
        self.store.checkpoints.delete_session("fork")
        self.oracle.prune("fork", 0)
        self.oracle.fork(self.store, SESSION, source, "fork")

    @rule(keep_last=st.sampled_from([100, 30, 7, 1]), position=positions)
    def prune(self, keep_last, position):
        if (sample := self.oracle.pick(SESSION, position)) is not None:
            sample.check(self.store.checkpoints.get(SESSION, sample.id))
        removed = self.oracle.prune(SESSION, keep_last)
        assert self.store.checkpoints.prune(SESSION, keep_last=keep_last) == len(removed)
        if (oldest := self.oracle.pick(SESSION, 0)) is not None:
            oldest.check(self.store.checkpoints.get(SESSION, oldest.id))

    @rule(key=st.sampled_from(["", "sk-xyz", "REDACTED" * 9]))
    def import_an_edited_export(self, key):
        """The agent does not notice, and goes on from the messages that it has."""
        self.oracle.prune(SESSION, 5)  # A long export would take most of the test's time.
        self.store.checkpoints.prune(SESSION, keep_last=5)
        self.put_growing_history(2)
        import_edited(self.other_store(), f'"{KEY}"', f'"{key}"')
        self.oracle.edit_messages(lambda old: {**old, "key": key} if old["key"] == KEY else old)
        self.put_growing_history(2)

    @rule(is_deleted_first=st.booleans())
    def another_writer_replaces_the_history(self, is_deleted_first):
        other, messages = self.other_store().checkpoints, [self.new_message()]
        if is_deleted_first:
            other.delete_session(SESSION)
            self.oracle.prune(SESSION, 0)
        self.oracle.put(other.put(SESSION, messages), SESSION, messages)
        self.put_growing_history(2)

    @rule(reopened=st.booleans())
    def resume(self, reopened):
        if reopened:
            self.reopen()
        self.resume_from(self.oracle.newest(SESSION))


def test_every_checkpoint_of_a_long_reshaped_conversation_loads_exactly(run_machine):
    run_machine(Conversation, examples=4, steps=70)
