import sys
from dataclasses import dataclass

import click
import pytest

import lmstore
from lmstore.cli.commands import ls
from tests.surface import promises, reference, walk

needs_every_framework = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="LangGraph and ADK need Python 3.11"
)
UPDATE = "run `python -m tests.surface`, and read the difference: it is a promise for good"


@needs_every_framework
def test_nothing_promised_is_removed_or_narrowed():
    assert promises.broken(promises.recorded(), promises.current()) == []


@needs_every_framework
def test_everything_public_is_recorded():
    assert promises.current() == promises.recorded(), f"make it private, or {UPDATE}"


@needs_every_framework
def test_the_api_reference_is_current():
    assert reference.render() == reference.PAGE.read_text("utf-8"), UPDATE


def test_the_async_faces_take_what_the_sync_ones_take():
    def calls(name):
        return {each.last: each.signature and each.signature.parameters for each in name.members}

    faces = {name.path: calls(name) for name in [*walk.collections(), *walk.exported_by("lmstore")]}

    for path in ["checkpoints", "sessions", "entries", "bundles"]:
        assert faces[f"store.aio.{path}"] == faces[f"store.{path}"]
    assert faces["lmstore.AsyncStore"] | {"aio": None} == faces["lmstore.Store"]
    assert faces["lmstore.NullEntries"] == faces["lmstore.EntryLog"] == faces["store.entries"]


def lines_of(value):
    return list(promises.lines_of(walk.describe("it", value)))


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda id, value=None, *, limit=20, reverse=False: 0, None),
        (lambda id="", value=None, *, limit=20: 0, None),
        (lambda id, value=None, limit=20: 0, None),
        (lambda id, value=None: 0, "it lost keyword:limit"),
        (lambda key, value=None, *, limit=20: 0, "it lost keyword:id"),
        (lambda id, /, value=None, *, limit=20: 0, "it lost keyword:id"),
        (lambda id, *, value=None, limit=20: 0, "it lost place:2=value"),
        (lambda id, new=0, value=None, *, limit=20: 0, "it lost place:2=value"),
        (lambda id, value=None, *, limit=50: 0, "it lost default:limit=20"),
        (lambda id, value=None, *, limit=20, prefix: 0, "it now needs:prefix"),
    ],
)
def test_a_signature_may_widen_but_not_narrow(changed, complaint):
    found = promises.broken(lines_of(lambda id, value=None, *, limit=20: 0), lines_of(changed))

    assert complaint in found if complaint else not found


def test_a_lost_base_field_or_method_is_noticed(monkeypatch):
    class NotFound(lmstore.LMStoreError):
        pass

    @dataclass
    class CheckpointInfo:
        __module__ = "lmstore"
        id: str

    state = lines_of(lmstore.SessionState)
    monkeypatch.delattr(lmstore.SessionState, "get_raw")

    assert promises.broken(state, lines_of(lmstore.SessionState)) == ["it.get_raw is gone"]
    assert promises.broken(lines_of(lmstore.NotFoundError), lines_of(NotFound)) == [
        "it lost is:LookupError"
    ]
    assert "it.size is gone" in promises.broken(
        lines_of(lmstore.CheckpointInfo), lines_of(CheckpointInfo)
    )


def test_an_attribute_that_is_public_by_accident_is_noticed(monkeypatch):
    def prepare(self):
        self.cache = {}

    monkeypatch.setattr(lmstore.Store, "_prepare", prepare, raising=False)

    assert "it.cache" in lines_of(lmstore.Store)


def test_a_lost_flag_or_a_new_required_one_is_noticed(monkeypatch):
    before = list(promises.command_lines("ls", ls.command))
    kept = [each for each in ls.command.params if "--json" not in each.opts]
    monkeypatch.setattr(ls.command, "params", [*kept, click.Option(["--why"], required=True)])

    after = list(promises.command_lines("ls", ls.command))

    assert promises.broken(before, after) == ["ls --json is gone", "ls now needs:--why"]
