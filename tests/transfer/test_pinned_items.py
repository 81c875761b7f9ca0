"""An export, an import and a copy carry a checkpoint's pin from `walk` to `restore`."""

import pytest

from lmstore.extension.import_run import SourceError
from lmstore.maintenance.items import CheckpointItem
from lmstore.maintenance.restore import restore
from lmstore.maintenance.walker import walk
from lmstore.transfer import store_items
from tests.transfer.test_export import records_in, setting


@pytest.fixture
def source(memory, monkeypatch):
    """A store of three checkpoints, of which `walk` gives the second as pinned."""

    def walk_with_a_pin(*arguments, **options):
        for item in walk(*arguments, **options):
            is_second = isinstance(item, CheckpointItem) and item.message_count == 2
            yield item._replace(pinned=True) if is_second else item

    for number in range(3):
        memory.checkpoints.append("run", [number])
    monkeypatch.setattr(store_items, "walk", walk_with_a_pin)
    return memory


@pytest.fixture
def restored_pins(monkeypatch):
    def noting_pins(db, items, **options):
        items = list(items)
        pins.extend(item.pinned for item in items if isinstance(item, CheckpointItem))
        return restore(db, items, **options)

    pins = []
    monkeypatch.setattr(store_items, "restore", noting_pins)
    return pins


def test_only_a_pinned_checkpoints_line_has_the_field(source, exported):
    lines = records_in(exported(source))[1:-1]
    assert ["pinned" in line for line in lines] == [False, True, False]
    assert lines[1]["pinned"] is True


def test_an_import_reads_the_pin(source, store, exported, bring_in, restored_pins, notes):
    bring_in(store, exported(source, edit=setting(2, pinned=False)))
    assert (restored_pins, notes) == ([False, True, False], [])


def test_a_copy_carries_the_pin(source, store, copy, restored_pins):
    copy(source, store)
    assert restored_pins == [False, True, False]


@pytest.mark.parametrize("pinned", [1, 0, None, "true", []])
def test_a_pin_that_is_not_a_boolean_is_refused(source, store, exported, bring_in, pinned):
    with pytest.raises(SourceError, match="line 4: 'pinned' must be true or false"):
        bring_in(store, exported(source, edit=setting(4, pinned=pinned)))
    assert not store.checkpoints.list_sessions()
