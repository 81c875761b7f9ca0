"""An export, an import and a copy carry a checkpoint's pin."""

import pytest

from lmstore.extension.import_run import SourceError
from tests.support.soundness import verify_here
from tests.transfer.test_export import records_in, setting


@pytest.fixture
def source(memory):
    """A store of three checkpoints, of which the second is pinned."""
    ids = [memory.checkpoints.append("run", [number]) for number in range(3)]
    memory.checkpoints.pin("run", ids[1])
    return memory


def pins(store):
    return [info.pinned for info in store.checkpoints.list("run")]


def test_only_a_pinned_checkpoints_line_has_the_field(source, exported):
    lines = records_in(exported(source))[1:-1]
    assert [line.get("pinned") for line in lines] == [None, True, None]


def test_an_import_reads_the_pin(source, store, exported, bring_in, notes):
    bring_in(store, exported(source, edit=setting(2, pinned=False)))
    assert (pins(store), notes) == ([False, True, False], [])


def test_a_copy_carries_the_pin(source, store, copy):
    copy(source, store)
    assert pins(store) == [False, True, False]


def test_a_dependency_is_no_pin_and_outlasts_one(source, store, exported, bring_in):
    _, second, first = (info.id for info in source.checkpoints.list("run"))
    bring_in(store, exported(source, edit=setting(4, needs=[first, second])))
    assert pins(store) == [False, True, False]
    store.checkpoints.unpin("run", second)
    assert store.checkpoints.prune("run", keep_last=1) == 0 and verify_here(store).ok


@pytest.mark.parametrize("pinned", [1, 0, None, "true", []])
def test_a_pin_that_is_not_a_boolean_is_refused(source, store, exported, bring_in, pinned):
    with pytest.raises(SourceError, match="line 4: 'pinned' must be true or false"):
        bring_in(store, exported(source, edit=setting(4, pinned=pinned)))
    assert not store.checkpoints.list_sessions()
