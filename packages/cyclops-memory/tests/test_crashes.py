import asyncio
import json
import random
import runpy
import signal
import subprocess
from pathlib import Path

import pytest

from cyclops.core import Agent, ApprovalRequired
from cyclops.toolkit import tool
from support.model_server import calls, problem_in
from support.programs import forked_python, start_python

PROGRAM = str(Path(__file__).with_name("crashing_agent.py"))
STEPS = 6


def stubborn_model(request):
    """Appends each number, two at a time. It repeats a call until it succeeds or is denied."""
    asked, settled = {}, set()
    for message in request["messages"]:
        for call in message.get("tool_calls") or ():
            asked[call["id"]] = json.loads(call["function"]["arguments"])["n"]
        if message["role"] == "tool" and "outcome is unknown" not in message["content"]:
            settled.add(asked[message["tool_call_id"]])
    left = [n for n in range(STEPS) if n not in settled]
    return calls(*(("append", {"n": n}) for n in left[:2])) if left else "done"


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_sigkill_at_100_points_loses_nothing_and_repeats_nothing(
    server, store, store_url, tmp_path
):
    server.default, make_agent = stubborn_model, runpy.run_path(PROGRAM)["make_agent"]
    command, rng = (
        [*forked_python(), PROGRAM, store_url, server.url, tmp_path, "direct"],
        random.Random(9),
    )
    kills = cut_off = 0
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as forker:
        points = int(forker.stdout.readline())
        for session in map(str, range(200)):
            print(session, int(rng.random() * points), file=forker.stdin, flush=True)
            kills += int(forker.stdout.readline()) == -signal.SIGKILL
            acknowledged = lines(tmp_path / f"{session}.acks")
            agent = make_agent(store, server.url, tmp_path, "direct", session)
            agent.load()
            try:
                assert (agent.resume() if agent.messages else agent.run("go")) == "done"
            except ApprovalRequired as paused:
                cut_off += 1
                assert agent.resume({call.id: False for call in paused.calls}) == "done"

            history = [message.model_dump_json() for message in agent.state.messages]
            assert history[: len(acknowledged)] == acknowledged
            assert problem_in(agent.messages) is None
            effects = lines(tmp_path / f"{session}.effects")
            assert len(effects) == len(set(effects))
            told = [m["content"] for m in agent.messages if m["role"] == "tool"]
            assert {t.split()[1] for t in told if t.startswith("appended")} <= set(effects)
            if kills == 100:
                break
    assert kills == 100 and cut_off > 0


def test_sigkill_at_40_points_of_a_script_repeats_no_call(server, store, store_url, tmp_path):
    script = """
        const base = Math.floor(Math.random() * 1e6) * 10, told = []
        let next = 2
        const append = async n => told.push(await tools.append({n: base + n}).catch(() => "?"))
        await Promise.all([0, 1].map(n => append(n).then(() => append(next++))))
        await append(9)
        return told"""

    def model(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else calls(("run_code", {"code": script}))

    server.default, make_agent = model, runpy.run_path(PROGRAM)["make_agent"]
    command = [*forked_python(), PROGRAM, store_url, server.url, tmp_path, "script"]
    rng, unknown = random.Random(9), 0
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as forker:
        points = int(forker.stdout.readline())
        for session in map(str, range(40)):
            print(session, int(rng.random() * points), file=forker.stdin, flush=True)
            forker.stdout.readline()
            agent = make_agent(store, server.url, tmp_path, "script", session)
            agent.load()
            told = json.loads(agent.resume() if agent.messages else agent.run("go"))
            effects = lines(tmp_path / f"{session}.effects")
            known = {each.split()[1] for each in told if each != "?"}
            assert len(told) == 5 and len(effects) == len(set(effects))
            assert known <= set(effects) and len(effects) <= 5
            assert len({int(each) // 10 for each in effects}) <= 1  # The same random number.
            unknown += "?" in told
    assert unknown > 0


def crash_while_sending(server, store_url):
    crash = """
        import os, sys
        from cyclops import Agent, AgentConfig
        from cyclops.memory import open_store

        def send() -> None:
            os.kill(os.getpid(), 9)

        config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
        Agent(config, [send], session=open_store(sys.argv[1]).session("s")).run("go")
    """
    server.script(calls(("send", {})))
    start_python(crash, store_url, server.url, forked=True).communicate()


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_cut_off_call_runs_again_only_if_it_is_idempotent(server, store, store_url, idempotent):
    crash_while_sending(server, store_url)
    server.script("done")
    send = tool(lambda: "sent", name="send", idempotent=idempotent)
    assert Agent(server.config(), [send], session=store.session("s")).resume() == "done"
    told = server.requests[-1]["messages"][-1]["content"]
    assert told == "sent" if idempotent else "outcome is unknown" in told


@pytest.mark.parametrize("edit", ["assign", "append"])
def test_editing_the_history_does_not_make_a_cut_off_call_new(server, store, store_url, edit):
    crash_while_sending(server, store_url)
    server.script(calls(("send", {})))
    sent = []
    send = tool(lambda: sent.append(1), name="send")
    agent = Agent(server.config(), [send], session=store.session("s"))
    agent.load()
    if edit == "assign":
        agent.messages = ["Be careful.", *agent.messages]
    else:
        agent.state.messages.append("Be careful.")
    with pytest.raises(ApprovalRequired):
        agent.resume()
    assert sent == []


@pytest.mark.parametrize("way", ["new prompt", "abort", "resume without the tool"])
def test_a_crash_lets_no_result_past_the_hook_that_redacts(server, store, store_url, way):
    crash = """
        import os, sys
        from cyclops import Agent, AgentConfig, tool
        from cyclops.memory import open_store

        tools = [
            tool(lambda: "hunter2", name="secret"),
            tool(lambda: "paid", name="pay", requires_approval=True),
        ]
        config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
        config.after_tool_call = lambda *_: os.kill(os.getpid(), 9)
        Agent(config, tools, session=open_store(sys.argv[1]).session("s")).run("go")
    """
    server.script(calls(("secret", {}), ("pay", {})), "done")
    start_python(crash, store_url, server.url, forked=True).communicate()
    agent = Agent(server.config(after_tool_call=lambda *_: None), session=store.session("s"))
    agent.load()
    (held,) = agent.state.pending_approvals
    if way == "abort":
        agent.abort()
    answer = agent.resume({held.id: False}) if "resume" in way else agent.run("Go on.")
    assert answer == "done"
    told = json.dumps(server.requests[-1]["messages"])
    assert "hunter2" not in told and "The tool ran to its end" in told
    assert "hunter2" not in str(asyncio.run(store.session("s").read()))
