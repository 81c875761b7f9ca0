"""A numbered series of writes of every kind, and what a store must hold after any count of them."""

import random

import lmstore

_WINDOW = 6
STEPS_PER_FLUSH = 10


def _message(name, step, size=None):
    rng = random.Random(f"{name} {step}")
    return [step, rng.randbytes(size or rng.choice([20, 200, 900, 5000]))]


def _window(name, step):
    return [_message(name, step - 8 * age) for age in reversed(range(_WINDOW))]


def write(store, name, step):
    """Make one write. Large values are replaced, so that pages are freed and used again."""
    message = _message(name, step)
    match step % 8:
        case 0:
            return store.checkpoints.append(name, [message])
        case 1:
            return store.entries.append(message, prefix=f"{name}/log/")
        case 2:
            return store.checkpoints.put(f"{name}/window", _window(name, step))
        case 3:
            return store.sessions.save(name, {"saved": message})
        case 4:
            return store.entries.put(f"{name}/large", _message(name, step, 20_000))
        case 5:
            state = store.sessions.state(name)
            state["committed"] = message
            return store.sessions.commit(name, state)
    with store.batch() as batch:
        batch.checkpoints.append(name, [message])
        batch.entries.delete(f"{name}/large")
        batch.entries.append(message, prefix=f"{name}/log/")
        batch.sessions.save(name, {"saved": message})


def write_and_tell(store, name, steps, tell, needs_flush=False):
    """Call `tell` with the count of writes whenever that many are known to be safe.

    With `needs_flush`, a buffered write is safe only after a flush.
    """
    for step in steps:
        write(store, name, step)
        if store.durability.survives_process_loss or not needs_flush:
            tell(step + 1)
        elif step % STEPS_PER_FLUSH == STEPS_PER_FLUSH - 1:
            store.flush()
            tell(step + 1)


def open_and_write(directory, name, count):
    """Leave the store open, and its writes perhaps still queued."""
    store = lmstore.open(directory, durability="buffered")
    for step in range(count):
        write(store, name, step)


def _expected(name, count):
    def made(*kinds):
        return [step for step in range(count) if step % 8 in kinds]

    appended, puts, saves = made(0, 6, 7), made(2), made(3, 6, 7)
    state = {"saved": _message(name, saves[-1])} if saves else None
    if count % 8 == 6:
        state["committed"] = _message(name, count - 1)
    has_large = count % 8 in (5, 6)
    return {
        "appended": [_message(name, step) for step in appended],
        "checkpoints": [len(appended), len(puts)],
        "log": [_message(name, step) for step in made(1, 6, 7)],
        "window": _window(name, puts[-1]) if puts else [],
        "state": state,
        "large": _message(name, made(4)[-1], 20_000) if has_large else None,
    }


def _found(store, name):
    sessions = [name, f"{name}/window"]
    appended, window = map(store.checkpoints.get, sessions)
    return {
        "appended": appended.messages if appended else [],
        "checkpoints": [len(store.checkpoints.list(session)) for session in sessions],
        "log": [value for _, value in store.entries.scan(f"{name}/log/")],
        "window": window.messages if window else [],
        "state": store.sessions.load(name),
        "large": store.entries.load(f"{name}/large"),
    }


def count(store, name):
    """Return how many writes are stored, once sure that they are exactly the first so many."""
    found = _found(store, name)
    messages = [*found["appended"], *found["log"], *found["window"]]
    messages += [*(found["state"] or {}).values(), found["large"] or [-1]]
    stored = 1 + max(message[0] for message in messages)
    wrong = [part for part, value in _expected(name, stored).items() if found[part] != value]
    assert not wrong, f"{name} is not a whole prefix of {stored} writes"
    return stored
