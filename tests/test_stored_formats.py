"""What a release stored opens whole in every later one.

Each folder in stored/ is what one format version wrote. Never regenerate one: add another.
"""

import contextlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import httpx
import psycopg
import pytest

from cyclops import Agent, FileStorage, tool
from cyclops.core import Compaction
from cyclops.core.testing import Recording, ScriptedModel, replay_session, tool_call
from cyclops.memory import Fact, open_store
from cyclops.runner import Runner
from cyclops.server import create_app, owner_decides
from support import every_new_change, standing_approvals
from support.every_change import hold_conversation, without_times_and_ids
from support.serving import serving

EVERY_CHANGE = (Path(__file__).parent / "stored/1/entries.jsonl").read_text("utf-8").splitlines()


STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(p.parent for p in STORED.glob("*/sqlite.sql")), ids=lambda p: p.name)
def stored(request):
    return request.param


@pytest.fixture
def old_store(stored, store_url):
    kind, _, path = store_url.partition("://")
    dump = (stored / f"{kind}.sql").read_text(encoding="utf-8")
    if (inbox := stored / "inbox.sql").exists():
        dump += "RESET search_path;" * (kind == "postgresql") + inbox.read_text(encoding="utf-8")
    if kind == "sqlite":
        with contextlib.closing(sqlite3.connect(path[1:])) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(store_url) as connection:
            connection.execute(dump)
    with open_store(store_url) as opened:
        yield opened


async def test_a_file_storage_file_opens(stored, tmp_path):
    memory = FileStorage(shutil.copy(stored / "file_storage.json", tmp_path))
    await memory.store("new", 1)
    assert await memory.retrieve("city") == {"name": "Zürich"}


async def test_values_and_the_graph_open(old_store):
    assert await old_store.memory("user").retrieve("city") == {"name": "Zürich"}
    graph = old_store.graph()
    await graph.put_fact(Fact(id="added", content="It arrived.", embedding=[0, -1]))
    assert [fact.id for fact in await graph.find_facts()] == ["old", "new", "added"]

    now = await graph.retrieve(entity_ids=["depot"])
    (fact,) = now.facts
    assert (fact.content, fact.embedding) == ("It has shipped.", [0.5, 0.25])
    assert (fact.scope_tags, fact.provenance.taint) == (["shop"], ["read"])
    assert [entity.attributes for entity in now.entities] == [{}, {"items": 2}]
    assert [link.relation_type for link in now.relationships] == ["held_at"]
    then = await graph.retrieve(embedding=[1, 0], tags=["order"], as_of="2021-01-01")
    assert [(fact.id, fact.invalidated_by) for fact in then.facts] == [("old", "new")]


async def test_a_policy_can_be_tried_on_a_conversation(old_store, server):
    def pay(amount: int) -> None: ...

    tools = [tool(name="read")(lambda: ""), tool(sensitive=True)(pay)]
    agent = Agent(server.config(taint_policy="block"), tools)
    report = await replay_session(old_store.session("paused"), agent)
    assert {(each.kind, each.tool_name) for each in report.differences} == {("blocked", "pay")}


async def test_a_paused_conversation_goes_on(old_store, server):
    paid = []

    @tool(requires_approval=True)
    def pay(amount: int) -> None:
        paid.append(amount)

    agent = Agent(server.config(), [pay], session=old_store.session("paused"))
    await agent.aload()
    earlier, _, prompt, reply, page, _, denied, approved = agent.state.messages
    assert (earlier.text, prompt.text) == ("Earlier.", "Pay the bill.")
    assert reply.content[0].thinking_signature == "sig"
    assert (page.text, page.content[1].data, agent.state.taint) == ("Café, 3 €", "aGk=", {"read"})
    assert "Too much." in denied.text and approved.text == "paid"
    assert reply.usage.cost.total == 0.75 and agent.state.usage.total_tokens == 10

    server.script("Paid.", "Thanks.")
    assert await agent.aresume({agent.state.pending_approvals[0].id: True}) == "Thanks."
    assert paid == [3]
    assert server.requests[-1]["messages"][-1]["content"] == "Then thank them."


async def test_a_runner_continues_a_paused_conversation(old_store, server):
    pay = tool(lambda amount: "Paid.", name="pay", requires_approval=True)
    server.script("Paid.", "Thanks.")
    agents = {"main": lambda session: Agent(server.config(), [pay], session=session)}
    async with Runner(agents, old_store) as runner:
        (call,) = await runner.pending_approvals("paused")
        run = await runner.answer("paused", {call.id: True})
        assert (await runner.result("paused", run)).content == "Thanks."


@pytest.mark.parametrize("stored", [STORED / "2"], indirect=True)
def test_the_servers_inbox_keeps_its_pending_and_decided_calls(old_store, server):
    refund = tool(lambda amount: f"Sent {amount}.", name="refund", requires_approval=True)
    server.script(lambda request: request["messages"][-1]["content"])
    app = create_app(
        lambda session, user: Agent(server.config(), [refund], session=session),
        old_store,
        identify=lambda request: "ana",
        may_decide=owner_decides,
    )
    with serving(app) as url, httpx.Client(base_url=url, trust_env=False, timeout=30) as http:
        (listed,) = http.get("/api/conversations").json()["conversations"]
        (call,) = http.get("/api/inbox").json()["pending"]
        assert (listed["title"], listed["waiting"], call["arguments"]) == (
            "Refund 5.",
            1,
            {"amount": 30},
        )
        resume = [{"interruptId": call["id"], "status": "resolved", "payload": True}]
        answer = http.post("/ag-ui", json={"threadId": "t", "messages": [], "resume": resume})
        assert '"delta":"Sent 30."' in answer.text
        runs = http.get("/api/conversations/t/timeline").json()["runs"]
    assert [span["by"] for run in runs for span in run["spans"] if "by" in span] == ["staff", "ana"]


async def test_a_compacted_conversation_keeps_its_summary_and_its_history(old_store, server):
    config = server.config(compaction=Compaction(context_window=100_000))
    agent = Agent(config, session=old_store.session("compacted"))
    server.script("Hello.")
    await agent.arun("Hello?")
    assert "The summary." in str(server.requests[0]) and "Question 1" not in str(server.requests[0])
    assert len(agent.messages) == 10


def changes_in(entries):
    """The changes, less those that say that nothing is spent yet, and the fields of version 3."""
    added = r', "denied": true|, "code": "\w+", "reasons": \[.*?}\]'
    added += r'|, "(idempotency_key|created_at)": "[^"]+"(, "timestamp": 0(?=}$))?'
    return [
        re.sub(added, "", change)
        for _, changes in map(without_times_and_ids, entries)
        for change in changes
        if json.loads(change).get("spent", {}).get("tokens", {}).get("total_tokens") != 0
    ]


async def test_a_run_saves_the_changes_that_version_1_saved(store):
    session = store.session("s")
    await hold_conversation(session, listener=lambda event, token: None)
    saved = changes_in(await session.read())
    assert saved == changes_in(EVERY_CHANGE)
    assert len({json.loads(change)["kind"] for change in saved}) == 14


async def test_joined_saves_leave_out_only_changes_that_the_next_one_repeats(store):
    def lasting(changes):
        return [each for each in changes if json.loads(each)["kind"] not in ("spent", "ended")]

    await hold_conversation(session := store.session("s"))
    saved, in_version_1 = changes_in(await session.read()), changes_in(EVERY_CHANGE)
    assert lasting(saved) == lasting(in_version_1) and set(saved) <= set(in_version_1)


async def test_a_conversation_with_every_kind_of_change_opens(store):
    session = store.session("s")
    for position, entry in enumerate(EVERY_CHANGE):
        await session.append(position, entry, EVERY_CHANGE[position - 1] if position else "")
    agent = Agent(session=session)
    await agent.aload()
    said = [each["content"] for each in agent.messages if each["role"] == "user"]
    appended = "Pasted mail."
    assert said[:4] == ["Earlier.", "Pay the bills.", "Then thank them.", appended]
    assert (len(agent.state.messages), agent.state.taint) == (20, {"email", "read"})
    assert agent.state.usage.cost.total == 1 and not agent.has_queued_messages()


async def test_a_paused_conversation_with_all_that_version_2_added_goes_on(store):
    entries, session = (
        (STORED / "2/entries.jsonl").read_text("utf-8").splitlines(),
        store.session("s"),
    )
    for position, entry in enumerate(entries):
        await session.append(position, entry, entries[position - 1] if position else "")
    agent, paid = every_new_change.desk(session, "Paid.", tool_call("pay", amount=3), "Done.")
    await agent.aload()
    (held,) = agent.state.pending_approvals
    assert await agent.aresume({held.id: True}) == "Done." and paid == [2, 3]
    prompt, searched, *later = agent.state.messages
    assert (prompt.content[1].name, searched.citations[0].url) == (
        "notes.txt",
        "https://example.com",
    )
    results = {each.tool_name: each for each in reversed(later) if each.role == "toolResult"}
    assert (results["pay"].approved_by, len(results["pay"].unread_text)) == ("staff", 80)
    assert (results["total"].text, json.loads(results["ask"].text)) == ("3", {"ok": True})
    assert [each.text for each in later if each.role == "user"] == ["Use ****."]


async def test_a_rewound_conversation_opens_without_what_was_dropped(store):
    rewound = '{"version":2,"changes":[{"kind":"rewound","count":3}]}'
    session, entries = store.session("s"), [*EVERY_CHANGE, rewound]
    for position, entry in enumerate(entries):
        await session.append(position, entry, entries[position - 1] if position else "")
    agent = Agent(session=session)
    await agent.aload()
    assert [each.text for each in agent.state.messages] == ["Earlier.", "Noted.", "Pay the bills."]


@pytest.mark.parametrize("rule", [True, lambda arguments: True], ids=["flag", "predicate"])
@pytest.mark.parametrize(
    ("steps", "paid"),
    [
        ([tool_call("pay", to="ann@x.com")], ["ann@x.com"]),
        ([tool_call("pay", to="eve@x.com")], []),
        ([tool_call("pay", to="bo@x.com")], []),
        ([tool_call("web"), tool_call("pay", to="bo@x.com")], []),
    ],
    ids=["covered", "denied before", "not shown", "new source"],
)
async def test_a_standing_approval_that_was_stored_in_english_covers_what_it_showed(
    store, steps, paid, rule
):
    entries = (STORED / "2/standing_approvals.jsonl").read_text("utf-8").splitlines()
    session = store.session("s")
    for position, entry in enumerate(entries):
        await session.append(position, entry, entries[position - 1] if position else "")
    agent, ran = standing_approvals.clerk(session, *steps, "Done.", requires_approval=rule)
    await agent.prompt("And the next one.")
    assert (ran, len(agent.state.pending_approvals)) == (paid, 1 - len(paid))


def test_a_recording_of_version_1_replays():
    recording = Recording(STORED / "2/recording.jsonl", "replay")
    assert standing_approvals.talk_until_summarised(recording, ScriptedModel()) == ["Read."] * 3


@pytest.mark.parametrize("stored", [STORED / "3"], indirect=True)
async def test_the_runners_runs_and_the_documents_open(old_store, server):
    (passage,) = await old_store.documents().search("holidays")
    assert (passage.document_id, passage.heading) == ("handbook.md", "Holiday")

    refund = tool(lambda amount: f"Sent {amount}.", name="refund", requires_approval=True)
    server.default, given = lambda request: request["messages"][-1]["content"], []

    def desk(session, data):
        given.append(data)
        return Agent(server.config(), [refund], session=session)

    async with Runner({"desk": desk}, old_store) as runner:
        assert (await runner.result("shop/b", "queued")).content == "Later."
        assert (await runner.result("shop/a", "first")).content == "Hello."
        (waiting,) = await runner.list_approvals(prefix="shop/")
        await runner.answer("shop/a", {waiting.call.id: True})
        assert (await runner.result("shop/a", "second")).content == "Sent 30."
    edited, _ = (await old_store.export_session("shop/a"))["approvals"]
    assert edited["decided_by"] == "staff"
    assert edited["decision"]["approve"]["arguments"] == {"amount": 5}
    assert given[-1] == {"plan": "basic"}
