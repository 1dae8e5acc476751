"""Resources and prompts, with Cyclops at both ends."""

import asyncio

import mcp
import pytest
from mcp import types

from cyclops import Agent
from cyclops.mcp import MCPServer
from cyclops.toolkit import FileContent, ToolDefinitionError, ToolError
from support.model_server import calls


@pytest.fixture
async def desk(client, desk_url):
    await client.connect_http(desk_url)
    return client


async def test_resources_and_templates_are_listed_and_read(desk):
    assert [each["name"] for each in await desk.list_resources()] == ["rules", "desk://map"]
    assert (await desk.list_resource_templates())[0]["uri_template"] == "desk://flights/{number}"
    assert (await desk.read_resource("desk://rules"))[0].text == "No pets."
    assert (await desk.read_resource("desk://flights/7"))[0].text == '{"to": "Oslo"}'
    pdf = FileContent(b"%PDF-1", "application/pdf", "desk://map")
    assert await desk.read_resource("desk://map") == [pdf]


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("desk://nothing", "no resource"),
        ("desk://flights/8", "No such flight"),
        ("desk://flights/x", "valid integer"),
        ("desk://files/..%2Fsecret", "out of a folder"),
    ],
)
async def test_a_resource_that_cannot_be_read_says_why(desk, uri, message):
    with pytest.raises(ToolError, match=message):
        await desk.read_resource(uri)


async def test_a_model_reads_resources_and_is_tainted(desk, server):
    server.script(
        calls(("d_list_resources", {"containing": "rules"})),
        calls(("d_read_resource", {"uri": "desk://rules"})),
        "No pets, then.",
    )
    agent = Agent(server.config(), await desk.tools(prefix="d", resources=True))
    await agent.arun("May I bring a dog?")
    listed, read = (request["messages"][-1]["content"] for request in server.requests[1:])
    assert ("desk://rules" in listed, "desk://map" in listed, read) == (True, False, "No pets.")
    assert agent.state.taint == {"d_list_resources", "d_read_resource"}


async def test_a_uri_that_the_server_does_not_list_waits_after_taint(desk, server):
    read = calls(("read_resource", {"uri": "desk://flights/7"}))
    server.script(calls(("list_resources", {})), read)
    agent = Agent(server.config(), await desk.tools(resources=True))
    await agent.prompt("Where do I fly?")
    assert [call.code for call in agent.state.pending_approvals] == ["taint"]


async def test_a_prompt_starts_a_run_and_taints_it(desk, server):
    (prompt,) = await desk.list_prompts()
    assert prompt["description"] == "Plan a trip."
    assert prompt["arguments"][0] == {"name": "city", "description": "Where to.", "required": True}
    server.script("Take the train.")
    agent = Agent(server.config())
    await agent.arun(await desk.get_prompt("plan", {"city": "Oslo", "pace": ""}))
    assert agent.state.messages[0].text == "Plan a slow trip to Oslo."
    assert [source.rpartition(":")[2] for source in agent.state.taint] == ["plan"]
    with pytest.raises(ToolError, match="city"):
        await desk.get_prompt("plan")


async def test_arguments_are_completed_by_function_and_by_type(desk_url):
    prompt = types.PromptReference(name="plan")
    async with mcp.Client(desk_url) as client:
        for name, typed, values in [("city", "O", ["Oslo"]), ("pace", "F", ["fast"])]:
            found = await client.complete(prompt, {"name": name, "value": typed})
            assert found.completion.values == values


@pytest.mark.filterwarnings("ignore:.*subscribe")
async def test_subscribers_of_both_revisions_hear_of_a_change(desk_url):
    heard = asyncio.Queue()
    async with (
        mcp.Client(desk_url, mode="legacy", message_handler=heard.put) as old,
        mcp.Client(desk_url) as new,
        new.listen(resource_subscriptions=["desk://rules"]) as changes,
        asyncio.timeout(20),
    ):
        await old.subscribe_resource("desk://rules")
        await new.call_tool("touch")
        assert (await anext(changes)).uri == (await heard.get()).params.uri == "desk://rules"


@pytest.mark.parametrize(
    ("uri", "message"), [("rules", "not a URI"), ("a://{x", "template"), ("a://{x}", "'name' must")]
)
def test_a_resource_that_could_never_be_read_is_refused(uri, message):
    with pytest.raises(ToolDefinitionError, match=message):
        MCPServer(load_plugins=False).add_resource(uri, "", lambda name: name)
