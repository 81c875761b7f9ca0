"""The model: a seeded series of steps for each user, and what the store holds after each.

It is plain Python, and does not import lmstore. `worker.py` has a method for each action.
"""

import functools
import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.rig import sized

USERS = sized(["ada", "bob"], ["ada", "bob", "cyd", "dee"])
KEEP_LAST = 4
LASTING, FLEETING = 86_400, 0.001  # The two TTLs, in seconds.
# Each text starts with a label: this word, its owner, and the number of the step that wrote it.
PLANTED = "confidential"
LABEL = re.compile(rf"{PLANTED}<\w+ \d+ \d+>")
_MAX_MESSAGES = 16


@functools.cache
def text(owner, number, part, size):
    return f"{PLANTED}<{owner} {number} {part}> {random.Random(number).randbytes(size // 2).hex()}"


@dataclass
class Model:
    """One user's data. A value in these dicts is replaced, and never changed in place.

    `facts` is what a read must give, by (kind, id). `histories` has the messages of each checkpoint
    that only retention may have removed, by session and step. `leftovers` has the messages that
    were removed from a thread, which its older checkpoints may hold.
    """

    facts: dict = field(default_factory=dict)
    histories: dict = field(default_factory=dict)
    leftovers: dict = field(default_factory=dict)

    def copy(self):
        return Model(dict(self.facts), dict(self.histories), dict(self.leftovers))

    def labels(self):
        return set(LABEL.findall(repr(self)))


class Step(NamedTuple):
    action: str
    arguments: tuple
    before: Model
    after: Model


class Script:
    """`script[number]` is a `Step`. Each action below changes the model and returns its call."""

    def __init__(self, seed, user):
        self.user, self._rng = user, random.Random(f"{seed} {user}")
        self._steps, self._model, self._written = [], Model(), []

    def __getitem__(self, number):
        while len(self._steps) <= number:
            before, self._model = self._model, self._model.copy()
            kinds = [self._on_thread, self._on_session, self._on_entry, self._on_shared]
            action, *arguments = self._rng.choices(kinds, [4, 6, 3, 1])[0]()
            self._steps.append(Step(action, tuple(arguments), before, self._model))
        return self._steps[number]

    def erased(self, count):
        """Return the labels of the texts that the first `count` steps wrote and then removed."""
        kept = self[count].before.labels()
        return {label for number, label in self._written if number < count} - kept

    def _text(self):
        """Return a new text, or a document that other conversations hold at about this time."""
        number, rng = len(self._steps), self._rng
        if rng.random() < 0.15:
            return text("all", number // 30 + rng.randrange(2), 0, 20_000)
        new = text(self.user, number, len(self._written), rng.choice([20, 20, 300, 2000, 9000]))
        self._written.append((number, LABEL.match(new)[0]))
        return new

    def _two_ids(self, name):
        """Ids are used again after a delete, which shows any cache that outlives its object."""
        return [f"{self.user}/{name}-{number}" for number in self._rng.sample(range(2), 2)]

    def _on_thread(self):
        rng, model, number = self._rng, self._model, len(self._steps)
        id, other = self._two_ids(rng.choice(["list", "delta"]))
        held = model.facts.get(("thread", id), ())
        action = rng.choices(["turn", "copy", "prune", "delete"], [8, 3, 1, 1])[0]
        if held and action == "copy" and ("thread", other) not in model.facts:
            model.facts["thread", other], model.leftovers[other] = held, model.leftovers[id]
            return "copy_thread", id, other
        if held and action == "prune":
            # A delta channel's older checkpoints may have to stay. So does a write whose checkpoint
            # a kill kept from being stored, but a run with the durability "exit" makes none.
            if "list" in id:
                model.leftovers[id] = tuple(m for m in model.leftovers[id] if "exit" not in m[0])
            return "prune_thread", id
        if held and action == "delete":
            del model.facts["thread", id], model.leftovers[id]
            return "delete_thread", id, rng.random() < 0.5
        removed = held[: rng.choice([4, 8])] if len(held) >= _MAX_MESSAGES else ()
        contents = {"human": self._text(), "call": "", "tool": self._text(), "ai": self._text()}
        durability = rng.choice(["sync", "async", "exit"])
        added = tuple(
            (f"{number}-{durability}-{role}", content) for role, content in contents.items()
        )
        model.facts["thread", id] = held[len(removed) :] + added
        model.leftovers[id] = model.leftovers.get(id, ()) + removed
        return "take_turn", id, removed, added, durability, rng.random() < 0.3, rng.random() < 0.2

    def _on_session(self):
        rng, model = self._rng, self._model
        id, other = self._two_ids("session")
        held, history = model.facts.get(("session", id), []), model.histories.get(id, {})
        pins, newest = model.facts.get(("pins", id), set()), max(history, default=None)
        actions = ["append", "put", "pin", "unpin", "branch", "fork", "prune", "delete"]
        action = rng.choices(actions, [8, 4, 2, 2, 1, 3, 1, 1.5])[0] if held else "append"
        if action == "pin":
            model.facts["pins", id] = pins | {newest}
            return "pin", id, newest
        if action == "unpin" and pins:
            model.facts["pins", id] = pins - {min(pins)}
            return "unpin", id, min(pins)
        if action == "fork" and other not in model.histories:
            source = rng.choice([*sorted(pins), newest])  # Retention may have removed any other.
            self._add_checkpoint(other, source, history[source])
            return "fork", id, source, other
        if action == "prune":
            kept = pins | {max(history.keys() - pins, default=newest), newest}
            model.histories[id] = {number: history[number] for number in sorted(kept)}
            return "prune_session", id
        if action == "delete":
            del model.facts["session", id], model.facts["pins", id], model.histories[id]
            return "delete_session", id
        if action == "put" or len(held) >= _MAX_MESSAGES:
            messages = [*held[rng.choice([0, 0, 3]) :], self._text()]
            messages[rng.randrange(len(messages))] = self._text()
            self._add_checkpoint(id, len(self._steps), messages)
            return "put", id, messages
        parent, added = min(pins) if action == "branch" and pins else None, [self._text()]
        self._add_checkpoint(id, len(self._steps), history.get(parent, held) + added)
        return "append", id, added, parent

    def _add_checkpoint(self, id, number, messages):
        model = self._model
        model.facts["session", id] = messages
        model.facts.setdefault(("pins", id), set())
        model.histories[id] = model.histories.get(id, {}) | {number: messages}

    def _on_entry(self):
        rng, facts = self._rng, self._model.facts
        id, value = self._two_ids("entry")[0], self._text()
        action = rng.choices(["put", "expire", "delete", "commit", "vote"], [3, 2, 1, 2, 1])[0]
        if action == "put":
            facts["entry", id] = value
            return "put_entry", id, value, rng.choice([None, LASTING])
        if action == "expire":
            facts.pop(("entry", id), None)
            return "put_entry", id, value, FLEETING
        if action == "delete":
            facts.pop(("entry", id), None)
            return "delete_entry", id
        if action == "commit":
            facts["entry", id] = value
            facts["state", self.user] = facts.get(("state", self.user), {}) | {id: value}
            return "commit_state", id, value
        facts["votes", self.user] = facts.get(("votes", self.user), 0) + 1
        return ("vote",)

    def _on_shared(self):
        facts = self._model.facts
        facts["posts", self.user] = [*facts.get(("posts", self.user), []), len(self._steps)]
        return ("post",)
