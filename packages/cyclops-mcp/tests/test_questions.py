"""A server's questions to the user. Over stdio the revision is the older one."""

import asyncio
import contextlib
import json

import mcp
import pytest
from mcp import types

from cyclops import Agent, Answer, ApprovalRequired
from cyclops.mcp import MCPClient, MCPServer, elicit
from cyclops.toolkit import ToolError, tool
from support.model_server import calls


@pytest.fixture(params=["older", "current"])
def connect(request, peers, desk_url):
    @contextlib.asynccontextmanager
    async def connected(**settings):
        async with MCPClient(**settings) as client:
            is_old = request.param == "older"
            await (client.connect_stdio(peers.desk) if is_old else client.connect_http(desk_url))
            yield client

    return connected


async def events(client):
    return json.loads(await client.call_tool("events"))


async def test_questions_are_answered_without_a_time_limit_and_nothing_runs_twice(connect):
    asked, answers = [], iter([{"row": "12"}, True, None, {"row": "front"}, True, False])

    async def answer(question):
        asked.append(question)
        await asyncio.sleep(2.2 * (len(asked) == 1))
        return next(answers)

    async with connect(on_elicitation=answer, timeout_ms=2000) as client:
        before = len(await events(client))
        (book,) = await client.tools(include=["book"], timeout_ms=2000)
        assert await book.execute(twice=True) == "Booked 12 aisle."
        assert (await events(client))[before:] == ["began"]
        assert [question["message"] for question in asked] == ["Which seat?", "Are you sure?"]
        assert asked[0]["requested_schema"]["properties"]["note"] == {"type": "string"}
        assert await book.execute() == "Not booked."  # Declined.
        assert await book.execute() == "Not booked."  # The answer does not fit the form.

        assert await client.call_tool("refund", {"amount": 5}) == "Refunded."
        with pytest.raises(ToolError, match="not approved"):
            await client.call_tool("refund", {"amount": 6})
        assert asked[-1]["message"] == 'Run refund with {"amount": 6}?'
        assert (await events(client))[-1] == "refunded 5"


async def test_a_client_that_has_not_opted_in_is_never_asked(connect):
    async with connect() as client:
        for name, arguments in [("book", {}), ("refund", {"amount": 1})]:
            with pytest.raises(ToolError, match="client cannot ask"):
                await client.call_tool(name, arguments)


async def test_an_approval_holds_only_for_the_arguments_that_were_shown(desk_url):
    async def never(context, params):
        raise AssertionError

    async with mcp.Client(desk_url, elicitation_callback=never) as client:
        call = client.session.call_tool
        asked = await call("refund", {"amount": 1}, allow_input_required=True)
        yes = dict.fromkeys(asked.input_requests, types.ElicitResult(action="accept"))
        other = await call("refund", {"amount": 9}, input_responses=yes, allow_input_required=True)
        assert isinstance(other, types.InputRequiredResult)


async def test_a_served_agent_can_put_its_approvals_to_the_clients_user(server):
    async def ask_the_user(call):
        return await elicit(f"May I {call.name}?") is not None

    server.script(calls(("pay", {})), lambda request: request["messages"][-1]["content"])
    pay = tool(name="pay", requires_approval=True)(lambda: "Paid.")
    agent = Agent(server.config(approver=ask_the_user), [pay])
    served, url = MCPServer(load_plugins=False), asyncio.Future()
    served.add_tool(agent.as_tool("clerk", "Pays bills."))
    serving = asyncio.create_task(served.run_http(port=0, on_ready=url.set_result))
    async with MCPClient(on_elicitation=lambda asked: asked["message"] == "May I pay?") as client:
        await client.connect_http(await url)
        assert await client.call_tool("clerk", {"task": "Pay the bill."}) == "Paid."
    serving.cancel()
    await asyncio.wait([serving])
    assert len(server.requests) == 2


async def pause_of(run):
    with pytest.raises(ApprovalRequired) as paused:
        await run
    (call,) = paused.value.calls
    return call


@pytest.fixture
def in_new_agent(server, store, peers):
    """Each step has a client and an agent of its own, as another process would."""

    async def step(url, decisions=None):
        async with MCPClient(can_pause=True) as client:
            await (client.connect_http(url) if url else client.connect_stdio(peers.desk))
            tools = await client.tools(sensitive=False)  # So that only the server asks.
            agent = Agent(server.config(), tools, session=store.session("s"))
            return await (agent.aresume(decisions) if decisions else agent.arun("Go."))

    server.default = lambda request: request["messages"][-1]["content"]
    return step


async def test_each_question_is_a_saved_pause(server, in_new_agent, desk_url):
    server.script(calls(("book", {"twice": True})))
    first = await pause_of(in_new_agent(desk_url))
    assert (first.kind, first.name, first.arguments["message"]) == (
        "external",
        "book",
        "Which seat?",
    )
    again = await pause_of(in_new_agent(desk_url, {first.id: Answer({"row": "front"})}))
    assert "did not fit the form" in again.reason
    second = await pause_of(in_new_agent(desk_url, {again.id: Answer({"row": 3})}))
    assert (second.arguments["message"], second.id != first.id) == ("Are you sure?", True)
    assert await in_new_agent(desk_url, {second.id: Answer(True)}) == "Booked 3 aisle."

    server.script(calls(("book", {})))
    declined = await pause_of(in_new_agent(desk_url))
    assert await in_new_agent(desk_url, {declined.id: False}) == "Not booked."


async def test_a_restarted_server_takes_an_approval_and_says_what_has_expired(server, in_new_agent):
    server.script(calls(("refund", {"amount": 5})), calls(("book", {})))
    approval = await pause_of(in_new_agent(None))
    question = await pause_of(in_new_agent(None, {approval.id: Answer(True)}))
    assert server.requests[-1]["messages"][-1]["content"] == "Refunded."
    assert "has expired" in await in_new_agent(None, {question.id: Answer({"row": 1})})
