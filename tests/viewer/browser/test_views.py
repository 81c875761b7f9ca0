"""Each view, on the demo's store and the frameworks' runs."""

import re

import pytest
from playwright.sync_api import expect

CODER = {"kind": "checkpoints", "id": "coder:double-charge"}
THREAD = {"kind": "langgraph", "id": "trip"}


def link(page, name):
    return page.locator("a[href]", has_text=name).first


def checkpoint(page, number):
    return page.locator(".checkpoint", has=page.get_by_text(f"#{number}", exact=True))


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        *((kind, "") for kind in ["langgraph", "openai-agents", "adk"]),
        *(("checkpoints", prefix) for prefix in ["claude", "pydantic", "strands", "agent-fr"]),
    ],
)
def test_a_frameworks_run_reads_as_a_conversation(demo, page, visit, kind, prefix):
    rows = demo.get("conversations", kind=kind, prefix=prefix)["rows"]
    id = next(row["id"] for row in rows if row["last"] and "It snows." in row["last"]["text"])
    visit(demo, "conversation", kind=kind, id=id)

    expect(page.locator(".message.user").first).to_contain_text("What is the weather in Oslo?")
    exchange = page.locator(".message.assistant .exchange").first
    expect(exchange.locator(".call")).to_have_text(re.compile("weather.*city.*Oslo"))
    expect(exchange.locator(".result")).to_contain_text("Snow in Oslo")
    expect(page.locator(".message.assistant").last).to_contain_text("It snows.")
    if kind in ("langgraph", "adk"):
        expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 1)


def test_thinking_an_image_and_the_stored_form(demo, page, visit):
    visit(demo, "conversation", kind="checkpoints", id="analyst:weekly-orders")

    expect(page.locator(".thinking")).to_contain_text("Weekly counts first")
    expect(page.locator(".result img")).to_have_js_property("naturalWidth", 272)
    page.get_by_role("button", name="#3").click()
    expect(page.locator(".result .stored")).to_contain_text("tool_use_id")


def test_the_list_is_filtered_and_searched(demo, page, visit):
    visit(demo)
    page.get_by_label("Prefix").fill("support:")
    page.get_by_role("button", name="Find").click()
    expect(page.locator(".row .id")).to_have_text([f"support:{n}" for n in range(4108, 4100, -1)])

    page.get_by_label("Prefix").fill("coder")
    page.get_by_label("Search").fill("UUID4().hex")
    page.keyboard.press("Enter")
    expect(page.locator(".row mark")).to_have_text(["uuid4().hex"] * 2)
    page.locator(".row").first.click()
    expect(page.locator(".sought mark")).to_be_in_viewport()


def test_a_checkpoint_shows_its_state_and_what_it_changed(demo, page, visit):
    visit(demo, "conversation", **CODER)
    expect(checkpoint(page, 3)).to_contain_text("pinned")
    lanes = [checkpoint(page, n).locator("circle").get_attribute("cx") for n in (6, 5, 4, 3)]
    assert lanes[0] == lanes[3] != lanes[1] == lanes[2]

    checkpoint(page, 5).click()
    expect(page.locator(".message.added")).to_contain_text("1 failed, 41 passed")
    page.locator(".tabs [data-tab=state]").click()
    expect(page.locator(".pane")).to_contain_text("1 failed")
    link(page, "Changes").click()
    expect(page.locator(".change", has_text="data.tests")).to_have_text(
        ["−data.testsnot run", "+data.tests1 failed"]
    )


def test_a_fork_and_its_source_lead_to_each_other(demo, page, visit):
    visit(demo, "conversation", **CODER)
    link(page, "reviewer:double-charge").click()
    expect(page.locator(".message").last).to_contain_text("Approved.")
    checkpoint(page, 1).click()
    page.locator(".step").get_by_role("link", name="fork of coder:double-charge").click()
    expect(page.locator("h1")).to_have_text(CODER["id"])


def test_a_thread_has_its_interrupt_and_its_fork(demo, page, visit):
    visit(demo, "conversation", **THREAD)

    expect(page.locator(".step .interrupt")).to_have_text("interrupt: Send the forecast?")
    expect(page.locator(".history .interrupt")).to_have_count(2)
    expect(page.locator(".history .fork")).to_have_count(1)
    link(page, "Changes").click()
    expect(page.locator(".change.added").first).to_contain_text("It snows.")


def test_a_subgraph_is_entered_and_left(demo, page, visit):
    visit(demo, "conversation", **THREAD)
    page.locator(".checkpoint", has_text="subgraph").first.click()
    link(page, "Enter research").click()
    expect(page.locator(".history .node", has_text="tools")).to_be_visible()
    page.get_by_label("Subgraph").select_option("")
    expect(page.locator("h1")).to_have_text("trip")
    page.go_back()
    expect(page.locator("h1")).to_contain_text("trip › research")
    expect(page.locator(".result")).to_contain_text("Snow in Oslo")


def test_entries_are_folders(demo, page, visit):
    visit(demo, "folder", kind="entries")
    expect(page.locator(".row")).to_contain_text(["audit:", "cache:", "files/"])
    for name in "files/", "charts/", "weekly-orders.png":
        link(page, name).click()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 272)
    link(page, "files/").click()
    expect(page.locator(".row")).to_have_text(["charts/", "queries/"])


@pytest.mark.parametrize(
    ("links", "text"),
    [
        (["States", "coder:", "double-charge"], "fix-double-charge"),
        (["Bundles", "5f3a9c1e7b20"], "42 passed in 2.28s"),
        (["LangGraph store", "users.ada/city"], "Oslo"),
    ],
)
def test_other_kinds_are_browsed(demo, page, visit, links, text):
    visit(demo, "no-page")
    page.locator(".top").get_by_role("link", name=links[0]).click()
    for name in links[1:]:
        page.locator(".row", has_text=name).click()
    expect(page.locator(".card", has_text=text)).to_be_visible()


def test_the_overview(demo, page, visit):
    visit(demo, "overview")

    expect(page.locator(".card", has_text="As whole states")).to_contain_text("MiB")
    expect(page.locator("tr", has_text="ADK session")).to_contain_text("1 ADK session")
    expect(page.locator(".card", has_text="Largest").get_by_role("link").first).to_have_text("demo")


def test_each_view_survives_a_reload_and_the_back_button(demo, page, visit):
    views = [
        ("", {"q": "gateway", "kind": "checkpoints"}, ".row mark"),
        ("conversation", {**CODER, "checkpoint": 4}, ".step :text('#4')"),
        ("conversation", {**CODER, "checkpoint": 4, "tab": "changes"}, ".change.added"),
        ("folder", {"kind": "entries", "prefix": "cache:"}, ".row :text('orders:')"),
        ("item", {"kind": "sessions", "id": CODER["id"]}, ":text('fix-double-charge')"),
        ("overview", {}, ".amount"),
    ]
    for view, parameters, selector in views:
        visit(demo, view, **parameters)
        expect(page.locator(selector).first).to_be_visible()
    # The page then remembers nothing, so each view that follows is drawn from its URL alone.
    page.reload()
    expect(page.locator(".amount").first).to_be_visible()
    for *_, selector in views[-2::-1]:
        page.go_back()
        expect(page.locator(selector).first).to_be_visible()
        assert demo.token not in page.url


def test_the_keyboard_alone_is_enough(demo, page, visit):
    visit(demo, "folder", kind="bundles")
    expect(page.locator("h1")).to_have_text("Bundles")
    page.keyboard.press("/")
    page.keyboard.type("made inside the loop\n")
    expect(page.locator(".row mark")).to_have_count(3)
    for key in "Escape", "j", "j", "k", "Enter":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(CODER["id"])
    for key, number in (None, 8), ("[", 7), ("[", 6), ("]", 7):
        if key:
            page.keyboard.press(key)
        expect(checkpoint(page, number)).to_have_attribute("aria-current", "true")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".tabs [aria-current]")).to_have_text("State")
    page.keyboard.press("3")
    expect(page.locator("h1")).to_have_text("Entries")


def test_the_colours_follow_the_system(demo, page, visit):
    visit(demo, "no-page")

    def is_bright(name):
        colour = page.locator("body").evaluate("(it, name) => getComputedStyle(it)[name]", name)
        return int(re.search(r"\d+", colour)[0]) > 128

    assert (is_bright("backgroundColor"), is_bright("color")) == (True, False)
    page.emulate_media(color_scheme="dark")
    assert (is_bright("backgroundColor"), is_bright("color")) == (False, True)


def test_a_narrow_window_needs_no_sideways_scrolling(demo, page, visit):
    page.set_viewport_size({"width": 360, "height": 700})
    overflowing = "all => all.filter(it => it.scrollWidth > it.clientWidth).length"
    for view, parameters, selector in [
        ("", {}, ".row"),
        ("overview", {}, "table"),
        ("item", {"kind": "bundles", "id": "5f3a9c1e7b20"}, ".exchange"),
        ("conversation", {**CODER, "tab": "changes"}, ".change"),
        ("conversation", CODER, ".exchange"),
    ]:
        visit(demo, view, **parameters)
        expect(page.locator(selector).first).to_be_visible()
        assert page.locator("html, .scroller").evaluate_all(overflowing) == 0
    link(page, "History").click()
    checkpoint(page, 5).click()
    expect(page.locator(".message.added")).to_be_in_viewport()
