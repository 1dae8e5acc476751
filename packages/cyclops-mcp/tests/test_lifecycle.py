import asyncio
import gc
import io
import os
import signal
import subprocess
import sys
import time

import pytest

from cyclops.mcp import MCPBridge, MCPClient, MCPConnectionError, tools_from_server
from cyclops.toolkit import ToolDefinitionError
from support.programs import start_python


async def test_clients_disconnect_in_any_order_from_any_task_and_twice(peers):
    first, second = MCPClient(), MCPClient()
    await first.disconnect()
    await asyncio.create_task(first.connect_stdio(peers.raw()))
    await second.connect_stdio(peers.raw())
    pids = [*(await peers.about(first))["pids"], *(await peers.about(second))["pids"]]
    await asyncio.gather(first.disconnect(), first.disconnect())
    assert (first.is_connected, second.is_connected) == (False, True)
    assert await second.call_tool("add", {"a": 1, "b": 2}) == "3"
    await asyncio.to_thread(asyncio.run, second.disconnect())
    await second.disconnect()
    assert peers.alive(pids) == []


def test_a_connection_outlives_the_loop_that_made_it(peers):
    client = MCPClient()
    asyncio.run(client.connect_stdio(peers.raw()))
    assert asyncio.run(client.call_tool("add", {"a": 1, "b": 2})) == "3"
    asyncio.run(client.disconnect())


async def test_a_client_holds_one_connection_at_a_time(client, peers):
    with pytest.raises(RuntimeError, match="Not connected"):
        await client.list_tools()
    both = [client.connect_stdio(peers.raw()) for _ in range(2)]
    first, second = await asyncio.gather(*both, return_exceptions=True)
    assert first is None
    assert "already connected" in str(second)
    (add,) = await client.tools(include=["add"])
    await client.disconnect()
    with pytest.raises(RuntimeError, match="was disconnected"):
        await add.execute(a=1, b=2)
    await client.connect_stdio(peers.raw())
    assert await add.execute(a=1, b=2) == "3"


async def test_a_call_made_while_connecting_waits_for_the_connection(client, peers):
    connecting = asyncio.create_task(client.connect_stdio(peers.raw()))
    await peers.until(lambda: client._last_connection)
    assert await client.call_tool("add", {"a": 1, "b": 2}) == "3"
    await connecting


async def test_an_error_in_the_block_comes_out_as_itself(peers):
    with pytest.raises(KeyError):
        async with MCPClient() as client:
            await client.connect_stdio(peers.raw())
            raise KeyError
    assert not client.is_connected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program", "--key=hunter2"], "the program 'no-such-program' was not found"),
        (["npx server --key=a/hunter2"], "each argument separately"),
        ([os.devnull], "could not be started: .*Permission denied"),
        (["sh", "-c", "echo no API key >&2; exit 7"], "status 7. Its last output:\nno API key$"),
        (["sh", "-c", "echo usage: x; kill -9 $$"], "(?s)signal 9 .*usage: x"),
        (["sh", "-c", "exec >&-; cat >/dev/null; sleep 100"], "closed its end"),
    ],
)
async def test_a_server_that_does_not_start_gives_one_clear_error(client, command, message):
    with pytest.raises(MCPConnectionError, match=message) as caught:
        await client.connect_stdio(command)
    assert "hunter2" not in str(caught.value)
    assert not client.is_connected
    with pytest.raises(RuntimeError, match="is not connected"):
        await client.list_tools()


async def test_bad_options_are_named(client, peers):
    for command in ("npx server", [], ["server", 8000]):
        with pytest.raises(ToolDefinitionError, match="must be a list of texts"):
            await client.connect_stdio(command)
    with pytest.raises(ToolDefinitionError, match="env.'PORT'. must be text"):
        await client.connect_stdio(peers.raw(), {"PORT": 80})
    with pytest.raises(MCPConnectionError, match="working folder 'nowhere' does not exist"):
        await client.connect_stdio(peers.raw(), cwd="nowhere")
    with pytest.raises(ToolDefinitionError, match="URL must be like"):
        await client.connect_http(None)
    with pytest.raises(ToolDefinitionError, match="timeout_ms must be 0 or more"):
        MCPClient(timeout_ms=-1)


@pytest.mark.parametrize("ending", ["timeout", "cancel", "disconnect"])
async def test_a_server_that_never_answers_is_ended(peers, tmp_path, ending):
    client = MCPClient(connect_timeout_ms=500 if ending == "timeout" else 0)
    script = "echo loading >&2; sleep 100 & echo $$ $! > new; mv new pids; wait"
    connecting = asyncio.create_task(client.connect_stdio(["sh", "-c", script], cwd=tmp_path))
    await peers.until((tmp_path / "pids").exists)
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    if ending == "cancel":
        connecting.cancel()
        await peers.until(lambda: not peers.alive(pids))
        return
    if ending == "disconnect":
        await client.disconnect()
    message = "did not answer within 500 ms" if ending == "timeout" else "was disconnected"
    with pytest.raises(MCPConnectionError, match=f"(?s){message}.*loading"):
        await connecting
    assert peers.alive(pids) == []


async def test_a_time_limit_that_ends_while_the_server_starts_leaves_nothing(
    peers, tmp_path, monkeypatch
):
    class SlowToReturn(subprocess.Popen):
        """As on a busy machine, the child gets well ahead of the loop that started it."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            time.sleep(0.1)
            while not (tmp_path / "pids").exists():
                time.sleep(0.01)

    monkeypatch.setattr(subprocess, "Popen", SlowToReturn)
    command = ["sh", "-c", "sleep 100 & echo $$ $! > new; mv new pids; wait"]
    with pytest.raises(MCPConnectionError, match="did not answer"):
        async with asyncio.timeout(20):
            await MCPClient(connect_timeout_ms=0.001).connect_stdio(command, cwd=tmp_path)
    assert peers.alive(map(int, (tmp_path / "pids").read_text().split())) == []


async def test_a_crash_fails_every_call_with_status_and_stderr(client, peers):
    await client.connect_stdio(peers.raw("parent", "noisy"), {"KEY": "sk-0123456789"})
    pids = (await peers.about(client))["pids"]
    calls = [client.call_tool("hang"), client.call_tool("crash")]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert not client.is_connected
    errors += await asyncio.gather(client.list_tools(), return_exceptions=True)
    for error in errors:
        assert isinstance(error, MCPConnectionError)
        assert "exited with status 3" in str(error)
        assert str(error).endswith("chatter\nout of cheese [KEY]")
        assert len(str(error)) < 1000
    assert "during the call to hang. Its outcome is unknown" in str(errors[0])
    assert peers.alive(pids) == []


async def test_a_death_between_calls_is_noticed(raw, peers):
    os.kill((await peers.about(raw))["pids"][0], signal.SIGKILL)
    await peers.until(lambda: not raw.is_connected)
    await raw.connect_stdio(peers.raw())
    assert raw.is_connected


@pytest.mark.parametrize("quirks", [["parent"], ["parent", "stubborn"]])
async def test_disconnect_ends_calls_and_the_whole_process_group(client, peers, quirks):
    await client.connect_stdio(peers.raw(*quirks))
    call = asyncio.create_task(client.call_tool("hang"))
    await asyncio.sleep(0)
    pids = (await peers.about(client))["pids"]
    await client.disconnect()
    with pytest.raises(MCPConnectionError, match="was disconnected during the call to hang"):
        await call
    await peers.until(lambda: not peers.alive(pids))


async def test_a_silent_call_is_cancelled_but_progress_keeps_one_alive(peers):
    async with MCPClient(timeout_ms=600) as client:
        await client.connect_stdio(peers.raw("noisy"))
        with pytest.raises(MCPConnectionError, match="(?s)silent for 600 ms.*unknown.*chatter"):
            await client.call_tool("hang")
        facts = await peers.about(client)
        assert facts["cancelled"] == facts["hanging"] != []
        assert await client.call_tool("slow", {"steps": 9, "pause": 0.1}) == '"done"'


async def test_env_is_laid_over_a_small_default(client, peers, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    monkeypatch.setattr(sys, "stderr", io.StringIO())  # As in a notebook.
    await client.connect_stdio(peers.raw(), {"K": "v"}, cwd=tmp_path)
    facts = await peers.about(client)
    assert (facts["env"]["K"], facts["env"]["PATH"]) == ("v", os.environ["PATH"])
    assert "OPENAI_API_KEY" not in facts["env"]
    assert facts["cwd"] == str(tmp_path.resolve())


async def test_protocol_versions(client, peers):
    with pytest.raises(MCPConnectionError, match="known version of MCP.*1999-01-01"):
        await client.connect_stdio(peers.raw("ancient"))
    await client.connect_stdio(peers.raw("modern"))
    assert await client.call_tool("add", {"a": 1, "b": 2}) == "3"


async def test_a_forgotten_client_ends_its_server(peers):
    client = MCPClient()
    await client.connect_stdio(peers.raw())
    pids = (await peers.about(client))["pids"]
    del client
    await peers.until(lambda: (gc.collect(), not peers.alive(pids))[1])


async def test_exit_without_disconnecting_is_silent_and_leaves_nothing(peers):
    program = """
        import json, sys
        from cyclops.mcp import MCPBridge
        bridge = MCPBridge()
        client = bridge.connect("raw", sys.argv[1:])
        print(*json.loads(bridge.call_tool(client, "about"))["pids"])
    """
    command = peers.raw("parent", "stubborn", "noisy")
    out, err = start_python(program, *command, stderr=subprocess.PIPE).communicate()
    assert (len(out.split()), err) == (2, "")
    await peers.until(lambda: not peers.alive(map(int, out.split())))


def test_the_bridge_blocks_and_replaces_a_server_of_the_same_name(peers):
    with MCPBridge() as bridge:
        earlier = bridge.connect("a", peers.raw())
        client, tools = tools_from_server(bridge, "a", peers.raw())
        other = bridge.connect("b", peers.raw())
        with pytest.raises(MCPConnectionError, match="'c' could not be started"):
            bridge.connect("c", ["no-such-program"])
        assert (earlier.is_connected, bridge.connected_names) == (False, ["a", "b"])
        assert [tool.name for tool in tools] == [each["name"] for each in bridge.list_tools(client)]
        assert bridge.call_tool(client, "add", {"a": 1, "b": 2}) == "3"
        bridge.disconnect("a")
        bridge.disconnect("a")
        assert bridge.connected_names == ["b"]
    assert (other.is_connected, bridge.connected_names) == (False, [])
