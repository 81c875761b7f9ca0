import gzip

import pytest

from tests.golden import checks, contents
from tests.golden.make import make
from tests.golden.reader import adapters
from tests.golden.reader.export import Export
from tests.golden.reader.store import Store, records_in


def test_what_lmstore_writes_today_is_as_the_docs_say_and_is_never_made_twice(tmp_path):
    folder = tmp_path / "sample"
    make(folder)
    files = {path.stem: path.read_bytes() for path in folder.iterdir()}

    with pytest.raises(SystemExit, match="frozen"):
        make(folder)
    assert {path.stem: path.read_bytes() for path in folder.iterdir()} == files

    (tmp_path / "data.mdb").write_bytes(gzip.decompress(files["data.mdb"]))
    store, export = Store(records_in(tmp_path)), Export(gzip.decompress(files["export.jsonl"]))
    for spaces in store.spaces, export.spaces:
        checks.assert_user_space(spaces[checks.USER])
        checks.assert_adapters(spaces)
    assert adapters.bundles(store.spaces[checks.BUNDLES]) == export.bundles == contents.BUNDLES
