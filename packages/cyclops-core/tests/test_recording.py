"""`Recording`. Each replay has no server, and no key."""

import asyncio
import os
import subprocess
import sys

import pytest

from cyclops import Agent, AgentConfig, get_model
from cyclops.core import ModelCost, ProviderError
from cyclops.core.testing import Recording, ReplayMismatch
from cyclops.toolkit import CyclopsError, RunAborted, tool
from support.model_server import STALL, Reply, call_delta, calls, chunk, error, say, stream

KEY = "sk-a-very-secret-key"
MODEL = get_model("openai", "m", cost=ModelCost(input=1, output=2))


def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "run.jsonl"


@pytest.fixture
def config(server, path):
    """While the file is missing, the config has the server."""

    def make(mode="auto", ignore=(), **settings):
        live = (
            {"api_base": server.url, "api_key": KEY}
            if mode == "record" or not path.exists()
            else {}
        )
        settings = {"model": MODEL, "transport": "direct"} | live | settings
        return AgentConfig(recording=Recording(path, mode, ignore), **settings)

    return make


def observed(agent, prompt="Go."):
    def without_times(value):
        if isinstance(value, dict):
            return {k: without_times(v) for k, v in value.items() if k != "timestamp"}
        return list(map(without_times, value)) if isinstance(value, list) else value

    events = []

    def listen(event, _):
        if event.type not in ("message_start", "tool_execution_update"):  # These hold a live reply.
            events.append(without_times(event.to_dict()))

    agent.subscribe(listen)
    return agent.run_with_response(prompt).model_dump(), events


def test_a_replay_gives_the_same_events_usage_and_cost(server, config, path):
    call = call_delta("add", '{"a": 1,', index=0, id="c1")
    rest = {"index": 0, "function": {"arguments": ' "b": 2}'}}
    thinking = [chunk(reasoning_content="Hm"), chunk(tool_calls=[call]), chunk(tool_calls=[rest])]
    server.script(
        error(429, "Wait", {"retry-after": "0"}), stream(*thinking), say("It is ", "3 🌊")
    )
    params = {"seed": 1, "metadata": {"x-api-key": "another-secret"}}
    recorded = observed(Agent(config(model_params=params), [add]))
    text = path.read_text()
    assert observed(Agent(config(model_params=params, get_api_key=pytest.fail), [add])) == recorded
    assert (recorded[0]["cost"], len(server.requests), path.read_text()) == (
        pytest.approx(26e-6),
        3,
        text,
    )
    assert not any(word in text for word in (KEY, "another-secret", "Wait"))


def test_a_replay_goes_through_a_fallback_an_overflow_and_a_handoff(server, config):
    overflow = error(400, "Too long", code="context_length_exceeded")
    server.script(
        *(error(500, "Down"), calls(("add", {"a": 1, "b": 2}), text="long " * 500)),
        *(calls(("billing", {})), overflow),
    )
    server.default = lambda request: "A summary." if "Summarise" in str(request) else "Done."

    def run():
        first = config(fallback_models=["openai/spare"], max_retries=0, compaction=True)
        billing = Agent(first.model_copy(update={"recording": None, "fallback_models": []}))
        return observed(Agent(first, [add, billing.as_handoff("billing", "Bills.")]))

    recorded, count = run(), len(server.requests)
    assert (run(), len(server.requests)) == (recorded, count)
    assert recorded[0]["content"] == "Done." and "A summary." in str(server.requests[-1])


def test_sub_agents_may_finish_in_any_order_and_their_mismatch_reaches_the_caller(server, config):
    def model(request):
        first, last = request["messages"][0]["content"], request["messages"][-1]
        if last["role"] == "tool":
            return f"{first} done"
        both = [("helper", {"task": name}) for name in "ab"]
        return calls(*both) if first == "Go." else calls(("nap", {"name": first}))

    def agent(slow, result="rested"):
        async def nap(name: str) -> str:
            await asyncio.sleep(0.2 * (name == slow))
            return result

        first = config()
        helper = Agent(first.model_copy(update={"recording": None}), [nap])
        return Agent(first, [helper.as_tool("helper", "Helps.")])

    server.default = model
    assert agent("a").run_with_response("Go.") == agent("b").run_with_response("Go.")
    with pytest.raises(ReplayMismatch, match=r'(?s)result of nap.*- "result": "rested".*\+.*tired'):
        asyncio.run(agent("a", "tired").prompt("Go."))
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (
            {"system_prompt": "Be brief.\n" + "x" * 900 + " on 2031-02-03"},
            r"system prompt.*\+\.\.\.x+ on 2031",
        ),
        ({"tools": [tool(name="add")(lambda a, c: 0)]}, r'tool add.*\+ +"c"'),
        ({"tools": []}, r'tool add.*- "tool": "add"'),
        ({"prompt": "Stop."}, r'message of the user.*- "user": "Go.".*\+ "user": "Stop."'),
        ({"temperature": 1}, "settings.*temperature"),
    ],
)
def test_a_change_is_shown_as_a_short_diff(server, config, change, shown):
    def run(tools=(add,), prompt="Go.", **settings):
        settings.setdefault("system_prompt", "Be brief.\n" + "x" * 900 + " on 2030-01-01")
        return Agent(config(fallback_models=["openai/spare"], **settings), tools).run(prompt)

    server.script("Yes.")
    run()
    with pytest.raises(ReplayMismatch, match=f"(?s){shown}.*To record again") as caught:
        run(**change)
    assert len(str(caught.value)) < 900 and len(server.requests) == 1


def test_equal_requests_get_their_replies_once_each_and_dates_can_be_ignored(server, config):
    server.script("One.", "Two.")
    for days in ("12", "21"):
        shared = config(ignore=[r"day \d"])
        assert [Agent(shared).run(f"It is day {day}.") for day in days] == ["One.", "Two."]
    with pytest.raises(ReplayMismatch, match="more often"):
        Agent(shared).run("It is day 3.")


def test_an_abort_in_the_middle_of_a_reply_is_replayed(server, config):
    server.script(Reply([chunk(content="Well"), STALL]))
    for _ in range(2):
        agent = Agent(config())
        agent.subscribe(lambda e, token: "Well" in str(e.to_dict()) and token.cancel())
        with pytest.raises(RunAborted):
            agent.run("Go.")
        assert agent.state.messages[-1].text == "Well"


def test_a_failure_leaves_no_file_or_the_old_one(server, config, path):
    server.script("One.", error(401, "No"), "Old.", "New.", error(401, "No"), "Newer.")
    for mode in ("auto", "record"):
        before, agent = path.exists() and path.read_bytes(), Agent(config(mode))
        agent.run("First.")
        with pytest.raises(ProviderError):
            agent.run("Second.")
        assert (path.exists() and path.read_bytes()) == before
        assert Agent(config()).run("Go.") == "Old."
    failing = config("record")
    with pytest.raises(KeyError), failing.recording:
        raise KeyError(Agent(failing).run("Go."))
    assert (Agent(config()).run("Go."), list(path.parent.iterdir())) == ("Old.", [path])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "damaged at line 1"),
        (lambda text: text[:-40], "damaged at line"),
        (lambda text: text[: text.rindex('{"lines')], "lines are missing"),
        (lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1), "damaged at line 2"),
        (lambda text: text.replace('"1-2"', '"1-9"'), "part that is not there"),
        (lambda text: text.replace(": 1}", ": 2}", 1), "newer Cyclops"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_and_kept(server, config, path, damage, message):
    server.script("Yes.")
    Agent(config()).run("Go.")
    text = path.read_text()
    path.write_text(text, "utf-8-sig", newline="\r\n")  # As an editor on Windows saves it.
    assert Agent(config()).run("Go.") == "Yes."
    path.write_text(damage(text))
    with pytest.raises(CyclopsError, match=message):
        Agent(config()).run("Go.")
    assert path.read_text() == damage(text)


def test_the_fixture_records_replays_without_litellm_and_refuses_to_record_in_ci(server, tmp_path):
    (tmp_path / "test_bot.py").write_text("""
import os, sys

def test_nothing_is_imported_unasked():
    assert "cyclops.core" not in sys.modules

def test_bot(recording):
    from cyclops import Agent, AgentConfig

    url = os.environ.get("URL")
    live = {"api_base": url, "api_key": "x"} if url else {"transport": "litellm"}
    assert Agent(AgentConfig(model="openai/m", recording=recording, **live)).run("Hi") != "Bad."
    assert "litellm" not in sys.modules
""")

    def pytest_run(*options, **variables):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "cyclops", *options]
        env = os.environ | {"CI": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    server.script("Good.", "Bad.")
    assert "--cyclops-record" in pytest_run(CI="true", URL=server.url)
    assert "2 passed" in pytest_run(URL=server.url)
    assert "1 failed" in pytest_run("--cyclops-record", URL=server.url)
    assert "2 passed" in pytest_run(CI="true")
    assert (tmp_path / "recordings/test_bot/test_bot.jsonl").exists()
