"""Stores that are live, huge, empty, damaged or hostile."""

import select
import socket
from base64 import b64encode

import pytest
from playwright.sync_api import expect

import lmstore
from lmstore.checkpoints import schema
from lmstore.engines.base import Table
from tests.support.damage import flip_row, object_id_of
from tests.support.replicas import ship, ship_only_when_told
from tests.support.viewer import PNG, serving

RUN = {"kind": "checkpoints", "id": "run"}


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def numbered(start, stop):
    return said(*(f"Message {number}." for number in range(start, stop)))


def message(page, number):
    return page.get_by_text(f"Message {number}.")


def scroll_to(page, top):
    page.locator("[role=log]").evaluate("(it, top) => { it.scrollTop = top }", top)


def test_a_conversation_opens_at_its_end_and_loads_as_it_is_scrolled(store, viewer, page, visit):
    store.checkpoints.append("run", numbered(0, 5000))
    visit(viewer, "conversation", **RUN)
    expect(message(page, 4999)).to_be_in_viewport()

    for first in range(4960, 4760, -40):
        scroll_to(page, 0)
        expect(message(page, first - 40)).to_be_attached()
        expect(message(page, first)).to_be_in_viewport()
    expect(page.locator(".message")).to_have_count(200)

    page.get_by_text("↑ Start").click()
    expect(message(page, 0)).to_be_in_viewport()
    scroll_to(page, 10**6)
    expect(message(page, 79)).to_be_attached()
    expect(message(page, 39)).to_be_in_viewport()


def test_a_live_run_is_followed_until_it_is_deleted(store, viewer, page, visit):
    store.checkpoints.append("run", numbered(0, 30))
    visit(viewer, "conversation", **RUN)
    expect(message(page, 29)).to_be_in_viewport()

    store.checkpoints.append("run", numbered(30, 31))
    expect(message(page, 30)).to_be_in_viewport()
    expect(page.locator(".checkpoint[aria-current=true]")).to_contain_text("#2")

    scroll_to(page, 0)
    store.checkpoints.put("run", [*said("Edited."), *numbered(1, 32)])
    expect(message(page, 31)).to_be_attached()
    expect(page.get_by_text("Edited.")).to_be_in_viewport()

    scroll_to(page, 10**6)
    store.checkpoints.append("run", numbered(32, 500))
    expect(message(page, 499)).to_be_in_viewport()
    store.checkpoints.put("run", numbered(0, 2))
    expect(page.locator(".message")).to_have_count(2)

    store.checkpoints.delete_session("run")
    expect(page.get_by_role("alert")).to_contain_text("It may have been deleted")
    expect(page.locator(".checkpoint")).to_have_count(0)


def test_a_50_mb_message_is_cut_short(store, viewer, page, visit):
    store.checkpoints.append("run", said("x" * 50_000_000))
    visit(viewer, "conversation", **RUN)

    page.get_by_role("button", name="49,997,000 characters left").click()

    expect(page.get_by_role("button", name="49,947,000 characters left")).to_be_focused()
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save all").click()
    assert saving.value.path().stat().st_size == 50_000_000


def test_100_000_checkpoints_are_cut_short(store, viewer, page, visit):
    for number in range(100_000):
        store.checkpoints.append("run", [number])
    visit(viewer, "conversation", **RUN)
    expect(page.locator(".checkpoint")).to_have_count(100)

    page.get_by_text("Show older").click()
    expect(page.locator(".checkpoint")).to_have_count(200)
    page.get_by_label("Go to a checkpoint").fill("777")
    page.keyboard.press("Enter")

    expect(page.locator(".checkpoint[aria-current=true]")).to_contain_text("#777")
    expect(page.locator(".message.added .parts")).to_have_text("776")
    page.get_by_text("Show newer").click()
    expect(page.locator(".checkpoint").first).to_contain_text("#877")


def test_pruned_checkpoints_leave_the_history_however_much_of_it_is_shown(
    store, viewer, page, visit
):
    for number in range(120):
        store.checkpoints.append("run", [number])
    visit(viewer, "conversation", **RUN)
    page.get_by_text("Show older").click()
    expect(page.locator(".checkpoint")).to_have_count(120)

    store.checkpoints.prune("run", keep_last=110)
    expect(page.locator(".checkpoint")).to_have_count(110)


def test_an_id_hides_nothing_and_text_keeps_its_direction(store, viewer, page, visit):
    store.checkpoints.append("../50%2F \0\u202etxt", said("שלום!", "\ud83d"))
    visit(viewer)

    page.get_by_text(r"../50%2F \u0000\u202etxt").click()

    expect(page.locator("h1")).to_have_text(r"../50%2F \u0000\u202etxt")
    expect(page.locator(".prose").first).to_have_css("unicode-bidi", "plaintext")


def test_a_long_folder_and_a_long_value_show_more(store, viewer, page, visit):
    with store.batch() as batch:
        for number in range(150):
            batch.entries.put(f"{number:03}", list(range(70)))
    visit(viewer, "folder", kind="entries")

    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".row")).to_have_count(150)
    page.locator(".row").last.click()
    page.get_by_role("button", name="20 left").click()
    expect(page.locator(".field")).to_have_count(70)


def test_the_replicas_lag(viewer, directory, tmp_path, page, visit, monkeypatch):
    ship_only_when_told(monkeypatch)
    with lmstore.open(directory, replica=(tmp_path / "replica").as_uri()) as store:
        ship(store)
        for number in range(2):
            store.entries.put("note", number)
        visit(viewer, "overview")
        expect(page.locator(".card", has_text="Replica")).to_contain_text("2 commits behind")


def test_an_empty_store_says_so(viewer, page, visit):
    for view, parameters, text in [
        ("overview", {}, "The store is empty"),
        ("folder", {"kind": "sessions"}, "No session states in this store"),
        ("item", {"kind": "entries", "id": "note"}, "There is no entry 'note'"),
        ("conversation", {"kind": "constructor"}, "Kind must be one of"),
        ("elsewhere", {}, "There is no such page"),
        ("", {"q": "needle"}, "Nothing matches"),
        ("", {}, "No conversations yet"),
    ]:
        visit(viewer, view, **parameters)
        expect(page.locator(".notice")).to_contain_text(text)


def test_damage_is_told(store, viewer, page, visit):
    for id in "run", "sound":
        store.checkpoints.append(id, said("Hello"))
    flip_row(store, Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id_of(store, "run")))
    visit(viewer)

    expect(page.locator(".row", has_text="sound")).to_contain_text("Hello")
    page.locator(".row", has_text="damaged").click()
    expect(page.locator(".pane").get_by_role("alert")).to_contain_text("lmstore verify")


@pytest.fixture
def bait():
    """A URL on this machine, to which nothing may connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        assert select.select([listener], [], [], 0.1)[0] == []


def test_stored_text_stays_text(store, viewer, page, visit, bait):
    id = f'"><img src="{bait}" onerror="document.title=1">#&id=x'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{bait}"/></svg>'
    text = f"{id} <script>fetch('{bait}')</script> {svg} ![x]({bait}) <a href='{bait}'>x</a>"
    blocks = [
        {"type": "text", "text": text},
        {"type": "thinking", "thinking": text},
        {"type": "tool_use", "id": text, "name": text, "input": {text: text}},
        {"type": "image_url", "image_url": {"url": bait}},
        {
            "type": "image",
            "source": {"media_type": "image/svg+xml", "data": b64encode(svg.encode())},
        },
        {"type": "image", "source": {"data": PNG[:8] + svg.encode()}},
    ]
    messages = [{"role": text, "name": text, "content": blocks}]
    store.checkpoints.append(id, messages, data={text: svg.encode()}, summary=text)
    store.entries.put(id, text)
    conversation = {"kind": "checkpoints", "id": id}
    foreign = "main :is(script, img[src], image, iframe, a[href]:not([href^='#/']))"

    for view, parameters, selector in [
        ("", {}, ".row"),
        ("", {"q": "<img"}, ".excerpt"),
        ("overview", {}, "table:has(.kind)"),
        ("folder", {"kind": "entries", "prefix": id}, ".row"),
        ("item", {"kind": "entries", "id": id}, ".card"),
        ("conversation", {**conversation, "tab": "state"}, ".card"),
        ("conversation", {**conversation, "tab": "changes"}, ".change"),
        ("conversation", conversation, ".transcript"),
    ]:
        visit(viewer, view, **parameters)
        expect(page.locator(selector).first).to_contain_text('"><img src="http')
        expect(page.locator(foreign)).to_have_count(0)
    expect(page.locator(".prose").first).to_have_text(text)
    expect(page.locator(".attachment")).to_contain_text([bait, "svg", "cannot be read"])
    assert page.title().startswith(id)


def test_loading_a_stopped_viewer_and_an_old_token_are_told(store, page, visit):
    store.checkpoints.append("run", said("Hello"))
    held, alert = [], page.locator(".pane").get_by_role("alert")
    with serving(store) as viewer:
        visit(viewer)
        page.route("**/api/messages?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/api/messages?*"):
            visit(viewer, "conversation", **RUN)
        expect(page.get_by_role("log")).to_have_text("Loading…")
        held[0].continue_()
        expect(page.get_by_role("log")).to_contain_text("Hello")
    expect(alert).to_contain_text("The viewer does not answer")

    with serving(store, viewer.port) as restarted:
        expect(alert).to_contain_text("Open the link that lmstore ui printed")
        page.goto(restarted.link)
        expect(page.locator(".row")).to_contain_text("Hello")
