"""The samples, as read from the docs alone, and that they have some of everything."""

import json
import re
from pathlib import Path

import msgpack
import pytest

from lmstore.codec import json_form
from lmstore.codec.shapes import Shape
from lmstore.codec.tags import Tag
from lmstore.engines.base import TABLES
from tests.golden import addition_checks, checks, contents, frozen
from tests.golden.frozen import content_of, frozen_records, frozen_store
from tests.golden.reader import adapters
from tests.golden.reader.export import Export, tag_of
from tests.golden.reader.store import MAIN
from tests.golden.reader.values import Instance
from tests.support.internals import Space
from tests.support.sameness import assert_same

each_format = pytest.mark.parametrize("sample", [frozen.FORMAT_1, frozen.FORMAT_2])


@each_format
def test_the_store_holds_what_it_was_given(sample):
    spaces = frozen_store(sample).spaces

    checks.assert_user_space(spaces[checks.USER])
    checks.assert_adapters(spaces)
    assert adapters.bundles(spaces[checks.BUNDLES]) == contents.BUNDLES
    adapters.check_thread_lists(frozen_store(sample))


@pytest.mark.parametrize("sample", [frozen.PLAIN, frozen.ENCRYPTED])
def test_the_stores_with_the_additions_and_their_replicas_hold_what_they_were_given(
    sample, tmp_path
):
    frozen.unpack(sample, tmp_path)

    addition_checks.assert_store_and_replica(tmp_path)


def test_the_export_of_the_additions_holds_what_they_were_given():
    addition_checks.assert_export(content_of("export.jsonl", frozen.PLAIN))


@each_format
def test_the_export_holds_what_the_store_does(sample):
    store, export = frozen_store(sample), Export(content_of("export.jsonl", sample))

    for space in range(checks.BUNDLES):
        assert_same(export.spaces[space], store.spaces[space])
    assert export.bundles == contents.BUNDLES
    assert export.counter == store.counter


def test_the_reader_shares_no_code_with_lmstore():
    sources = [path.read_text("utf-8") for path in Path(adapters.__file__).parent.glob("*.py")]
    imported = re.findall(r"^ *(?:from|import) (\w+)", "\n".join(sources), re.M)

    assert "lmdb" in imported and not {"lmstore", "tests"} & set(imported)


def test_the_store_has_every_table_space_and_layout():
    store = frozen_store()

    assert frozen_records().keys() == {MAIN, *TABLES}
    assert set(store.spaces) == {
        ord(space) for name, space in vars(Space).items() if name.isupper()
    }
    assert checks.missing_layouts(store) == []


def test_the_store_has_every_tag_and_kind_of_class():
    store, tags = frozen_store(), set()
    options = {
        "unicode_errors": "surrogatepass",
        "object_pairs_hook": list,
        "strict_map_key": False,
    }
    for name, body in store.tables["entries"].items():
        if name[0] == checks.USER and body[8] != 0xC1:
            msgpack.unpackb(body[8:], ext_hook=lambda tag, _: tags.add(tag), **options)
    values = [entry.value for entry in store.spaces[checks.USER].entries.values()]

    assert tags == set(Tag)
    assert {value.kind for value in values if isinstance(value, Instance)} == {
        None,
        *(shape.kind for shape in Shape.__subclasses__()),
    }


def test_the_export_has_every_tag_and_every_step_of_an_edit():
    tags, steps = set(), set()

    def note(members):
        tags.add(tag_of(members))
        for edit in members.get("$edit", []), members.get("edit", []):
            steps.update(key for step in edit for key in step)
        return members

    for line in content_of("export.jsonl").splitlines():
        json.loads(line, object_hook=note)

    assert tags == {None, "$same", "$edit", "$utf8", "$base64", *json_form._READERS}
    assert steps == {"copy", "add", "index", "edit", "key", "set", "remove", "at"}
