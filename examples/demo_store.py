"""Make a store of generated agent runs, to look at with `lmstore ui`.

Usage: python examples/demo_store.py STORE
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import struct
import zlib
from base64 import b64encode
from typing import Any

import lmstore
from lmstore.bench.workloads import Message, load_conversations, long_conversation
from lmstore.bundles import WriteSession

CALL_NUMBERS = itertools.count(1)

AREAS = (
    "accounts billing carts catalog coupons invoices orders refunds returns search shipping stock"
)
PARTS = "api cache config errors events forms jobs models queries retry schema signals views"
RETRY_SOURCE = """\
def send(request, attempts=3):
    for attempt in range(attempts):
        key = uuid4().hex
        try:
            return gateway.post(request, idempotency_key=key)
        except Timeout:
            sleep(2**attempt)"""
FAILED_TEST = """\
FAILED tests/test_retry.py::test_a_timeout_charges_once
  assert len(gateway.charges) == 1, found 2
1 failed, 41 passed in 2.31s"""


def user(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]


def reply(text: str, thinking: str = "") -> list[Message]:
    thought = [{"type": "thinking", "thinking": thinking}] if thinking else []
    return [{"role": "assistant", "content": [*thought, {"type": "text", "text": text}]}]


def tool(
    name: str, arguments: dict[str, Any], result: Any, thinking: str = "", failed: bool = False
) -> list[Message]:
    id = f"call-{next(CALL_NUMBERS)}"
    thought = [{"type": "thinking", "thinking": thinking}] if thinking else []
    call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed}
    return [
        {"role": "assistant", "content": [*thought, call]},
        {"role": "user", "content": [answer]},
    ]


def bar_chart(heights: list[int], height: int = 160) -> bytes:
    """Return a PNG."""
    blank, bar = b"\xf4\xf6\xfa", b"\x3b\x63\xd9"
    rows = b"".join(
        b"\0" + b"".join(blank * 6 + (bar if y < h else blank) * 22 + blank * 6 for h in heights)
        for y in reversed(range(height))
    )
    header = struct.pack(">IIBBBBB", 34 * len(heights), height, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def fix_a_bug(store: lmstore.Store) -> None:
    """A run that takes a wrong turn, goes back to a pinned checkpoint, and is forked for review."""
    session, checkpoints = "coder:double-charge", store.checkpoints

    def step(summary: str, messages: list[Message], **options: Any) -> str:
        store.entries.append(
            {"step": summary, "messages": len(messages)}, prefix=f"audit:{session}:"
        )
        return checkpoints.append(session, messages, summary=summary, **options)

    def edit(old: str, new: str, thinking: str) -> list[Message]:
        arguments = {"path": "billing/retry.py", "old": old, "new": new}
        return tool("edit_file", arguments, "Edited billing/retry.py", thinking)

    def plan(done: int, tests: str) -> dict[str, Any]:
        steps = ["find the cause", "fix it", "run the tests"]
        return {"done": steps[:done], "to_do": steps[done:], "tests": tests}

    task = "Some customers were charged twice during yesterday's gateway outage. Find out why."
    files = [f"{area}/{part}.py" for area in AREAS.split() for part in PARTS.split()]
    system = "You maintain a shop's backend. Its files are:\n" + "\n".join(files)
    step("The task", [{"role": "system", "content": system}, *user(task)], data=plan(0, "not run"))
    found = "billing/retry.py:5: return gateway.post(request, idempotency_key=key)"
    thinking = "Double charges in an outage point to retries. Where is the gateway called?"
    step("Search the code", tool("grep", {"pattern": "gateway.post"}, found, thinking))
    read = tool("read_file", {"path": "billing/retry.py"}, RETRY_SOURCE)
    cause = step("Read retry.py", read, data=plan(1, "not run"))
    checkpoints.pin(session, cause)

    step("Try longer waits", edit("2**attempt", "10 * 2**attempt", "The retry may come too soon."))
    failure = tool("run", {"command": "pytest -q"}, FAILED_TEST, failed=True)
    step("A test fails", failure, data=plan(1, "1 failed"))

    thinking = (
        "The key is made inside the loop, so the gateway takes each retry for a new charge. "
        "It has to be the same for every attempt."
    )
    step("Keep one key", edit("key = uuid4().hex", "key = request.id", thinking), parent=cause)
    tests = tool("run", {"command": "pytest -q"}, "42 passed in 2.28s")
    step("The tests pass", tests, data=plan(3, "42 passed"))
    answer = (
        "`send` made a new idempotency key for each attempt. When a charge went through but its "
        "answer timed out, the retry charged again. The key is now the request's id, and all 42 "
        "tests pass."
    )
    fixed = step("The answer", reply(answer))

    checkpoints.fork(session, fixed, "reviewer:double-charge")
    review = user("Review this change.") + reply("`request.id` is unique to an order. Approved.")
    checkpoints.append("reviewer:double-charge", review, summary="The review")
    store.sessions.save(session, {"branch": "fix-double-charge", "plan": plan(3, "42 passed")})

    transcript = "".join(json.dumps(each) + "\n" for each in checkpoints.messages(session))
    metadata = {"agent": "coder", "files_touched": ["billing/retry.py"]}
    store.bundles.write(
        WriteSession(
            "5f3a9c1e7b20",
            session,
            transcript=transcript.encode(),
            prompts=[task],
            metadata=metadata,
        )
    )


def chart_sales(store: lmstore.Store) -> None:
    orders = [52, 61, 58, 74, 90, 86, 113, 139]
    query = "SELECT week, count(*) FROM orders GROUP BY week ORDER BY week"
    png = b64encode(bar_chart(orders)).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png}}
    for messages in (
        user("How have orders moved over the last eight weeks?"),
        tool("sql", {"query": query}, json.dumps(orders), "Weekly counts first, then a chart."),
        tool("plot", {"kind": "bar", "y": "orders"}, [image]),
        reply("Orders rose from 52 a week to 139, with small dips in weeks 3 and 6."),
    ):
        store.checkpoints.append("analyst:weekly-orders", messages)
    store.entries.put("files/charts/weekly-orders.png", bar_chart(orders))
    store.entries.put("files/queries/weekly-orders.sql", query)


def answer_tickets(store: lmstore.Store) -> None:
    chance = random.Random(7)
    cases = [
        ("Where is order {}?", "in transit", "Order {} is on its way, and is due on Thursday."),
        ("Please cancel order {}.", "cancelled", "Order {} is cancelled, and nothing was charged."),
        ("I was charged twice for order {}.", "refunded", "The second charge on {} is refunded."),
    ]
    for ticket in range(4101, 4109):
        order, (question, status, answer) = chance.randrange(10_000, 99_999), chance.choice(cases)
        record = {"order": order, "status": status, "total": chance.randrange(900, 20_000) / 100}
        for messages in (
            user(question.format(order)),
            tool("handle_order", {"order": order}, record),
            reply(answer.format(order)),
        ):
            store.checkpoints.append(f"support:{ticket}", messages, metadata={"channel": "chat"})
        store.sessions.save(f"support:{ticket}", {"order": order, "is_resolved": True})
        store.entries.put(f"cache:orders:{order}", record)


def main() -> None:
    parser = argparse.ArgumentParser(description="Make a store of generated agent runs.")
    parser.add_argument("store", help="a path with nothing at it")
    location = parser.parse_args().store
    if os.path.lexists(location):
        parser.error(f"{location!r} already exists")
    with lmstore.open(location, durability="buffered") as store:
        for message in long_conversation(load_conversations(None)):  # As in demo.py.
            store.checkpoints.append("demo", [message])
        answer_tickets(store)
        chart_sales(store)
        fix_a_bug(store)


if __name__ == "__main__":
    main()
