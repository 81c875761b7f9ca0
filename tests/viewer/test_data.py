"""What the viewer's endpoints give, on every engine."""

import os
from base64 import b64encode, urlsafe_b64encode
from datetime import date

import pytest

from lmstore.checkpoints import schema
from lmstore.engines.base import Table
from lmstore.viewer.query import view_of
from tests.support.damage import flip_row, object_id_of
from tests.support.viewer import PNG

RUN = {"kind": "checkpoints", "id": "run"}


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def texts(messages):
    return [message["children"][1]["text"] for message in messages]


def add_items(store, session_id, items):
    """Write as the Agents SDK's session does, which is slow to import."""
    view = view_of(store, "openai-agents")
    view.db.write(view.logs.append(session_id, items))


def test_conversations_of_all_kinds_come_newest_first_in_pages(store, viewer):
    ids = [f"{'ab'[number % 2]}{number * 7 % 45}" for number in range(45)]
    for number, id in enumerate(ids):
        if number % 3:
            store.checkpoints.append(id, said("first", id))
        else:
            add_items(store, id, said("first", id))

    pages = list(viewer.pages("conversations"))

    assert list(map(len, pages)) == [30, 15]
    assert [(row["id"], row["last"]["text"]) for page in pages for row in page] == [
        (id, id) for id in ids[::-1]
    ]
    (narrowed,) = viewer.pages("conversations", kind="openai-agents", prefix="a")
    assert [row["id"] for row in narrowed] == ids[::6][::-1]


def test_any_window_of_messages_is_the_slice_of_them(store, viewer):
    everything = list(map(str, range(250)))
    store.checkpoints.append("run", said(*everything[:5]))
    store.checkpoints.append("run", said(*everything[5:]))
    add_items(store, "run", said(*everything))

    for kind in "checkpoints", "openai-agents":
        for asked, start, stop in [
            ({"count": 3}, 247, 250),
            ({"start": 0, "count": 999}, 0, 200),
            ({"start": 248, "count": 9}, 248, 250),
            ({"start": 300, "count": 9}, 250, 250),
        ]:
            page = viewer.get("messages", kind=kind, id="run", **asked)
            assert (page["start"], page["total"]) == (start, 250)
            assert texts(page["messages"]) == everything[start:stop]
    assert texts(viewer.get("messages", **RUN, checkpoint=1, count=2)["messages"]) == ["3", "4"]


def test_a_large_value_is_cut_short_and_all_of_it_can_be_reached(store, viewer):
    text = "é😀" * 60_000 + "needle"
    wide = {f"key {number}": ["x" * 5000] * 60 for number in range(60)}
    store.checkpoints.append("run", said(text), data=wide)

    (message,) = viewer.get("messages", **RUN)["messages"]
    piece = message["children"][1]
    place, whole = {**RUN, "root": "messages", "path": piece["path"]}, piece["text"]
    assert len(whole) == 3000
    while piece["stop"] < piece["size"]:
        piece = viewer.get("node", **place, start=piece["stop"])
        whole += piece["text"]
    assert whole == text == viewer.ask("bytes", **place).body.decode()
    assert texts(viewer.get("messages", **RUN, q="NEEDLE")["messages"]) == [text[-306:]]

    assert len(viewer.ask("node", **RUN, root="state").body) < 30_000
    rest = viewer.get("node", **RUN, root="state", path="0", start=50)["children"]
    assert [child["key"] for child in rest] == list(wide)[50:]


def test_any_stored_value_is_shown(store, viewer):
    value = {1: 10**5000, "\ud800": float("nan"), (2, 3): {date(2020, 1, 2)}, "raw": b"\0\xff"}
    store.entries.put("odd", value)

    (node,) = viewer.get("node", kind="entries", id="odd", root="state")["children"]

    fields = {child["key"]: child for child in node["children"]}
    assert fields["1"]["text"] == hex(10**5000)[:3000]
    assert fields["\ud800"]["text"] == "nan"
    assert fields["(2, 3)"]["children"][0]["text"] == "2020-01-02"
    assert fields["raw"]["text"] == "00 ff "


def test_only_stored_raster_data_is_an_image(store, viewer):
    standard, safe = b64encode(PNG).decode(), urlsafe_b64encode(PNG).decode().rstrip("=")
    svg = b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    images = [
        {"type": "image", "source": {"media_type": "text/html", "data": standard}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{standard}"}},
        {"inline_data": {"mime_type": "image/png", "data": safe}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"kind": "binary", "media_type": "image/png", "data": safe},
        {"type": "data", "uri": f"data:image/png;base64,{standard}"},
    ]
    others = [
        {"type": "image", "source": {"media_type": "image/png", "data": svg}},
        {"type": "image_url", "image_url": {"url": f"data:image/svg+xml;base64,{svg}"}},
        {"type": "image_url", "image_url": {"url": f"{viewer.base}picture.png"}},
    ]
    store.checkpoints.append("run", said(images + others))

    _, *parts = viewer.get("messages", **RUN)["messages"][0]["children"]

    assert [part.get("media_type") for part in parts] == ["image/png"] * 6 + [None] * 3
    for part in parts[:6]:
        reply = viewer.ask("bytes", **RUN, root="messages", path=part["path"])
        assert (reply.body, reply.headers["content-type"]) == (PNG, "application/octet-stream")


def test_a_history_has_its_branches_pins_and_forks(store, viewer):
    checkpoints = store.checkpoints
    ids = [checkpoints.append("run", said(os.urandom(3000).hex())) for _ in range(3)]
    checkpoints.append("run", said("again"), parent=ids[0])
    checkpoints.pin("run", ids[1])
    checkpoints.fork("run", ids[1], "copy")
    checkpoints.append("copy", said("more"))

    def tree(id):
        rows = viewer.get("history", kind="checkpoints", id=id)["rows"]
        return [(row["number"], row["parent"], *row["marks"]) for row in rows]

    pin = {"name": "pinned", "value": None}
    assert tree("run") == [(4, 1), (3, 2), (2, 1, pin), (1, None)]
    assert tree("copy") == [(2, 1), (1, None, {"name": "fork", "value": "run"})]
    assert viewer.get("forks", **RUN) == [{"parent": 2, "id": "copy"}]
    assert viewer.get("forks", kind="checkpoints", id="copy") == []
    checkpoints.delete_session("run")
    assert tree("copy") == [(2, 1), (1, None)]


def test_a_long_history_comes_in_pages(store, viewer):
    with store.batch() as batch:
        for number in range(130):
            batch.checkpoints.append("run", [number])

    def numbers(page):
        return page["rows"][0]["number"], page["rows"][-1]["number"], page["has_older"]

    assert numbers(first := viewer.get("history", **RUN)) == (130, 31, True)
    assert numbers(viewer.get("history", **RUN, before=first["rows"][-1]["id"])) == (30, 1, False)
    assert numbers(viewer.get("history", **RUN, checkpoint=7)) == (57, 1, False)


def test_a_step_is_compared_with_its_parent(store, viewer):
    first = store.checkpoints.put("run", said("a", "b"), data={"n": 1, "todo": ["x"], "old": 0})
    store.checkpoints.put("run", said("elsewhere"))
    data = {"n": True, "todo": ["x", "y"]}
    store.checkpoints.put("run", said("a", "B", "c"), data=data, parent=first)

    node = viewer.get("node", **RUN, root="changes")

    removed, added, *values = node["children"]
    assert (texts(removed["children"]), texts(added["children"])) == (["b"], ["B", "c"])
    assert [(value["sign"], value["key"], value["text"]) for value in values] == [
        ("removed", "data.n", "1"),
        ("added", "data.n", "True"),
        ("added", "data.todo[1]", "y"),
        ("removed", "data.old", "0"),
    ]
    store.checkpoints.prune("run", keep_last=1)
    assert "parent is gone" in viewer.get("node", 404, **RUN, root="changes")["message"]


def test_folders_end_at_a_colon_or_a_slash(store, viewer):
    names = sorted(f"{number}{':/x'[number % 3]}" for number in range(120))
    with store.batch() as batch:
        for name in names:
            for rest in [""] if name.endswith("x") else ["", "a:b", "\U0010ffff!"]:
                batch.entries.put(f"top/{name}{rest}", 1)

    def listed(prefix):
        pages = viewer.pages("folder", kind="entries", prefix=prefix)
        return [row.get("folder") or row["id"] for page in pages for row in page]

    assert listed("") == ["top/"]
    assert listed("top/") == [f"top/{name}" for name in names]
    assert listed("top/0:") == ["top/0:", "top/0:a:", "top/0:\U0010ffff!"]


def test_a_search_comes_in_pages(store, viewer):
    store.checkpoints.append("run", said(*["a Needle"] * 105, "hay"))
    store.entries.put("note", "needle")

    found = [
        (row["id"], row["index"]) for page in viewer.pages("search", q="needle") for row in page
    ]

    assert found == [*(("run", index) for index in range(105)), ("note", None)]
    assert [row["id"] for row in viewer.get("search", q="needle", case="on")["rows"]] == ["note"]


def test_a_match_is_given_as_it_is_stored(store, viewer):
    store.entries.put("note", "Die Straße ist gesperrt.")
    assert [row["matched"] for row in viewer.get("search", q="STRASSE")["rows"]] == ["Straße"]


def test_the_overview_counts_whole_states(store, viewer):
    for number in range(3):
        store.checkpoints.append("run", said("x" * 100), data=number)
    store.entries.put("note", 1)

    stats = viewer.get("stats")

    assert [tuple(kind.values()) for kind in stats["kinds"]] == [
        ("checkpoints", 1, 3),
        ("entries", 1, None),
    ]
    assert [(session["kind"], session["id"]) for session in stats["largest"]] == [
        tuple(RUN.values())
    ]
    assert viewer.get("whole-size") == {
        "bytes": sum(it.size for it in store.checkpoints.list("run"))
    }


@pytest.mark.damages_store
def test_a_damaged_session_hides_no_other(store, viewer):
    for id in "run", "sound":
        store.checkpoints.append(id, said("Hello"))
    flip_row(store, Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id_of(store, "run")))

    rows = viewer.get("conversations")["rows"]

    assert {row["id"]: "is_damaged" in row for row in rows} == {"run": True, "sound": False}
    assert viewer.get("messages", 500, **RUN)["problem"] == "damaged"
    found = viewer.get("search", q="Hello")
    assert ([row["id"] for row in found["rows"]], "'run'" in found["damage"]) == (["sound"], True)
