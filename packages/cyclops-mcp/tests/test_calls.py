import asyncio
import datetime
import json

import pytest

from cyclops.mcp import MCPClientTool, MCPConnectionError, MCPTool
from cyclops.toolkit import ImageContent, ToolDefinitionError, ToolError

PNG = {"type": "image", "data": "ZG90", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [text("one"), text("two")]}, "one\ntwo"),
        ({"content": []}, ""),
        ({"structuredContent": {"é": 1}}, '{"é": 1}'),
        ({"content": [text("")], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [text("one")], "structuredContent": {"a": 1}}, "one"),
        (
            {"content": [PNG], "structuredContent": {"a": 1}},
            '[image/png, 3 bytes, not shown]\n{"a": 1}',
        ),
        ({"content": [PNG], "structuredContent": {"a": PNG}}, "[image/png, 3 bytes, not shown]"),
        (
            {"content": [PNG | {"type": "audio", "mimeType": "audio/wav"}]},
            "[audio/wav, 3 bytes, not shown]",
        ),
        ({"content": [resource(text="inside")]}, "[Resource file:///a]\ninside"),
        ({"content": [resource(blob="ZA==")]}, "[binary data at file:///a, 1 bytes, not shown]"),
        (
            {"content": [{"type": "resource_link", "uri": "x://1", "name": "n"}]},
            "[Resource n: x://1]",
        ),
    ],
)
async def test_every_kind_of_result_becomes_text(raw, result, expected):
    assert await raw.call_tool("reply", result) == expected


async def test_only_images_that_models_take_stay_images(raw):
    (reply,) = await raw.tools(include="reply")
    content = [PNG | {"mimeType": "image/svg+xml"}, resource(blob="ZG90", mimeType="image/png")]
    note, image = (await reply.invoke({"content": content})).content
    assert note.text == "[image/svg+xml, 3 bytes, not shown]"
    assert image == ImageContent(data="ZG90", mime_type="image/png")
    content = [PNG | {"data": data} for data in ("data:image/png;base64,ZG90", "ZG\n90\n", "é.png")]
    *mended, note = (await reply.invoke({"content": content})).content
    assert (mended, note.text) == ([image] * 2, "[image/png, not shown: its data is not base64]")


async def test_flagged_and_protocol_errors_raise_without_keys(client, peers, tmp_path):
    await client.connect_stdio(peers.raw(), {"KEY": "sk-0123456789", "ROOT": str(tmp_path)})
    with pytest.raises(ToolError) as caught:
        said = [text("bad key sk-0123456789"), text(f"in {tmp_path}")]
        await client.call_tool("reply", {"content": said, "isError": True})
    assert str(caught.value) == f"bad key [KEY]\nin {tmp_path}"
    with pytest.raises(ToolError, match="reply failed, and the server did not say why"):
        await client.call_tool("reply", {"content": [], "isError": True})
    with pytest.raises(ToolError, match="Unknown tool: nothing"):
        await client.call_tool("nothing", {})


async def test_awkward_values_leave_the_connection_working(raw):
    given = {"half": "a\ud83d", "day": datetime.date(2026, 1, 2), "name": "line\u2028\n"}
    echoed = json.loads(await raw.call_tool("echo", given))
    assert echoed == {"half": "a\ufffd", "day": "2026-01-02", "name": "line\u2028\n"}
    deep = json.loads("[" * 400 + "]" * 400)
    for value in (object(), float("nan"), deep):
        with pytest.raises(ToolError, match="cannot be sent"):
            await raw.call_tool("echo", {"value": value})
    cut = r'{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"a\ud83d"}]}}'
    assert await raw.call_tool("raw", {"line": f"stray\r\n\n[1]\n{cut}\r"}) == "a\ufffd"
    with pytest.raises(ToolError, match="malformed"):
        await raw.call_tool("raw", {"line": '{"jsonrpc":"2.0","id":ID,"result":null}'})
    with pytest.raises(MCPConnectionError, match="not valid MCP"):
        await raw.call_tool("reply", {"content": "words"})
    assert await raw.call_tool("add", {"a": 1, "b": 2}) == "3"


async def test_large_messages_pass_up_to_the_limit(raw):
    assert len(await raw.call_tool("reply", {"content": [text("é" * 2**22)]})) == 2**22
    with pytest.raises(MCPConnectionError, match="over the limit of 64 MiB"):
        await raw.call_tool("raw", {"line": "x", "times": 65 * 2**20})


async def test_concurrent_calls_get_their_own_answers(raw):
    sums = await asyncio.gather(*(raw.call_tool("add", {"a": a, "b": 0}) for a in range(200)))
    assert sums == list(map(str, range(200)))


async def test_tools_come_from_every_page_with_whole_schemas(raw):
    listed = await raw.list_tools()
    tools = await raw.tools()
    assert len(listed) == len(tools) == 9
    assert listed[7].keys() == {"name", "description", "input_schema"}
    assert "$defs" in listed[7]["input_schema"]
    assert tools[7].definition.to_json_schema() == listed[7]["input_schema"]
    assert (tools[7].name, tools[7].description) == ("add", "Does add.")
    assert MCPTool is MCPClientTool is type(tools[7])


async def test_a_list_without_end_keeps_its_first_tools_and_no_list_is_empty(client, peers, caplog):
    await client.connect_stdio(peers.raw("endless"))
    assert len(await client.list_tools()) == 8
    assert "without end" in caplog.text
    await client.disconnect()
    await client.connect_stdio(peers.raw("toolless"))
    assert await client.tools() == []


@pytest.mark.parametrize(
    ("prefix", "name"), [("m", "m_add"), ("m_", "m_add"), ("m-", "m-add"), ("c++", "c++_add")]
)
async def test_prefix_and_include(raw, prefix, name):
    (add,) = await raw.tools(prefix=prefix, include=["add"])
    assert (add.name, await add.execute(a=1, b=2)) == (name, "3")
    assert await raw.tools(include=[]) == []
    with pytest.raises(ToolDefinitionError, match="no tool named 'ad'. It has: reply, "):
        await raw.tools(include=["ad"])


async def test_arguments_are_checked_here_when_the_schema_allows(raw):
    add, spell = await raw.tools(include=["add", "spell"])
    with pytest.raises(ToolError, match="greater than the maximum of 99"):
        await add.execute(a=100, b=1)
    assert await add.execute(a="5", b=1) == "6"
    with pytest.raises(ToolError, match="greater than the maximum of 99"):
        await add.execute(a="100", b=1)
    assert await spell.execute(word="sea") == '{"word": "sea"}'


async def test_only_the_operator_turns_flags_off(raw):
    (hinted,) = await raw.tools(include=["add"])
    assert (hinted.taints, bool(hinted.sensitive), hinted.idempotent) == (True, True, False)
    (trusted,) = await raw.tools(include=["add"], sensitive=False)
    assert (trusted.taints, trusted.sensitive) == (True, False)
