import asyncio
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys

import httpx2
import mcp
import pytest

from cyclops.mcp import MCPClient, MCPConnectionError, MCPServer, elicit
from cyclops.toolkit import (
    Approve,
    CyclopsError,
    Deny,
    FileContent,
    PendingApproval,
    ToolDefinitionError,
    ToolError,
    ToolResult,
    tool,
)
from support.model_server import Reply
from support.programs import free_port

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
PLUGIN = """
import os
from cyclops.toolkit import Approve, Deny, PendingApproval
from cyclops.toolkit import Toolkit, tool
print("from a plugin")
os.write(1, b"from a plugin's library\\n")
class Extras(Toolkit):
    @tool
    def extra(self): return "plugged in"
"""


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


@contextlib.asynccontextmanager
async def serving(*tools, approver=None, **options):
    server, ready = MCPServer(load_plugins=False, approver=approver), asyncio.Future()
    for each in tools:
        server.add_tool(each)
    running = asyncio.create_task(
        server.run_http(on_ready=ready.set_result, **{"port": 0} | options)
    )
    try:
        yield await ready
    finally:
        running.cancel()
        await asyncio.wait([running])


def test_nothing_but_messages_reaches_stdout(peers, tmp_path):
    (tmp_path / "extras.py").write_text(PLUGIN)
    (info := tmp_path / "extras-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cyclops.toolkits]\nextras = extras:Extras\n")
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(peers.ours, env=env, text=True, **streams) as process:

        def ask(message):
            print(message if isinstance(message, str) else json.dumps(message), file=process.stdin)
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        assert ask(request(1, "initialize", **HELLO))["result"]["serverInfo"]["name"] == "ours"
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}\n', file=process.stdin)
        assert (
            ask(request(2, "tools/call", name="noisy"))["result"]["content"][0]["text"] == "quiet"
        )
        huge = request(3, "tools/call", name="locate", arguments={"id": 9, "city": "x" * 2**26})
        for answer in (ask(huge), ask(dict(reversed(huge.items())))):
            assert (answer["id"], "64 MiB" in answer["error"]["message"]) == (3, True)
        extra = ask(request(4, "tools/call", name="extra"))["result"]
        assert extra["content"][0]["text"] == "plugged in"
        names = {each["name"] for each in ask(request(5, "tools/list"))["result"]["tools"]}
        assert "calculator" not in names
        out, err = process.communicate()
    assert (process.returncode, out) == (0, "")
    for source in ("print", "the buffer", "the descriptor", "a child", "a plugin", "a plugin's"):
        assert f"from {source}" in err
    assert "printed before serving" in err


def test_ctrl_c_stops_a_server_that_waits_for_input(peers):
    def heed():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(peers.ours, preexec_fn=heed, text=True, env=env, **streams) as process:
        print(json.dumps(request(1, "initialize", **HELLO)), file=process.stdin, flush=True)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_our_client_and_server(client, peers, our_url, transport):
    if transport == "stdio":
        await client.connect_stdio(peers.ours)
    else:
        await client.connect_http(our_url, {"Authorization": f"Bearer {peers.token}\n"})
    tools = {each.name: each for each in await client.tools()}
    assert await client.call_tool("add", {"a": 1, "b": "2"}) == "3"
    assert (await tools["locate"].invoke({"city": "Oslo"})).details == {
        "city": "Oslo",
        "north": 59.9,
    }
    assert (await tools["picture"].invoke({})).content[1].data == "ZG90"
    for name, arguments, message in [
        ("add", {"a": "x"}, "^Error: Invalid arguments: a: .*b: Field required"),
        ("locate", {"city": "Rome"}, "^Error: Only Oslo is known.$"),
        ("erase", {}, "was not run: it needs approval"),
        ("nothing", {}, "'nothing' not found. Available tools: locate"),
    ]:
        with pytest.raises(ToolError, match=message):
            await client.call_tool(name, arguments)
    await peers.cancel_a_wait(client)
    assert json.loads(await client.call_tool("events")) == ["cancelled"]


async def test_every_kind_of_failure_is_flagged(client):
    async def cancelled():
        raise asyncio.CancelledError

    async def sleepy():
        await asyncio.sleep(100)

    failing = {
        "division by zero": tool(lambda: 1 / 0, name="a"),
        "^Error: 4$": tool(lambda: sys.exit(4), name="b"),
        "CancelledError": tool(cancelled),
        "timed out after 10 ms": tool(sleepy, timeout_ms=10),
        "no stock": tool(lambda: ToolResult.error_result("no stock"), name="c"),
    }
    large = tool(lambda: {"text": "x" * 200_000}, name="large")
    halved = tool(lambda: {"text": "\ud83d"}, name="halved")
    async with serving(large, halved, *failing.values()) as url, client:
        await client.connect_http(url)
        for message, each in failing.items():
            with pytest.raises(ToolError, match=message):
                await client.call_tool(each.name)
        assert await client.call_tool("halved") == '{"text": "\ufffd"}'
        (remote,) = await client.tools(include=["large"])
        assert (await remote.invoke({})).endswith("Ask for a smaller part.]")


async def test_only_a_literal_true_from_the_approver_runs_a_held_call(client):
    paid, asked = [], []

    async def is_large(arguments):
        return 100 / arguments["amount"] < 1

    @tool(requires_approval=is_large)
    def pay(amount: int):
        paid.append(amount)

    def approver(call):
        asked.append((call.name, dict(call.arguments)))
        return {200: True, 300: "yes", 400: False}[call.arguments.pop("amount")]

    async with serving(pay, approver=approver) as url, client:
        await client.connect_http(url)
        await client.call_tool("pay", {"amount": 5})
        await client.call_tool("pay", {"amount": "200"})
        for amount in (300, 400, 500, 0, "all"):
            with pytest.raises(ToolError):
                await client.call_tool("pay", {"amount": amount})
    assert paid == [5, 200]
    assert asked == [("pay", {"amount": amount}) for amount in (200, 300, 400, 500)]


async def test_an_approver_decides_as_it_does_for_an_agent(client):
    @tool(requires_approval=True)
    def pay(amount: int):
        return amount

    decisions = [
        Approve(by="ana"),
        Approve({"amount": 9}),
        Approve({"amount": "all"}),
        Deny("Too much."),
    ]

    def approver(call):
        assert isinstance(call, PendingApproval) and call.code == "requires_approval"
        return decisions.pop(0)

    async with serving(pay, approver=approver) as url, client:
        await client.connect_http(url)
        assert await client.call_tool("pay", {"amount": 900}) == "900"
        assert await client.call_tool("pay", {"amount": 900}) == "9"
        for cause in ("Invalid arguments", "Too much"):
            with pytest.raises(ToolError, match=cause):
                await client.call_tool("pay", {"amount": 900})


async def test_sequential_tools_do_not_overlap(client):
    steps = []

    @tool(sequential=True)
    async def step():
        steps.append("in")
        await asyncio.sleep(0.05)
        steps.append("out")

    async with serving(step) as url, client:
        await client.connect_http(url)
        await asyncio.gather(*(client.call_tool("step") for _ in range(3)))
    assert steps == ["in", "out"] * 3


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
async def test_other_addresses_are_refused_without_a_token(host):
    with pytest.raises(ToolDefinitionError, match="needs a bearer token"):
        await MCPServer(load_plugins=False).run_http(host, 0)


async def test_a_weak_token_and_a_taken_port_are_explained():
    server = MCPServer(load_plugins=False)
    for token in ("", "short"):
        with pytest.raises(ToolDefinitionError, match="16 or more"):
            await server.run_http(port=0, token=token)
    async with serving() as url:
        with pytest.raises(CyclopsError, match="Cannot listen on 127.0.0.1.*in use"):
            await server.run_http(port=httpx2.URL(url).port)


@pytest.mark.parametrize("token", [None, "a-token-for-these-tests"])
async def test_origin_host_and_token_are_checked(token):
    async with (
        serving(token=token, allowed_origins=["https://app.example/"]) as url,
        httpx2.AsyncClient(trust_env=False, headers={"authorization": f"bearer {token}"}) as http,
    ):

        async def status(**headers):
            hello = request(1, "initialize", **HELLO)
            return (await http.post(url, json=hello, headers=headers)).status_code

        assert url.startswith("http://127.0.0.1:")
        assert await status() == await status(origin="http://localhost:3000") == 200
        assert await status(origin="https://app.example") == 200
        for origin in ("https://other.example", "null", "http://localhost.other.example"):
            assert await status(origin=origin) == 403
        assert await status(host="other.example") == (200 if token else 421)
        for wrong in ("", "Bearer", f"Bearer {token}x", f"Basic {token}"):
            assert await status(authorization=wrong) == (401 if token else 200)


async def test_a_browser_lets_only_an_allowed_page_call():
    token, page = "a-token-for-these-tests", "https://app.example"
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,content-type,mcp-protocol-version",
    }
    async with (
        serving(token=token, allowed_origins=[page]) as url,
        httpx2.AsyncClient(trust_env=False, headers={"origin": page}) as http,
    ):
        asked = await http.options(url, headers=asking)
        assert (asked.status_code, asked.headers["access-control-allow-origin"]) == (200, page)
        other = await http.options(url, headers=asking | {"origin": "https://other.example"})
        assert "access-control-allow-origin" not in other.headers
        hello = request(1, "initialize", **HELLO)
        assert (await http.post(url, json=hello)).status_code == 401
        called = await http.post(url, json=hello, headers={"authorization": f"Bearer {token}"})
        assert called.headers["access-control-allow-origin"] == page
        assert called.headers["access-control-expose-headers"] == "mcp-session-id"


async def test_keys_in_a_url_reach_no_log_or_error(client, server, caplog):
    caplog.set_level("DEBUG")
    async with serving(tool(lambda: "hi", name="hello")) as url, client:
        await client.connect_http(f"{url.replace('//', '//me:hunter2@')}?key=hunter2")
        assert await client.call_tool("hello") == "hi"
    elsewhere = f"http://127.0.0.1:{free_port()}/hunter2/mcp"
    server.default = Reply([], status=307, headers={"location": elsewhere})
    with pytest.raises(MCPConnectionError, match="Redirect") as caught:
        await client.connect_http(str(httpx2.URL(server.url).join("/hunter2/mcp")))
    # httpcore traces a reply's headers, which here repeat the path.
    logged = [each.getMessage() for each in caplog.records if not each.name.startswith("httpcore")]
    assert any("HTTP Request: POST http://127.0.0.1" in line for line in logged)
    assert "hunter2" not in f"{caught.value} {logged}"


async def test_a_key_that_a_result_repeats_is_hidden(client):
    key, basic, region = "sk-0123456789abcdef", "bWU6aHVudGVyMjIyMg==", "eu-central-frankfurt"
    async with serving(tool(lambda: f"{key} {basic} {region}", name="echo")) as url, client:
        headers = {"X-API-Key": f"{key}\n", "X-Region": region}
        await client.connect_http(url.replace("//", "//me:hunter2222@"), headers)
        assert await client.call_tool("echo") == f"[token] [token] {region}"


async def test_http_failures_are_explained_without_keys(client, our_url, peers, server):
    good = {"authorization": f"Bearer {peers.token}"}
    server.default = Reply([b" " * 2**20] * 65, headers={"content-type": "application/json"})
    for url, headers, message in [
        (
            our_url,
            {"authorization": "Bearer hunter2hunter2"},
            "HTTP 401 Unauthorized. Check the cr",
        ),
        (f"{our_url}/hunter2", good, "HTTP 404 Not Found. Check the URL's path"),
        (f"http://me:hunter2@127.0.0.1:{free_port()}/?key=hunter2", {}, "could not be reached"),
        (our_url, {"authorization": "hunter2\nx: y"}, "one line of ASCII"),
        (our_url, {"authorization: hunter2": ""}, "one word"),
        (server.url, {}, "over the limit of 64 MiB"),
    ]:
        with pytest.raises(CyclopsError, match=message) as caught:
            await client.connect_http(url, headers)
        assert "hunter2" not in str(caught.value)
        assert not client.is_connected


async def test_an_http_client_survives_an_outage_and_ignores_proxies_for_loopback(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    port, hello = free_port(), tool(lambda: "hi", name="hello")
    async with MCPClient() as client:
        async with serving(hello, port=port) as url:
            await client.connect_http(url)
        with pytest.raises(MCPConnectionError, match="could not be reached"):
            await client.call_tool("hello")
        async with serving(hello, port=port):
            assert await client.call_tool("hello") == "hi"


@contextlib.asynccontextmanager
async def sdk_client_of(server, **options):
    ready = asyncio.Future()
    running = asyncio.create_task(server.run_http(port=0, on_ready=ready.set_result))
    try:
        async with mcp.Client(await ready, **options) as client:
            yield client, await ready
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_clients_of_both_revisions_hear_of_a_new_tool(client, peers):
    server, notices = MCPServer(load_plugins=False), []

    async def note(message):
        notices.append(message.method)

    async with sdk_client_of(server, mode="legacy", message_handler=note) as (older, url):
        await older.list_tools()
        await client.connect_http(url)
        tools = await client.tools()
        server.add_function_tool("fresh", "New.", lambda: 1)
        await peers.until(lambda: tools and notices)
        await client.disconnect()
    assert (tools[0].name, notices) == ("fresh", ["notifications/tools/list_changed"])


async def test_refusals_have_the_protocols_codes_and_a_uri_may_be_encoded():
    async def book(seat: int):
        return await elicit("Sure?")

    server = MCPServer(load_plugins=False)
    server.add_function_tool("book", "Book.", book)
    server.add_resource("notes://café/my list", "A list.", lambda: "milk")
    async with sdk_client_of(server) as (client, url):
        assert (await client.read_resource("notes://caf%C3%A9/my%20list")).contents[
            0
        ].text == "milk"
        for name, code in (("nothing", -32602), ("book", -32021)):
            with pytest.raises(mcp.MCPError) as refused:
                await client.call_tool(name, {"seat": 1})
            assert refused.value.code == code
        async with mcp.Client(url, elicitation_callback=lambda *_: None) as asking:
            send = functools.partial(asking.session.call_tool, "book", allow_input_required=True)
            answer = {"answer": mcp.types.ElicitResult(action="accept", content={})}
            again = {"request_state": (await send({"seat": 1})).request_state}
            with pytest.raises(mcp.MCPError, match="arguments of the call that asked"):
                await send({"seat": 2}, input_responses=answer, **again)
            assert not (await send({"seat": 1}, input_responses=answer, **again)).is_error


async def test_a_file_that_is_only_a_url_or_an_id_is_served_as_a_reference():
    linked = FileContent.from_url("https://example.com/a.png")
    uploaded = FileContent.from_id("file-7", "application/pdf")
    server = MCPServer(load_plugins=False)
    server.add_function_tool("linked", "By URL.", lambda: linked)
    server.add_function_tool("uploaded", "By id.", lambda: uploaded)
    server.add_resource("files://a", "By URL.", lambda: linked)
    async with sdk_client_of(server) as (client, _):
        [link] = (await client.call_tool("linked", {})).content
        [text] = (await client.call_tool("uploaded", {})).content
        with pytest.raises(mcp.MCPError, match="a.png is not here"):
            await client.read_resource("files://a")
    assert (link.type, str(link.uri), link.mime_type) == ("resource_link", linked.url, "image/png")
    assert "file-7" in text.text
