"""The page, in a real Chromium."""

import base64
import re

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from cyclops.core import Agent, AssistantMessage, TextContent
from cyclops.memory import document_search_tool, open_store
from cyclops.toolkit import FileContent, tool
from cyclops.toolkit._addons import run_sync
from cyclops.tools.workspace import edit_file_tool
from support.model_server import STALL, Reply, calls, chunk, error, stream
from support.serving import chromium, eventually

REFUND, READ = ("refund", {"amount": 30}), ("read", {"url": "https://shop.example/faq"})
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens the page as a client's user. A script error, a breach of the page's policy or a
    request to another address fails the test."""
    contexts, faults = [], []

    def open_page(client, place="", **options):
        contexts.append(context := browser.new_context(**options))
        context.add_cookies([{"name": "user", "value": client.user, "url": client.url}])
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request", lambda r: r.url.startswith((client.url, "data:")) or faults.append(r.url)
        )
        page.goto(f"{client.url}/{place}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def click(within, name):
    within.get_by_role("button", name=name, exact=True).click()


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
    expect(page.locator("#title")).to_have_text("First (fork)")
    expect(replies).to_have_text(["Uno."])
    click(page, "Delete")
    click(page, "Delete for good")
    expect(page.locator("#conversations a")).to_have_text(["First"])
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
    click(cards.nth(2), "Approve always")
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
    expect(page.get_by_role("button", name="Answer")).to_be_in_viewport(ratio=1)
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
    visit, ana, server, tmp_path
):
    run_sync(save_long_conversation(f"sqlite:///{tmp_path}/agents.db"))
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
