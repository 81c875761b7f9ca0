"""Run with `python -m pytest benchmarks`. `--help` lists the options under "lmstore benchmarks".

To add rows, add a `test_*.py` file here and use the `bench` fixture:

    def test_save(bench: Bench, messages: Conversation) -> None:
        def ours(lap: Lap) -> None:
            with lmstore.open(lap.folder) as store:     # an empty folder on the measured disk
                with lap.timed(operations=100):         # only this block counts
                    ...
                assert ...                              # check what was stored

        laps = bench.compare(
            Row("save", ours, at_least("SQLite", required=2, aim=4)),
            peers={"SQLite": sqlite, "RocksDB": rocksdb},
        )
        disk = {name: [lap.disk_bytes for lap in laps[name]] for name in laps}
        bench.record("save, disk", disk.pop("save"), disk)

- `bench.compare(*rows, peers, rounds=5)` runs each contender once a round, in turn. Rows that have
  the same peers share one call, and a test makes one call at most.
- `bench.compare_growth(row, trial, (small, large), noun)` compares `trial(size, lap)` with itself.
- `bench.record(row, ours, peers, *targets, unit="bytes")` takes any other cost, where less is
  better. For a fixed limit, name it as a peer: `{"8 MB": 8e6}` with `at_most("8 MB", 1)`.
- `for write in lap.each(writes)` adds the latency of single writes to the row.
- A peer imports its optional package inside its trial. If that is missing, the table says so.
- `bench.required_only` says whether building the data of other peers can be skipped.
- `conversations` and `messages` (the long conversation) follow `--transcripts`. `folder` lasts for
  one test and `module_folder` for one file, both on the measured disk.
- The file's name is its rows' topic, by which `tables.py` puts them in docs/benchmarks.md.
- Mark a row that takes long to build with `pytest.mark.scale`.

pytest-benchmark is given each test's first row, so `--benchmark-save` and `--benchmark-compare`
follow lmstore's own time from run to run. Never assert a speed.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.harness import Bench, OurClock
from benchmarks.report import Report
from lmstore.bench.rounds import scratch_folder
from lmstore.bench.workloads import (
    Conversation,
    TranscriptError,
    load_conversations,
    long_conversation,
)

BUILD = Path(__file__).parent.parent / "build"
CLOCK = OurClock()
CONVERSATIONS = pytest.StashKey[list[Conversation]]()
REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("lmstore benchmarks").addoption
    add("--transcripts", metavar="DIR", help="replay these .jsonl files, not generated messages")
    add("--rounds", metavar="N", type=int, help="run N rounds of every row, not five or more")
    add("--required-only", action="store_true", help="run only the peers that a target names")
    add("--disk", metavar="DIR", type=Path, default=BUILD, help="where the stores go (build/)")
    add(
        "--results",
        metavar="FILE",
        type=Path,
        default=BUILD / "benchmarks.json",
        help="where the JSON goes (build/benchmarks.json)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "scale: a row whose data takes long to build")
    config.option.benchmark_quiet = True  # The table of ratios replaces the plugin's own.
    if config.option.rounds is not None and config.option.rounds < 1:
        raise pytest.UsageError(f"--rounds must be 1 or more, not {config.option.rounds}")
    transcripts = config.option.transcripts or None
    try:
        conversations = config.stash[CONVERSATIONS] = load_conversations(transcripts)
    except TranscriptError as error:
        raise pytest.UsageError(f"--transcripts: {error}") from error
    config.stash[REPORT] = Report(
        f"{sum(map(len, conversations)):,} in {len(conversations):,} "
        f"{'transcripts' if transcripts else 'generated conversations'}, "
        f"{len(long_conversation(conversations)):,} of them in the long one"
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "bench" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.benchmark(timer=CLOCK.read))
            item.add_marker(pytest.mark.filterwarnings("ignore:Benchmark fixture was not used"))


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    report = config.stash[REPORT]
    if report.results:
        terminalreporter.section("lmstore beside its peers")
        for line in report.lines():
            terminalreporter.write_line(line)
        report.save(config.option.results)
        terminalreporter.write_line(f"Saved as {config.option.results}")


@pytest.fixture(scope="session")
def conversations(pytestconfig: pytest.Config) -> list[Conversation]:
    return pytestconfig.stash[CONVERSATIONS]


@pytest.fixture(scope="session")
def messages(conversations: list[Conversation]) -> Conversation:
    return long_conversation(conversations)


@pytest.fixture(scope="module")
def module_folder(pytestconfig: pytest.Config) -> Iterator[Path]:
    disk: Path = pytestconfig.option.disk.resolve()
    disk.mkdir(parents=True, exist_ok=True)
    with scratch_folder(disk) as path:
        yield path


@pytest.fixture
def folder(module_folder: Path) -> Iterator[Path]:
    with scratch_folder(module_folder) as path:
        yield path


@pytest.fixture
def bench(
    benchmark: BenchmarkFixture, request: pytest.FixtureRequest, module_folder: Path
) -> Bench:
    option, report = request.config.option, request.config.stash[REPORT]
    topic = request.path.stem.removeprefix("test_")
    return Bench(
        benchmark, CLOCK, report, topic, module_folder, option.rounds, option.required_only
    )
