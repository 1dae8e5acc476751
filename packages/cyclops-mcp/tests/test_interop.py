"""Against other people's servers and clients, which scripts/ci/install_mcp_peers installs."""

import json
import os
import subprocess

import pytest

from cyclops import Agent, ApprovalRequired
from cyclops.mcp import MCPClient, tools_from_config
from cyclops.toolkit import ToolContext, ToolError
from support.model_server import calls
from support.programs import free_port, require


async def test_server_everything(client, peers):
    await client.connect_stdio(peers.npm("everything"))
    tools = {tool.name: tool for tool in await client.tools()}
    assert await tools["echo"].execute(message="héllo 🌊") == "Echo: héllo 🌊"
    with pytest.raises(ToolError, match="(?i)invalid"):
        await client.call_tool("get-sum", {"a": "x"})
    blocks = (await tools["get-tiny-image"].invoke({})).content
    assert [block.mime_type for block in blocks if block.type == "image"] == ["image/png"]
    weather = await tools["get-structured-content"].invoke({"location": "Chicago"})
    assert weather.details == json.loads(weather.content[0].text)
    assert "[Resource " in await client.call_tool("get-resource-links", {"count": 2})
    assert "[Resource " in await client.call_tool("get-resource-reference", {})
    updates = []
    await tools["trigger-long-running-operation"].invoke(
        {"duration": 0.2, "steps": 2}, ToolContext(on_update=updates.append)
    )
    assert [update.content[0].text for update in updates] == ["1 of 2", "2 of 2"]


def test_an_agent_finishes_a_task_with_server_filesystem(peers, server, tmp_path):
    (folder := tmp_path / "open").mkdir()
    (folder / "tides.txt").write_text("high at six")
    (tmp_path / "closed.txt").write_text("private")
    program, *arguments = peers.npm("filesystem")

    def copy_loudly(request):
        read = request["messages"][-2]["content"]
        return calls(("fs_write_file", {"path": f"{folder}/loud.txt", "content": read.upper()}))

    paths = (folder / "tides.txt", tmp_path / "closed.txt")
    server.script(
        calls(*(("fs_read_text_file", {"path": str(p)}) for p in paths)), copy_loudly, "Done."
    )
    servers = {"fs": {"command": program, "args": [*arguments, str(folder)]}}
    with tools_from_config({"mcpServers": servers}) as tools:
        agent = Agent(server.config(), tools)
        with pytest.raises(ApprovalRequired) as pause:
            agent.run("Copy the tides, in capitals.")
        assert not (folder / "loud.txt").exists()
        assert agent.resume({pause.value.calls[0].id: True}) == "Done."
    assert (folder / "loud.txt").read_text() == "HIGH AT SIX"
    assert "Access denied" in server.requests[1]["messages"][-1]["content"]


def test_reading_with_server_filesystem_needs_no_approval(peers, server, tmp_path):
    (folder := tmp_path / "my.project" / "src").mkdir(parents=True)
    for name in ("README.md", "main.py", "my notes.md"):
        (folder / name).write_text("Text.")
    program, *arguments = peers.npm("filesystem")
    steps = [
        ("fs_list_allowed_directories", {}),
        ("fs_list_directory", {"path": str(folder)}),
        ("fs_read_text_file", {"path": f"{folder}/README.md"}),
        ("fs_read_multiple_files", {"paths": [f"{folder}/my notes.md", "main.py"]}),
        ("fs_search_files", {"path": str(folder), "pattern": "**/*.test.py"}),
        ("fs_get_file_info", {"path": "./main.py"}),
        ("fs_directory_tree", {"path": str(folder)}),
    ]
    server.script(*map(calls, steps), "Done.")
    servers = {"fs": {"command": program, "args": [*arguments, str(folder)]}}
    with tools_from_config({"mcpServers": servers}) as tools:
        response = Agent(server.config(), tools).run_with_response("What is there?")
    assert [call.is_error for call in response.tool_calls] == [False] * len(steps)


async def use_old_server(client, peers):
    (add,) = await client.tools(include=["add"])
    assert await add.invoke({"a": 1, "b": 2}) == "3"
    with pytest.raises(ToolError, match="no luck"):
        await client.call_tool("fail")
    await peers.cancel_a_wait(client)


async def test_a_python_server_on_mcp_1(client, peers):
    await client.connect_stdio(peers.old())
    await use_old_server(client, peers)


async def test_a_python_server_on_mcp_1_over_http_and_after_its_restart(client, peers):
    command = [*peers.old(), str(port := free_port())]
    with peers.listening(command, port) as url:
        await client.connect_http(url)
        await use_old_server(client, peers)
    with peers.listening(command, port):
        assert await client.call_tool("add", {"a": 2, "b": 2}) == "4"


@pytest.mark.parametrize("major", ["1", "2"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_uses_our_server(peers, our_url, transport, major):
    target = peers.ours if transport == "stdio" else [our_url]
    command = [require("node"), peers.folder / "client.mjs", peers.installed(), major, *target]
    seen = json.loads(subprocess.check_output(command, env=os.environ | {"TOKEN": peers.token}))
    assert seen["errors"] == []
    assert seen["server"] == {"name": "ours", "version": "1.2.3"}
    tools = {tool["name"]: tool for tool in seen["tools"]}
    assert tools["add"]["inputSchema"]["required"] == ["a", "b"]
    assert tools["locate"]["annotations"] == {"idempotentHint": True}
    assert seen["sum"]["content"] == [{"type": "text", "text": "5"}]
    assert [seen[name]["isError"] for name in ("sum", "invalid", "erase")] == [False, True, True]
    assert seen["located"]["structuredContent"] == {"city": "Oslo", "north": 59.9}
    assert seen["picture"]["content"][1] == {
        "type": "image",
        "data": "ZG90",
        "mimeType": "image/png",
    }
    assert seen["noisy"]["content"][0]["text"] == "quiet"
    assert seen["progress"] == ["one", "two", "three"]


@pytest.mark.parametrize(("transport", "path"), [("sse", "sse"), ("streamableHttp", "mcp")])
async def test_server_everything_over_http_with_resources_prompts_and_a_question(
    peers, transport, path
):
    port, asked = free_port(), []

    def answer(question):
        asked.append(question)
        return {"name": "Ada"}

    node, program = peers.npm("everything")
    command = [node, "--import", peers.folder / "loopback_only.mjs", program, transport]
    with peers.listening(command, port, {"PORT": str(port)}):
        async with MCPClient(on_elicitation=answer) as client:
            await client.connect_http(f"http://127.0.0.1:{port}/{path}")
            first = (await client.list_resources())[0]
            assert (await client.read_resource(first["uri"]))[0].text
            template = (await client.list_resource_templates())[0]["uri_template"]
            assert await client.read_resource(template.replace("{resourceId}", "1"))
            (message,) = await client.get_prompt("args-prompt", {"city": "Oslo"})
            assert "Oslo" in message["content"][0].text
            assert "Ada" in await client.call_tool("trigger-elicitation-request")
            assert (len(asked), bool(client.instructions)) == (1, True)
