import pytest

from tests.golden import addition_checks, checks, contents, frozen
from tests.golden.make import make
from tests.golden.reader import adapters
from tests.golden.reader.export import Export
from tests.golden.reader.store import Store, records_in


def test_what_lmstore_writes_today_is_as_the_docs_say_and_is_never_made_twice(tmp_path):
    folder, copy = tmp_path / "sample", tmp_path / "copy"
    make(folder)
    files = {path: path.read_bytes() for path in folder.rglob("*.gz")}

    with pytest.raises(SystemExit, match="frozen"):
        make(folder)
    assert {path: path.read_bytes() for path in folder.rglob("*.gz")} == files

    frozen.unpack(folder, copy)
    store, export = Store(records_in(copy)), Export((copy / "export.jsonl").read_bytes())
    for spaces in store.spaces, export.spaces:
        checks.assert_user_space(spaces[checks.USER])
        checks.assert_adapters(spaces)
    assert adapters.bundles(store.spaces[checks.BUNDLES]) == export.bundles == contents.BUNDLES
    for name in "plain", "encrypted":
        addition_checks.assert_store_and_replica(copy / name)
    addition_checks.assert_export((copy / "plain" / "export.jsonl").read_bytes())
