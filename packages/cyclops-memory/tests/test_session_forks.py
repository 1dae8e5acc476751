import pytest

from cyclops.core import Agent, ApprovalRequired, Compaction, ConfigurationError, SessionConflict
from cyclops.memory import StoreError
from cyclops.toolkit import tool
from support.model_server import calls


@tool(taints=True)
def read() -> str:
    return "A stranger's words."


@tool(sensitive=True)
def send() -> None:
    raise AssertionError("Nobody approved this.")


@pytest.fixture
def fork(server, store):
    async def make(at=None, **settings):
        await store.fork_session("parent", f"fork {at}", at)
        agent = Agent(server.config(**settings), [read, send], session=store.session(f"fork {at}"))
        await agent.aload()
        return agent

    return make


async def test_a_fork_has_whole_rounds_and_their_taint(server, store, fork):
    parent = Agent(server.config(), [read], session=store.session("parent"))
    server.script(calls(("read", {}), ("read", {})), "Read.")
    await parent.arun("go")
    saved = await store.session("parent").read()
    for at, kept in {0: 0, 1: 1, 2: 1, 3: 1, 4: 4, 5: 5, None: 5}.items():
        agent = await fork(at, taint_policy="ask")
        assert agent.messages == parent.messages[:kept]
        assert agent.state.taint == ({"read"} if kept > 1 else set())
    server.script(calls(("send", {})))
    with pytest.raises(ApprovalRequired):
        await agent.arun("Send it.")
    assert await store.session("parent").read() == saved
    await store.delete_session("parent")
    assert len((await store.export_session("fork 5"))["messages"]) == 5


async def test_a_fork_of_a_paused_run_cannot_spend_its_approval(server, store, fork):
    parent = Agent(server.config(taint_policy="ask"), [read, send], session=store.session("parent"))
    parent.follow_up("Later.")
    server.script(calls(("read", {})), calls(("send", {})), "Not sent.")
    with pytest.raises(ApprovalRequired) as pause:
        await parent.arun("go")
    agent = await fork()
    assert not agent.state.pending_approvals and not agent.has_queued_messages()
    with pytest.raises(ConfigurationError, match="Unknown approval"):
        await agent.aresume({pause.value.calls[0].id: True})
    assert await agent.aresume() == "Not sent."
    assert (await store.export_session("parent"))["pending_approvals"]


async def test_at_counts_the_whole_history_and_no_summary_tells_of_later_messages(
    server, store, fork
):
    def reply(request):
        is_summary = "Summarise" in request["messages"][0]["content"]
        return f"summary made in run {number}." if is_summary else "x" * 600

    server.default, small = reply, {"compaction": Compaction(context_window=1000)}
    parent = Agent(server.config(**small), [read, send], session=store.session("parent"))
    for number in range(12):
        await parent.arun(f"question {number}")
    assert "summary made" in str(server.requests[-1])

    number = "of the fork"
    for at in 2, 14:
        agent = await fork(at, compaction=Compaction(context_window=100_000))
        assert agent.messages == parent.messages[:at]
        await agent.arun("next")
        sent = str(server.requests[-1])
        assert ("summary made" in sent) == (at == 14)
        assert not any(f"run {later}." in sent for later in range(at // 2 + 2, 12))
    await (await fork(**small)).arun("next")
    by_the_fork = server.requests[-1]
    await parent.arun("next")
    assert server.requests[-1] == by_the_fork


async def test_a_summary_from_before_a_reset_stays_behind(server, store, fork):
    server.default = lambda request: "old summary" if "Summarise" in str(request) else "x" * 900
    small = {"compaction": Compaction(context_window=1000)}
    parent = Agent(server.config(**small), session=store.session("parent"))
    for _ in range(4):
        await parent.arun("go")
    assert "old summary" in str(server.requests[-1])
    parent.messages = [{"role": role, "content": "new"} for role in ["user", "assistant"] * 5]
    await parent.wait_for_idle()
    await (await fork(**small)).arun("next")
    assert "old summary" not in str(server.requests[-1])


async def test_a_fork_that_cannot_be_made_saves_nothing(server, store):
    server.default = "ok"
    await Agent(server.config(), session=store.session("parent")).arun("go")
    with pytest.raises(StoreError, match="no session 'other'"):
        await store.fork_session("other", "new")
    with pytest.raises(SessionConflict, match="exists already"):
        await store.fork_session("parent", "parent", 0)
    for at in -1, 3, 1.0, "1", True:
        with pytest.raises(ConfigurationError, match="from 0 to 2"):
            await store.fork_session("parent", "new", at)
    assert [each.id for each in await store.list_sessions()] == ["parent"]
    assert len((await store.export_session("parent"))["messages"]) == 2


async def test_sessions_are_listed_by_a_literal_prefix_with_a_limit(store):
    for id in "a/1", "A/2", "a%/3", "ab", "a/\U0010ffff!", "a/é", "a/", "b/a/":
        agent = Agent(session=store.session(id))
        agent.messages = ["hi"]
        await agent.wait_for_idle()

    async def listed(**options):
        return [each.id for each in await store.list_sessions(**options)]

    assert await listed(prefix="a/") == ["a/", "a/é", "a/\U0010ffff!", "a/1"]
    assert await listed(prefix="a/", limit=2) == ["a/", "a/é"]
    assert await listed(prefix="a%") == ["a%/3"] and await listed(prefix="a_") == []
    assert await listed(limit=1) == ["b/a/"] and await listed(limit=0) == []
    for bad in {"limit": -1}, {"limit": "2"}, {"prefix": 17}, {"prefix": "\0"}:
        with pytest.raises(ConfigurationError, match="limit|prefix"):
            await listed(**bad)
