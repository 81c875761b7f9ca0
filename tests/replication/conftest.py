"""These tests use file:// URLs. With WEED naming seaweedfs's program, they use a server instead."""

import itertools
import os

import pytest

import lmstore
from tests.support import internals, replicas


def pytest_collection_modifyitems(config, items):
    has_server = bool(os.environ.get("WEED"))

    def is_for_the_other_run(item):
        if has_server:
            return item.get_closest_marker("needs_no_server")
        return "s3_server" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if is_for_the_other_run(item)])
    items[:] = itertools.filterfalse(is_for_the_other_run, items)
    if has_server:  # A server that has been killed takes no write for 20 s.
        items.sort(key=lambda item: item.name == "test_the_server_is_killed")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = replicas.S3Server(os.environ["WEED"], tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            server.make_bucket()
            yield server
        finally:
            server.kill()


@pytest.fixture
def host(request, tmp_path):
    if os.environ.get("WEED"):
        return request.getfixturevalue("s3_server")
    return replicas.Folder(tmp_path / "bucket")


@pytest.fixture
def url(host):
    return host.url("replica")


@pytest.fixture(params=[None, bytes(range(32))], ids=["plain", "encrypted"])
def key(request):
    return request.param


@pytest.fixture(autouse=True)
def quiet_background(monkeypatch):
    """No row changes and nothing is shipped, unless the test asks for it."""
    replicas.ship_only_when_told(monkeypatch)
    internals.postpone_follow_ups(monkeypatch)
    monkeypatch.setattr(internals.settings, "journal_size", 2**16)


@pytest.fixture
def restored(url, tmp_path, open_store):
    numbers = itertools.count()

    def restored(key=None, **options):
        path = tmp_path / f"restored-{next(numbers)}"
        lmstore.restore(url, path, key=key, **options)
        return open_store(path, key=key)

    return restored
