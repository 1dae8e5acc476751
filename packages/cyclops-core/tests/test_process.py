"""What a whole program sees: imports, descriptors, stderr and Ctrl-C."""

import os
import signal
import ssl
import subprocess
import sys

import pytest
import trustme

from support.model_server import STALL, ModelServer, Reply, calls, chunk


def start(server, code, transport="auto"):
    prelude = (
        "import asyncio, gc, sys, threading, psutil\n"
        "from cyclops import Agent, AgentConfig\n"
        f"config = AgentConfig(model='gpt-4o', api_base={server.url!r}, api_key='x', "
        f"transport={transport!r})\n"
        "def ping(): return 1\n"
    )
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_direct_transport_imports_nothing_heavy_and_exits_silently(server):
    server.default = "ok"
    code = (
        "assert Agent(config).run_with_response('go').cost > 0\n"
        "for _ in range(3): asyncio.run(Agent(config).arun('go'))\n"
        "left_open = Agent(config).stream('go'); next(left_open)\n"
        "print({'litellm', 'openai', 'mcp'} & set(sys.modules))"
    )
    assert start(server, code).communicate() == ("set()\n", "")


def test_a_program_whose_tool_used_a_thread_exits_silently(server):
    server.script(calls(("look_up", {})), "ok")
    code = (
        "async def look_up(): return await asyncio.to_thread(ping)\n"
        "print(Agent(config, [look_up]).run('go'))"
    )
    assert start(server, code).communicate() == ("ok\n", "")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("transport, runs", [("direct", 2000), ("litellm", 200)])
def test_many_sync_runs_leave_descriptors_threads_and_memory_flat(server, transport, runs):
    server.default = lambda request: "ok" if len(request["messages"]) > 1 else calls(("ping", {}))
    code = (
        "def level(runs):\n"
        "    for _ in range(runs): Agent(config, [ping]).run('go')\n"
        "    gc.collect(); me = psutil.Process()\n"
        "    return me.num_fds(), threading.active_count(), me.memory_info().rss >> 20\n"
        f"before, after = level(100), level({runs})\n"
        "print(*(b - a for a, b in zip(before, after)))"
    )
    out, err = start(server, code, transport).communicate()
    assert err == ""
    descriptors, threads, mebibytes = map(int, out.split())
    assert descriptors <= 1 and threads <= 1 and mebibytes <= 4


def test_ctrl_c_aborts_cleanly_and_the_agent_goes_on(server):
    server.script(Reply([chunk(content="a"), STALL]), "ok")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "agent = Agent(config)\n"
        "try: agent.run('go')\n"
        "except KeyboardInterrupt: print(agent.state.messages[-1].stop_reason, agent.run('more'))"
    )
    program = start(server, code)
    assert server.stalled.wait(60)
    program.send_signal(signal.SIGINT)
    assert program.communicate() == ("aborted ok\n", "")


def test_certificates_are_checked_though_they_are_read_only_on_first_use(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    program = """
import ssl, sys
from cyclops import Agent, AgentConfig
print(Agent(AgentConfig(model="openai/m", api_base=sys.argv[1], api_key="x")).run("Hi."))
assert ssl.create_default_context().cert_store_stats()["x509"] == 1
"""
    server = ModelServer()
    server.socket, server.default = tls.wrap_socket(server.socket, server_side=True), "Hello."
    with server:
        trusted, other = (
            subprocess.run(
                [sys.executable, "-c", program, server.url.replace("http", "https")],
                env=os.environ | {"SSL_CERT_FILE": str(tmp_path / name)},
                capture_output=True,
                text=True,
            )
            for name in ("trusted.pem", "other.pem")
        )
    assert (trusted.returncode, trusted.stdout) == (0, "Hello.\n")
    assert other.returncode and "certificate verify failed" in other.stderr


@pytest.mark.parametrize(
    "prompt", ["asyncio.run(main())", "Agent(config, [ping], deps=Deps()).run('go'); report()"]
)
def test_what_outlives_a_run_does_not_keep_it_in_memory(server, prompt):
    server.script(calls(("ping", {})), "ok")
    code = (
        "class Deps: pass\n"
        "async def ping(): asyncio.get_running_loop().call_later(600, print)\n"
        "def report():\n"
        "    threading.Event().wait(0.2); gc.collect()\n"
        "    print([o for o in gc.get_objects() if isinstance(o, (Deps, UserMessage))])\n"
        "async def main():\n"
        "    await Agent(config, [ping], deps=Deps()).arun('go')\n"
        "    await asyncio.sleep(0); report()\n"
        "from cyclops.core import UserMessage\n"
    )
    assert start(server, code + prompt).communicate() == ("[]\n", "")
