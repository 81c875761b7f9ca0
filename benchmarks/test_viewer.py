"""The viewer's pages on a large store, beside the same pages on a hundredth of it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import pytest

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation, generate_messages
from lmstore.viewer.query import view_of
from lmstore.viewer.server import Server

ENTRIES, SESSIONS, MESSAGES = 1_000_000, 100_000, 50_000
DIVISORS, FOLDERS, REPEATS = (1, 100), 100, 3
LONG = {"kind": "checkpoints", "id": "long"}

Get = Callable[..., Any]


def chat(number: int) -> Conversation:
    return [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": f"Hi, {number}"}]


@pytest.fixture(scope="module")
def stores(module_folder: Path) -> Path:
    """The long conversation has the same last messages at both sizes."""
    folder, repeated = module_folder, list(islice(generate_messages(), 500))
    for divisor in DIVISORS:
        with lmstore.open(folder / str(divisor), durability="buffered") as store:
            for number in range(FOLDERS):
                values = range(ENTRIES // divisor // FOLDERS)
                store.entries.extend(values, prefix=f"log-{number:02}:")
            for number in range(SESSIONS // divisor):
                store.checkpoints.append(f"chat-{number}", chat(number))
            for message in islice(cycle(repeated), MESSAGES // divisor):
                store.checkpoints.append("long", [message])
    return folder


@contextmanager
def viewing(location: Path) -> Iterator[Get]:
    with lmstore.open(location, readonly=True) as store:
        server = Server(store, 0)
        (thread := threading.Thread(target=server.run)).start()
        link = urlsplit(server.link)
        headers = {"Authorization": f"Bearer {link.fragment.removeprefix('token=')}"}

        def get(endpoint: str, **parameters: object) -> Any:
            connection.request("GET", f"/api/{endpoint}?{urlencode(parameters)}", headers=headers)
            response = connection.getresponse()
            assert response.status == 200
            return json.load(response)

        try:
            with closing(HTTPConnection(link.netloc)) as connection:
                yield get
        finally:
            server.should_exit = True
            thread.join()


def compare(
    bench: Bench, name: str, folder: Path, show: Callable[[Get, int], None], bound: float | None = 2
) -> None:
    def trial(get: Get, divisor: int, lap: Lap) -> None:
        for _ in range(REPEATS):
            with lap.timed():
                show(get, divisor)

    target = at_most("a hundredth of the store", bound)
    with viewing(folder / "1") as large, viewing(folder / "100") as small:
        row = Row(name, partial(trial, large, 1), target)
        bench.compare(row, peers={target.against: partial(trial, small, 100)}, rounds=7)


def first_page(get: Get, divisor: int) -> None:
    get("store")
    rows = get("conversations")["rows"]
    assert len(rows) == 30
    assert f"Hi, {SESSIONS // divisor - 1}" in [row["last"]["text"] for row in rows[:2]]


def test_first_page(bench: Bench, stores: Path) -> None:
    compare(bench, "the viewer's first page", stores, first_page)


def test_last_page_of_a_conversation(bench: Bench, stores: Path) -> None:
    def show(get: Get, divisor: int) -> None:
        get("status", **LONG)
        get("forks", **LONG)
        assert get("messages", **LONG, count=40)["start"] == MESSAGES // divisor - 40
        assert get("history", **LONG)["rows"][0]["number"] == MESSAGES // divisor

    compare(bench, "a conversation's last page, with its history", stores, show)


def test_folders(bench: Bench, stores: Path) -> None:
    def show(get: Get, divisor: int) -> None:
        assert len(get("folder", kind="entries")["rows"]) == FOLDERS
        assert len(get("folder", kind="entries", prefix="log-50:")["rows"]) == 100

    compare(bench, "the entries' folders, and a page of one", stores, show)


def test_first_page_of_logs(bench: Bench, folder: Path) -> None:
    for divisor in DIVISORS:
        with lmstore.open(folder / str(divisor), durability="buffered") as store:
            view: Any = view_of(store, "openai-agents")
            for number in range(SESSIONS // divisor):
                view.db.write(view.logs.append(f"chat-{number}", chat(number)))
    compare(bench, "the first page, of the Agents SDK's sessions", folder, first_page, None)
