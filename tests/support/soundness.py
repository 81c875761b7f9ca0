"""`verify()` without its child process, cheap enough for the end of every test."""

from lmstore.db.transaction import Snapshot
from lmstore.maintenance.audit import audit
from lmstore.maintenance.verification import verify_pages
from lmstore.store.kinds import indexers
from tests.support import internals
from tests.support.disk import open_pages


def _verify_files(directory, cipher):
    with open_pages(directory) as pages:
        return verify_pages(pages, indexers(), cipher)


def verify_here(store):
    """Return the report, or None for a store that ended with its closing."""
    engine = internals.engine(store)
    if internals.commit_queue(store).is_closed:
        return None
    internals.commit_queue(store).wait_for_buffered()
    if engine.directory:  # The read holds its pages.
        return engine.read(lambda _: _verify_files(engine.directory, engine.cipher))
    return engine.read_long(lambda rows: audit(Snapshot(rows), indexers()))


def assert_sound(store):
    if report := verify_here(store):
        assert not [str(problem) for problem in report.problems]
        assert report.unreachable_rows == 0, "rows were left behind with nothing to delete them"
