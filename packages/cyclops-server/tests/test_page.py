"""The page, in a real Chromium."""

import asyncio
import base64
import re
import threading

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from cyclops.core import Agent, AgentConfig, AssistantMessage, TextContent, get_model
from cyclops.memory import document_search_tool, open_store
from cyclops.toolkit import FileContent, tool
from cyclops.toolkit._addons import run_sync
from cyclops.tools.workspace import edit_file_tool
from support.model_server import STALL, Reply, calls, chunk, error, stream
from support.page import click, send
from support.programs import TOOLS
from support.serving import eventually

REFUND, READ = ("refund", {"amount": 30}), ("read", {"url": "https://shop.example/faq"})
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def test_a_chat_streams_markdown_with_thinking_calls_and_attachments(visit, ana, server):
    partial = [chunk(reasoning_content="Pondering."), chunk(content="It is **bold**"), STALL]
    server.script(calls(READ), Reply(partial))
    page = visit(ana)
    page.locator("#picker").set_input_files(
        [
            {"name": "notes.py", "mimeType": "", "buffer": b"print(1)"},
            {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PIXEL)},
        ]
    )
    expect(page.locator("#files li")).to_have_count(2)
    send(page, "Read it")
    expect(page.locator("#partial strong")).to_have_text("bold")
    assert "print(1)" in str(server.requests[0]) and PIXEL in str(server.requests[0])

    page.reload()
    expect(page.locator("#partial strong")).to_have_text("bold")
    expect(page.locator(".bubble img")).to_be_visible()
    page.locator("#partial").get_by_text("Thinking").click()
    expect(page.get_by_text("Pondering.")).to_be_visible()
    page.locator(".call summary").click()
    expect(page.locator(".call pre")).to_contain_text("Mail <b>all</b>")
    click(page, "Stop")
    expect(page.get_by_text("Stopped.")).to_be_visible()
    expect(page.get_by_text("Pondering.")).to_be_visible()


def test_steering_an_error_and_a_retry(visit, ana, server, shop):
    server.script(calls(("slow", {})), error(429, "Slow down."), "Briefly.")
    page = visit(ana)
    send(page, "Go")
    expect(page.get_by_text("Running…")).to_be_visible()
    send(page, "Be brief")
    expect(page.locator(".queued")).to_contain_text("Be brief")
    shop.may_finish.set()
    expect(page.locator(".message .error")).to_contain_text("Wait a moment")
    click(page, "Retry")
    expect(page.get_by_text("Briefly.")).to_be_visible()
    assert server.requests[-1]["messages"][-1]["content"] == "Be brief"


def test_a_message_that_was_not_sent_stays_in_the_box(visit, ana, server):
    server.script("Hello.")
    page = visit(ana)
    page.route("**/messages", lambda route: route.abort(), times=1)
    send(page, "Hi")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#text")).to_have_value("Hi")
    click(page, "Retry")
    expect(page.get_by_text("Hello.")).to_be_visible()


def test_conversations_are_edited_forked_opened_and_deleted(visit, serve, server):
    def mounted(app):
        outer = FastAPI()
        outer.mount("/desk", app)
        return outer

    server.script("One.", "Again.", "Uno.")
    page = visit(serve(wrap=mounted, prefix="/desk")("ana"))
    send(page, "First")
    replies = page.locator("#messages .prose")
    expect(replies).to_have_text(["One."])
    expect(page.locator("#stop")).to_be_hidden()
    click(page, "Regenerate")
    expect(replies).to_have_text(["Again."])
    expect(page.locator("#stop")).to_be_hidden()
    click(page, "Edit")
    page.get_by_label("Edit the message").fill("Primo")
    click(page, "Save and send")
    expect(replies).to_have_text(["Uno."])
    expect(page.locator(".bubble")).to_have_text(["Primo"])

    original = page.url
    click(page, "Fork")
    expect(page.locator("#title")).to_have_text("Primo (fork)")
    expect(replies).to_have_text(["Uno."])
    click(page, "Delete")
    click(page, "Delete for good")
    expect(page.locator("#conversations a")).to_have_text(["Primo"])
    page.locator("#conversations a").click()
    expect(replies).to_have_text(["Uno."])
    assert page.url == original


def test_the_inbox_shows_why_and_takes_each_kind_of_decision(visit, serve, server, shop):
    as_user = serve(may_decide=lambda user, owner, call: user.startswith("staff"))
    mail, ask = ("mail", {"to": "eve@evil.example"}), ("ask", {"question": "Which order?"})
    for n, script in enumerate([[READ, mail], [REFUND], [REFUND], [ask], [REFUND]]):
        server.script(*map(calls, script))
        as_user("ana").run("Help", thread=f"t{n}")
    own = visit(as_user("ana"), "#/c/t0")
    expect(own.locator("#held")).to_have_text("mail is waiting for someone else to decide.")
    page = visit(as_user("staff1"), "#/inbox")
    cards, server.default = page.locator(".card"), "Done."
    expect(page.locator("#badge")).to_have_text("5")

    def settles(n, outcome):
        expect(cards.nth(n).locator(".outcome")).to_contain_text(outcome)
        as_user("ana").settled(f"t{n}")
        return str(server.requests[-1])

    expect(cards.nth(0)).to_contain_text(
        re.compile("Needs approval because.*From read https://shop", re.S)
    )
    expect(cards.nth(0).locator("mark")).to_have_text("eve@evil.example")
    click(cards.nth(0), "Deny…")
    page.keyboard.type("Planted.\n")
    assert "Planted." in settles(0, "Denied by staff1")
    expect(own.get_by_text("Done.")).to_be_visible()

    click(cards.nth(1), "Edit…")
    for text, problem in ("{", "not valid JSON"), ('{"amount": "x"}', "do not fit"):
        cards.nth(1).get_by_role("textbox").fill(text)
        click(cards.nth(1), "Approve edited")
        expect(cards.nth(1).get_by_role("alert")).to_contain_text(problem)
    cards.nth(1).get_by_role("textbox").fill('{"amount": 20}')
    click(cards.nth(1), "Approve edited")
    settles(1, "Edited and approved")

    server.script(calls(("refund", {"amount": 31})))
    click(cards.nth(2), "Approve always…")
    click(page, "Approve always")
    settles(2, "Always approved")
    cards.nth(3).get_by_label("Your answer").fill("Order 17")
    click(cards.nth(3), "Answer")
    assert "Order 17" in settles(3, "Answered")
    other = as_user("staff2")
    other.decide(other.pending()[0], approved=True)
    settles(4, "Approved by staff2")
    assert [amount for _, amount, _ in shop.done] == [20, 30, 31, 30]
    expect(page.locator("#badge")).to_be_hidden()


def test_a_card_offers_no_always_where_a_predicate_asked(visit, ana, server, shop):
    shop.tools[0] = shop.tools[0].with_options(requires_approval=lambda arguments: True)
    server.script(calls(REFUND))
    ana.run("Refund me")
    buttons = visit(ana, "#/inbox").locator(".card").get_by_role("button")
    expect(buttons).to_have_text(["Approve", "Edit…", "Deny…"])


def test_a_question_with_a_schema_is_a_form(visit, ana, server, shop):
    @tool(external=True)
    def form(message: str, requested_schema: dict) -> str: ...

    fields = {
        "size": {"enum": ["S", "L"]},
        "count": {"type": "integer"},
        "gift": {"type": "boolean"},
    }
    shop.tools.append(form)
    server.script(
        calls(("form", {"message": "Which?", "requested_schema": {"properties": fields}})), "Ok."
    )
    page = visit(ana)
    send(page, "Order")
    page.get_by_label("size").select_option("L")
    page.get_by_label("count").fill("2")
    page.get_by_label("gift").check()
    click(page, "Answer")
    expect(page.get_by_text("Ok.")).to_be_visible()
    answer = server.requests[-1]["messages"][-1]["content"]
    assert answer.replace(" ", "") == '{"size":"L","count":2,"gift":true}'


def test_the_keyboard_alone_approves_and_the_timeline_says_who_did(visit, ana, server, shop):
    usage = {"prompt_tokens": 900, "completion_tokens": 50, "total_tokens": 950, "cost": 0.25}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    server.script(calls(REFUND, usage=usage), stream(chunk(content="Done."), usage=usage))
    page = visit(ana)
    expect(page.locator("#text")).to_be_focused()
    page.keyboard.type("Refund me\n")
    expect(page.locator("#held .card")).to_contain_text("Approve")
    page.keyboard.press("Alt+i")
    expect(page.locator("#pending .card")).to_contain_text("Approve")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    eventually(lambda: shop.done)
    page.go_back()
    click(page, "Timeline")
    expect(page.locator(".run > p")).to_contain_text("1,800 in · 1,200 cached · 100 out · $0.5000")
    expect(page.locator(".run tr")).to_contain_text(
        ["Model", "approved by ana", "Tool refund", "Model"]
    )


def test_text_stays_text(visit, ana, server):
    markup = '<img src=x onerror="window.hit=1"><script>window.hit=1</script>'
    links = "[a](javascript:alert(1)) [b](/api/inbox) ![c](/secret) [d](https://example.org/)"
    server.script(
        calls(
            (markup, {markup: markup}),
            ("ask", {"question": f"{markup}\u202e"}),
            text=f"{markup} {links}\n\n|a|\n|-:|\n|b|",
        )
    )
    page = visit(ana)
    send(page, markup)
    expect(page.locator(".card")).to_contain_text(markup + "\\u{202e}")
    page.locator(".call summary").first.click()
    for place in ".bubble", ".prose", "#title", "#conversations", ".call .inside":
        expect(page.locator(place).first).to_contain_text(markup)
    expect(page.locator("#messages :is(img, script)")).to_have_count(0)
    expect(page.locator("#messages a")).to_have_attribute("href", "https://example.org/")
    assert page.evaluate("() => window.hit") is None


def test_a_phone_in_the_dark(visit, ana, server):
    wide = "x" * 300
    server.script(calls(("ask", {"question": wide}), text=f"{wide}\n\n```\n{wide}\n```"))
    ana.run("Hello")
    phone = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
    page = visit(ana, color_scheme="dark", **phone)
    expect(page.locator("nav")).to_be_hidden()
    click(page, "Menu")
    page.get_by_role("link", name="Hello").tap()
    expect(page.locator(".card").get_by_role("button", name="Answer")).to_be_in_viewport(ratio=1)
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(26, 27, 28)")
    assert page.locator("#scroller").evaluate("(node) => node.scrollWidth") == 360


async def save_long_conversation(url):
    with open_store(url) as store:
        agent = Agent(session=store.session("served/ana/t"))
        answers = [
            AssistantMessage(content=[TextContent(text=f"*Answer* {n}")]) for n in range(500)
        ]
        agent.messages = [each for answer in answers for each in ("Question", answer)]
        await agent.wait_for_idle()


def test_a_long_conversation_opens_at_its_end_and_does_not_pull_a_reader_back(
    visit, ana, server, database
):
    run_sync(save_long_conversation(database))
    page = visit(ana, "#/c/t")
    expect(page.locator(".prose").nth(499)).to_be_in_viewport()
    page.locator("#scroller").press("Home")
    expect(page.locator(".prose").first).to_be_in_viewport()
    server.script("The latest.")
    ana.run("One more")
    expect(page.locator(".message")).to_have_count(1002)
    expect(page.locator(".prose").first).to_be_in_viewport()
    page.locator("#to-end").click()
    expect(page.locator(".prose").nth(500)).to_be_in_viewport()


def test_the_inbox_shows_an_edit_as_a_diff(visit, ana, server, shop, tmp_path):
    (tmp_path / "app.py").write_text("port = 80\n")
    shop.tools.append(edit_file_tool(tmp_path).with_options(requires_approval=True))
    server.script(calls(("edit_file", {"path": "app.py", "find": "80", "replace": "<b>81"})))
    ana.run("Go")
    page = visit(ana, "#/inbox")
    expect(page.locator(".diff .removed")).to_have_text("-port = 80")
    expect(page.locator(".diff .added")).to_have_text("+port = <b>81")


def test_a_cited_passage_opens_as_text_also_after_a_reload(visit, ana, shop, server):
    file = FileContent(b"# <i>Leave\n\nYou get <b>27</b> days.", "text/markdown", "<u>a.md")
    with open_store("sqlite:///:memory:") as store:
        run_sync(store.documents().add(file))
        shop.tools.append(document_search_tool(store.documents()))
        server.script(calls(("document_search", {"query": "days"})), "27 [1], not [2].")
        page = visit(ana)
        send(page, "How many days?")
        expect(page.locator(".source summary")).to_have_text(["[1] <u>a.md, <i>Leave"])
    page.reload()
    page.locator(".source summary").click()
    expect(page.locator(".source pre")).to_have_text("You get <b>27</b> days.")


def test_stop_returns_what_was_queued_to_the_box(visit, ana, server):
    server.script(calls(("slow", {})), "Forgotten.")
    page = visit(ana)
    send(page, "Go")
    expect(page.get_by_text("Running…")).to_be_visible()
    send(page, "Refund 5")
    expect(page.locator(".queued")).to_contain_text("Refund 5")
    click(page, "Stop")
    expect(page.locator("#text")).to_have_value("Refund 5")
    expect(page.locator("#stop")).to_be_hidden()
    send(page, "No, forget that")
    expect(page.get_by_text("Forgotten.")).to_be_visible()
    assert "Refund 5" not in str(server.requests)


def test_regenerating_an_early_answer_asks_first(visit, ana, server):
    server.script("One.", "Two.", "Uno.")
    ana.run("First")
    ana.run("Second")
    page = visit(ana, "#/c/t")
    for choice, replies in ("Cancel", ["One.", "Two."]), ("Replace them", ["Uno."]):
        click(page.locator(".user").first, "Regenerate")
        expect(page.get_by_role("dialog")).to_contain_text("Your later message and its answer")
        click(page, choice)
        expect(page.locator(".prose")).to_have_text(replies)


def test_retry_sends_the_failed_message_and_drafts_outlast_a_reload(visit, ana, server):
    server.default = "Ok."
    ana.run("Apples", thread="a")
    ana.run("Beans", thread="b")
    page, held = visit(ana, "#/c/a"), []
    page.route("**/messages", lambda route: held.append(route), times=1)
    expect(page.locator(".bubble")).to_have_text("Apples")
    send(page, "For a")
    page.get_by_role("link", name="Beans").click()
    expect(page.locator(".bubble")).to_have_text("Beans")
    page.locator("#text").fill("Draft of b")
    held[0].abort()
    click(page, "Retry")
    eventually(lambda: ana.view("a")["count"] == 4)
    page.reload()
    expect(page.locator("#text")).to_have_value("Draft of b")
    assert server.requests[-1]["messages"][-1]["content"] == "For a" and ana.view("b")["count"] == 2


def test_an_edit_can_drop_a_file_and_the_title_follows_until_it_is_renamed(visit, ana, server):
    server.default = "Ok."
    page = visit(ana)
    expect(page.locator("#text")).to_be_focused()
    page.locator("#picker").set_input_files(
        {"name": "keys.txt", "mimeType": "", "buffer": b"Zebra"}
    )
    expect(page.locator("#files li")).to_have_count(1)
    send(page, "My password is hunter2")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="keys.txt").click()
    expect(opened.value.locator("body")).to_have_text("Zebra")

    def edit(text, *buttons):
        expect(page.locator(".prose")).to_have_text("Ok.")
        expect(page.locator("#stop")).to_be_hidden()
        click(page, "Edit")
        page.get_by_label("Edit the message").fill(text)
        for name in *buttons, "Save and send":
            click(page, name)
        expect(page.locator(".bubble")).to_have_text(text)

    edit("Hello", "Remove keys.txt")
    expect(page.locator("#title")).to_have_text("Hello")
    click(page, "Rename")
    page.keyboard.type("Größe\n")
    edit("Again")
    assert "Zebra" not in str(server.requests[1:])
    ana.run("Other", thread="other")
    page.get_by_label("Search the conversations").fill("GRÖSSE")
    expect(page.locator("#conversations :is(h2, a)")).to_have_text(["Today", "Größe"])


def test_trouble_is_told_in_plain_words_with_a_way_on(visit, serve, server, shop):
    as_user, shop.settings["max_retries"] = serve(two=False), 1
    page_of_html = Reply(
        [b"<html>nginx</html>"], 502, {"content-type": "text/html", "retry-after": "1"}
    )
    server.script(page_of_html, page_of_html, "", "", Reply([STALL]))
    page = visit(as_user("ana"))
    send(page, "Hi")
    expect(page.locator("#state")).to_contain_text("Trying again")
    expect(page.locator(".message .error")).to_have_text(
        "The assistant could not answer. Try again."
    )
    click(page, "Retry")
    expect(page.locator("#state")).to_contain_text("gave no answer")
    page.clock.install()
    click(page, "Ask again")
    expect(page.locator("#state")).to_contain_text("Working…")
    server.stalled.wait()
    eventually(
        lambda: page.clock.fast_forward(20_000) or "slow to answer" in page.inner_text("#state")
    )
    expect(visit(as_user("")).locator("main")).to_have_text(
        "You are not signed in. Sign in, and reload the page."
    )


def test_markdown_copying_and_selecting_work_as_in_other_chats(visit, serve, server, shop):
    text, may_end = (
        "One\ntwo https://example.org/a and main.py\n\n1. [x] [b](https://b.example)",
        threading.Event(),
    )

    class Model:
        async def send(self, request, reply):
            reply.text(text)
            await reply.flush()
            await asyncio.to_thread(may_end.wait)
            reply.text(" more")
            reply.finish("stop")

    config = AgentConfig(model=get_model("acme", "m", adapter=Model()))
    shop.make_agent = lambda session, user: Agent(config, session=session)
    page = visit(serve(two=False)("ana"), permissions=["clipboard-read", "clipboard-write"])
    send(page, "Go")
    expect(page.locator("#partial a")).to_have_text(["https://example.org/a", "b"])
    page.locator("#partial p").select_text()
    may_end.set()
    expect(page.locator("li.task")).to_have_text("☑ b more")
    expect(page.locator("#partial")).to_have_count(0)
    assert page.evaluate("String(getSelection())").startswith("One\ntwo")
    click(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == f"{text} more"


def test_escape_closes_only_the_editor_and_a_double_click_forks_once(visit, ana, server):
    server.script("One.", Reply([STALL]))
    ana.run("First")
    page = visit(ana, "#/c/t")
    send(page, "Second")
    expect(page.locator("#stop")).to_be_visible()
    click(page.locator(".user").first, "Edit")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Edit the message")).to_have_count(0)
    page.get_by_role("button", name="Fork", exact=True).dblclick(delay=120)
    expect(page.locator("#title")).to_have_text("First (fork)")
    assert (
        ana.view()["isRunning"] and len(ana.get("/api/conversations").json()["conversations"]) == 2
    )


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 375)])
def test_no_screen_has_a_serious_accessibility_fault(visit, ana, server, scheme, width):
    if not (axe := TOOLS / "ui-clients/node_modules/axe-core/axe.min.js").exists():
        pytest.skip("Run scripts/ci/install_ui_clients")
    text = "A [link](https://example.org) and\n\n- [ ] a task\n\n```\ncode\n```"
    server.script(calls(READ, text=text), calls(REFUND, REFUND, ("ask", {"question": "Why?"})))
    ana.run("Refund me")
    ana.decide(ana.pending()[0], approved=True, arguments={"amount": 5})
    page = visit(ana, color_scheme=scheme, viewport={"width": width, "height": 800})
    page.evaluate(axe.read_text(encoding="utf-8"))

    def faults(ready):
        expect(page.locator(ready).first).to_be_visible()
        found = page.evaluate("axe.run()")["violations"]
        return [
            (v["id"], v["nodes"][0]["html"])
            for v in found
            if v["impact"] in ("serious", "critical")
        ]

    assert faults("#welcome") == []
    for place, ready in [
        ("inbox", "#pending .controls button"),
        ("decisions", ".decision"),
        ("c/t/timeline", ".run"),
        ("c/t", "#held .controls button"),
    ]:
        page.evaluate(f"location.hash = '#/{place}'")
        assert faults(ready) == []
    click(page, "Delete")
    assert faults("#confirm") == []
