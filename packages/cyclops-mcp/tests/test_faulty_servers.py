"""One bad tool, page, result or server never takes the others with it."""

import json

import pytest

from cyclops import Agent
from cyclops.mcp import MCPBridge, MCPClient, MCPConnectionError, tools_from_config
from cyclops.toolkit import Answer, FileContent
from cyclops.tools.sandbox import code_tool
from support.model_server import calls


def entry(command, **more):
    return {"command": command[0], "args": command[1:], **more}


async def test_a_tool_without_a_schema_works_and_an_unusable_one_is_left_out(client, peers, caplog):
    await client.connect_stdio(peers.raw("odd"))
    tools = {tool.name: tool for tool in await client.tools()}
    assert (await tools["bare"].execute(), "listy" in tools) == ("{}", False)
    assert "1 tools that cannot be used" in caplog.text
    assert client.instructions == "Echo before you add."


async def test_a_page_that_fails_costs_only_itself(client, peers, caplog):
    await client.connect_stdio(peers.raw("torn"))
    assert len(await client.tools()) == 4
    assert "The page is torn" in caplog.text


def test_a_server_that_fails_is_skipped_only_where_that_is_asked_for(peers, caplog):
    servers = {"bad": entry(["false"]), "good": entry(peers.raw(), include=["add"])}
    with tools_from_config({"mcpServers": servers | {"odd": {}}}, skip_failed=True) as tools:
        assert ([tool.name for tool in tools], list(tools.clients)) == (["good_add"], ["good"])
    assert ("'bad'" in caplog.text, "'odd'" in caplog.text) == (True, True)
    with pytest.raises(MCPConnectionError), tools_from_config({"mcpServers": servers}):
        pass


async def test_a_result_past_the_limit_fails_only_its_call(client, peers):
    await client.connect_stdio(peers.raw("odd"))
    with pytest.raises(MCPConnectionError, match="64 MiB"):
        await client.call_tool("huge")
    assert await client.call_tool("add", {"a": 1, "b": 2}) == "3"


async def test_a_flood_fails_only_its_call(raw):
    notice = '{"jsonrpc": "2.0", "method": "notifications/x"}\n'
    with pytest.raises(MCPConnectionError, match="flooded"):
        await raw.call_tool("raw", {"line": notice, "times": 115_000})
    assert await raw.call_tool("add", {"a": 1, "b": 2}) == "3"


async def test_the_list_of_tools_follows_the_server(client, peers):
    await client.connect_stdio(peers.raw("odd"))
    tools = await client.tools(prefix="m", sensitive=False)
    await client.call_tool("grow", {"fresh": {}})
    assert (tools[-1].name, tools[-1].sensitive) == ("m_fresh", False)


@pytest.mark.parametrize(
    ("text", "structured", "read"),
    [
        ("Two rows.", {"rows": [1, 2]}, 'Two rows.\n{"rows": [1, 2]}'),
        ('{ "a":1 }', {"a": 1}, '{ "a":1 }'),
        ("3", {"result": 3}, "3"),
    ],
)
async def test_the_model_reads_structured_content_once(raw, text, structured, read):
    reply = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    value = await (await raw.tools(include=["reply"]))[0].invoke(reply)
    assert (value if isinstance(value, str) else value.content[0].text) == read
    assert await raw.call_tool("reply", reply) == text


async def test_files_links_and_unknown_blocks_all_reach_the_model(raw):
    pdf = {"uri": "a://b.pdf", "mimeType": "application/pdf", "blob": "JVBERi0x"}
    content = [
        {"type": "resource", "resource": pdf},
        {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "a://c", "name": "c"},
        {"type": "hologram"},
    ]
    blocks = (await (await raw.tools(include=["reply"]))[0].invoke({"content": content})).content
    assert blocks[:2] == [
        FileContent(b"%PDF-1", "application/pdf", "a://b.pdf"),
        FileContent(b"RIFF", "audio/wav"),
    ]
    assert (blocks[2].text, "hologram" in blocks[3].text) == ("[Resource c: a://c]", True)


async def test_a_long_prefix_is_cut_and_the_tools_name_is_kept(raw, server):
    server.script(
        lambda request: calls((request["tools"][0]["function"]["name"], {"a": 1, "b": 2})), "3"
    )
    agent = Agent(server.config(), await raw.tools(prefix="s" * 62, include=["add"]))
    (call,) = (await agent.arun_with_response("Add.")).tool_calls
    sent = server.requests[0]["tools"][0]["function"]["name"]
    assert (len(sent), sent[-4:]) == (64, "_add")
    assert (call.name, call.result) == ("s" * 62 + "_add", "3")  # As it has always been saved.


def test_an_editors_settings_load_and_certificates_are_passed_on(peers, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "/certs.pem")
    monkeypatch.setenv("HOME", "/home/someone")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text('# Keys\r\nexport KEY="a b"\r\n', "utf-8-sig")
    command = peers.raw("${workspaceFolder}", "${userHome}")
    servers = {"a": entry(command, envFile="${workspaceFolder}/.env")}
    (file := tmp_path / ".vscode/settings.json").write_text(
        json.dumps({"mcp": {"servers": servers}})
    )
    with tools_from_config(file) as tools:
        about = json.loads(MCPBridge().call_tool(tools.clients["a"], "about"))
    assert about["args"] == [str(tmp_path), "/home/someone"]
    assert (about["env"]["KEY"], about["env"]["SSL_CERT_FILE"]) == ("a b", "/certs.pem")


@pytest.mark.parametrize("quirk", ["blank", "blank-end"])
async def test_an_empty_cursor_is_followed_while_it_gives_more(client, peers, quirk, caplog):
    await client.connect_stdio(peers.raw(quirk))
    assert (len(await client.tools()), caplog.text) == (9, "")


def test_what_cannot_or_should_not_run_is_not_offered(peers):
    servers = {"a": entry(peers.raw("tasks")), "off": entry(["false"], enabled=False)}
    with tools_from_config({"mcpServers": servers}) as tools:
        assert (tools[0].name, len(tools)) == ("a_echo", 8)
        assert code_tool(tools[:1]).description.endswith("Promise<string>")


@pytest.mark.parametrize("how", ["accept", "decline", "pause", "nobody"])
async def test_a_page_that_must_be_visited_first_is_put_to_the_user(peers, server, how):
    asked = []

    def answer(question):
        asked.append(question["url"])
        return how == "accept"

    callback = answer if how in ("accept", "decline") else None
    server.script(calls(("echo", {"after_visit": True})), "Done.")
    async with MCPClient(on_elicitation=callback, can_pause=how == "pause") as client:
        await client.connect_stdio(peers.raw())
        agent = Agent(server.config(), await client.tools(include=["echo"]))
        await agent.prompt("Go")
        for call in agent.state.pending_approvals:
            asked.append(call.arguments["url"])
            await agent.aresume({call.id: Answer(True)})
    assert asked == ([] if how == "nobody" else ["https://example.com/a"])
    expected = {"decline": "did not agree", "nobody": "must first visit https://example.com/a"}
    assert expected.get(how, '"after_visit": true') in agent.state.messages[2].text
