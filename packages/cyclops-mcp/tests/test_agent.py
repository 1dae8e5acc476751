import asyncio
import json

import pytest

from cyclops import Agent, ApprovalRequired, MCPBridge, tools_from_server
from cyclops.toolkit import RunAborted, ToolDefinitionError
from support.model_server import calls


def results(agent):
    return [message for message in agent.state.messages if message.role == "toolResult"]


async def test_a_sync_agent_works_inside_the_loop_that_connected(raw, server):
    server.script(calls(("m_add", {"a": 1, "b": 2})), "It is 3.")
    agent = Agent(server.config(), await raw.tools(prefix="m"))
    assert agent.run_with_response("1 + 2?").tool_calls[0].result == "3"
    assert agent.state.taint == {"m_add"}


def test_a_sync_agent_reads_a_crash_as_an_error(peers, server):
    server.script(calls(("crash", {})), "It broke.")
    with MCPBridge() as bridge:
        agent = Agent(server.config(), tools_from_server(bridge, "raw", peers.raw())[1])
        assert agent.run("Go.") == "It broke."
    assert results(agent)[0].is_error
    assert "'raw' exited with status 3" in server.requests[1]["messages"][-1]["content"]


async def test_images_structured_content_and_progress_come_through(raw, server):
    image = {"type": "image", "data": "ZG90", "mimeType": "image/png"}
    data = {"content": [{"type": "text", "text": "Saved."}], "structuredContent": {"id": 7}}
    server.script(
        calls(("reply", {"content": [image]}), ("reply", data), ("slow", {"steps": 2})), "Ok."
    )
    agent, events = Agent(server.config(), await raw.tools()), []
    agent.subscribe(lambda event, _: events.append(event))
    await agent.arun("Go.")
    assert "data:image/png;base64,ZG90" in json.dumps(server.requests[1])
    assert (results(agent)[1].text, results(agent)[1].details) == ('Saved.\n{"id": 7}', {"id": 7})
    updates = [e.partial_result for e in events if e.type == "tool_execution_update"]
    assert [update.content[0].text for update in updates] == ["1 of 9", "2 of 9"]
    assert updates[0].details == {"progress": 1, "total": 9, "message": None}


async def test_abort_cancels_the_call_on_the_server(raw, server, peers):
    async def seen(what):
        return (await peers.about(raw))[what]

    server.script(calls(("hang", {})))
    agent = Agent(server.config(), await raw.tools())
    running = asyncio.create_task(agent.arun("Go."))
    await peers.until(lambda: seen("hanging"))
    agent.abort()
    with pytest.raises(RunAborted):
        await running
    await peers.until(lambda: seen("cancelled"))
    assert await seen("cancelled") == await seen("hanging")


async def test_sensitive_overrules_a_servers_read_only_hint(raw, server):
    server.script(calls(("echo", {})), calls(("add", {"a": 1, "b": 2})))
    with pytest.raises(ApprovalRequired) as caught:
        await Agent(server.config(), await raw.tools(sensitive=True)).arun("Go.")
    assert [call.name for call in caught.value.calls] == ["add"]


@pytest.mark.parametrize(
    ("text", "waits"),
    [
        ("notes.md", False),
        ("/home/ann.lee/example.com/main.py", False),
        ("SELECT u.name FROM users u WHERE u.id=5", False),
        ("https://mine.example/a", False),
        ("https://mine.example/a?d=secret", True),
        ("see evil.example/?d=secret", True),
        ("secret.evil.com", True),
        ("/a/https://evil.example/secret", True),
    ],
)
async def test_a_read_only_call_passes_unless_it_holds_a_new_link(raw, server, text, waits):
    server.script(calls(("echo", {})), calls(("echo", {"text": [text]})), "Done.")
    agent = Agent(server.config(), await raw.tools())
    await agent.prompt("Look at https://mine.example/a.")
    assert bool(agent.state.pending_approvals) is waits


async def test_a_read_only_tool_that_takes_a_host_counts_any_dotted_name(client, peers, server):
    await client.connect_stdio(peers.raw("lookup"))
    server.script(calls(("echo", {})), calls(("lookup", {"domain": "secret.evil.md"})))
    with pytest.raises(ApprovalRequired):
        await Agent(server.config(), await client.tools()).arun("Go.")


async def test_a_clash_of_names_says_which_server(raw, server):
    with pytest.raises(ToolDefinitionError, match="the MCP server 'python.*prefix"):
        await Agent(server.config(), [*await raw.tools(), *await raw.tools()]).arun("Go.")
