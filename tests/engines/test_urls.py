"""What becomes of a URL before any server answers."""

import socket
import traceback
from pathlib import Path

import pytest

import lmstore
from lmstore.engines import shown
from tests.support.processes import run_python


@pytest.fixture
def place():
    """A port that is ours, and that nothing listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


def told_by(refusal):
    return "".join(traceback.format_exception(refusal.type, refusal.value, None)) + repr(
        refusal.value
    )


@pytest.mark.parametrize("scheme", ["postgresql", "postgres"])
def test_a_closed_port_is_named_without_the_password(place, scheme):
    with pytest.raises(lmstore.EngineError, match="refused") as refusal:
        lmstore.open(f"{scheme}://me:tiger@{place}/db?password=lily&schema=agents")

    assert f"{scheme}://me@{place}/db?schema=agents" in str(refusal.value)
    assert "tiger" not in told_by(refusal) and "lily" not in told_by(refusal)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:tiger@lily@{}/db", "percent-encode"),
        ("postgresql://me:tiger/lily@{}/db", "percent-encode"),
        ("postgresql://me:tiger?lily@{}/db", "percent-encode"),
        ("postgresql://me:tiger%lily@{}/db", "percent-encoded"),
        ("postgresql://me:tiger%00lily@{}/db", "forbidden value"),
        ("postgresql://me:tiger%fflily@{}/db", "UTF-8"),
        ("postgresql://me:tiger lily@{}/db", "spaces"),
        ("postgresql://me:tiger\0lily@{}/db", "unprintable"),
        ("postgresql://me:tiger@{}/db\n", "unprintable"),
        ("postgresql://{}/db?password=tiger&lily", "separator"),
        ("postgresql://{}/db?password=tiger&lily=1", "invalid URI query parameter"),
        ("postgresql://{}/db&password=tiger", "join options with &"),
        ("postgresql://{}/db;password=tiger", "join options with &"),
        ("postgresql://{}/db?schema=a?password=tiger", "join options with &"),
        ("postgresql://{}/db?schema=a;password=tiger", "join options with &"),
        ("postgresql://{}/db?timeout=5?password=tiger", "join options with &"),
        ("postgresql://me:tiger@{}/db?schema=a?sslmode=require", "join options with &"),
        ("postgresql://me:tiger@{}/db?schema=", "schema must be 1 to 63 bytes"),
        ("postgresql://me:tiger@{}/db?schema=" + "é" * 32, "schema must be 1 to 63 bytes"),
        ("postgresql://me:tiger@{}/db?schema=a%00b", "without NUL"),
        ("postgresql://me:tiger@{}/db?schema=$user", "stands for a role's"),
        ("postgresql://me:tiger@{}/db?schema=a&schema=b", "schema twice"),
        ("postgresql://me:tiger@{}/db?timeout=0", "timeout must be"),
        ("postgresql://me:tiger@{}/db?timeout=nan", "timeout must be"),
        ("postgresql://me:tiger@{}/db?pool_size=1", "pool_size must be"),
        ("postgresql+psycopg://me:tiger@{}/db", "must start with postgresql://"),
        ("mysql://me:tiger@{}/db", "no engine serves mysql://"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_no_password(place, url, cause):
    with pytest.raises(lmstore.InvalidArgumentError, match=cause) as refusal:
        lmstore.open(url.format(place))

    told = told_by(refusal) + shown(url.format(place))
    assert "tiger" not in told and "lily" not in told


def test_another_way_to_name_a_server_does_not_become_a_directory(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keywords = "host={} port={} password=tiger".format(*place.split(":"))
    reordered = " ".join(reversed(keywords.split()))

    for location in [Path(f"postgresql://me:tiger@{place}/db"), keywords, reordered]:
        with pytest.raises(lmstore.InvalidArgumentError, match="a str that starts with postgres"):
            lmstore.open(location)
        assert "tiger" not in shown(location)
    assert list(tmp_path.iterdir()) == []


def test_max_size_is_refused_rather_than_ignored(place):
    with pytest.raises(lmstore.InvalidArgumentError, match="max_size"):
        lmstore.open(f"postgresql://{place}/db", max_size=2**30)


def test_a_store_on_disk_imports_no_driver_and_a_url_names_the_extra(directory, place):
    program = """
        import sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            store.checkpoints.put("run", ["hello"])
        assert not [name for name in sys.modules if "psycopg" in name or "postgres" in name]
        sys.modules["psycopg"] = None
        try:
            lmstore.open(sys.argv[2])
        except lmstore.EngineError as error:
            print(error)
    """
    assert "lmstore[postgres]" in run_python(program, directory, f"postgresql://{place}/db")
