import threading

import pytest

from lmstore.bundles import BundleBackend, register_backend
from tests.support import internals

pytest.register_assert_rewrite("lmstore.bundles.testing")


class Remote:
    """A place for bundles that a test can make fail or hang."""

    def __init__(self, location):
        self.location = location
        self.bundles = {}
        self.calls = []
        self.failure = None
        self.refused = set()
        self.answers = threading.Event()
        self.answers.set()
        self.connections = self.in_progress = self.most_in_progress = 0

    def call(self, bundle_id, bundle):
        self.in_progress += 1
        self.most_in_progress = max(self.most_in_progress, self.in_progress)
        self.calls.append(bundle_id)
        self.answers.wait()
        self.in_progress -= 1
        if self.failure or bundle_id in self.refused:
            raise self.failure or ValueError("refused")
        if bundle:
            self.bundles[bundle_id] = bundle
        else:
            self.bundles.pop(bundle_id, None)


class Connection(BundleBackend):
    def __init__(self, remote):
        self.remote = remote
        remote.connections += 1

    def save(self, bundle):
        self.remote.call(bundle.bundle_id, bundle)

    def delete(self, bundle_id):
        self.remote.call(bundle_id, None)

    def load(self, bundle_id):
        raise AssertionError("a mirror is never read")

    def ids(self):
        raise AssertionError("a mirror is never read")

    def close(self):
        self.remote.connections -= 1


@pytest.fixture
def own_registry(monkeypatch):
    internals.isolate_backend_registry(monkeypatch)


@pytest.fixture
def new_remote(own_registry, monkeypatch, open_store):
    """Return a function that makes a remote. Those that hang answer before the stores close."""
    monkeypatch.setattr(internals.settings, "mirror_interval", 0.02)
    monkeypatch.setattr(internals.settings, "mirror_first_backoff", 0.02)
    remotes = []

    def new_remote():
        remote = Remote(f"remote{len(remotes)}://ada@host/bundles")
        register_backend(f"remote{len(remotes)}", lambda location: Connection(remote))
        remotes.append(remote)
        return remote

    yield new_remote
    for remote in remotes:
        remote.answers.set()


@pytest.fixture
def remote(new_remote):
    return new_remote()
