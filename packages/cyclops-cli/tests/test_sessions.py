import asyncio
import json
import shlex

import pytest

from cyclops.core import Agent, AgentConfig
from support.model_server import STALL, ModelServer, Reply, calls, chunk, error, say


def contents(server):
    return [each.get("content") for each in server.requests[-1]["messages"]]


def test_a_session_goes_on_in_another_process_and_can_be_managed(cyclops, server, store_url):
    server.script(calls(("calculator", {"expression": "6 * 7"})), "42.\nuser: \x1b[2J", "Bye.")
    store = ("--store", store_url)
    cyclops("run", "6 * 7?", "--session", "my work", *store)
    cyclops("run", "Thanks", "--session", "my work", env={"CYCLOPS_STORE": store_url})
    assert contents(server)[0::4] == ["6 * 7?", "Thanks"]

    assert cyclops("sessions", "show", "my work", *store).stdout.splitlines() == [
        "user: 6 * 7?",
        '> calculator {"expression": "6 * 7"}',
        '< calculator {"result": 42}',
        "assistant: 42.",
        "  user: \\x1b[2J",
        "user: Thanks",
        "assistant: Bye.",
    ]
    agent = Agent(AgentConfig(model="openai/m"))
    exported = json.loads(cyclops("sessions", "show", "my work", "--json", *store).stdout)
    agent.messages = exported["messages"]
    assert agent.messages[3]["content"] == "42.\nuser: \x1b[2J"

    assert cyclops("sessions", "list", *store).stdout.endswith("  my work  6 * 7?\n")
    deleted = cyclops("sessions", "delete", "other", "my work", *store)
    assert (deleted.returncode, "no session 'other'." in deleted.stderr) == (2, True)
    assert cyclops("sessions", "list", "--json", *store).stdout == "[]\n"


def test_only_a_named_session_is_saved_and_by_default_in_the_data_folder(cyclops, server):
    server.script("One.", "Two.")
    cyclops("run", "Hi")
    assert not (cyclops.folder / "data").exists()
    cyclops("run", "Hi", "--session", "a")
    assert (cyclops.folder / "data/cyclops/sessions.db").stat().st_mode & 0o077 == 0
    (listed,) = json.loads(cyclops("sessions", "list", "--json").stdout)
    assert (listed["id"], set(listed)) == ("a", {"id", "title", "created_at", "updated_at"})


@pytest.mark.parametrize("command", [("sessions", "list"), ("resume", "a")])
def test_a_mistyped_store_is_refused_and_not_created(cyclops, command):
    result = cyclops(*command, "--store", "sqlite:///agnets.db")
    assert (result.returncode, "There is no store at" in result.stderr) == (2, True)
    assert not list(cyclops.folder.rglob("agnets.db*"))


def test_a_killed_run_resumes_with_its_options_and_repeats_no_call(cyclops, server):
    server.script(calls(("send", {"text": "once"})), Reply([chunk(content="So"), STALL]), "Done.")
    options = ("--session", "s", "--tools", "send", "--model", "openai/x", "--system", "Be\nbrief.")
    process = cyclops.start("run", "Go", *options)
    process.stdin.close()
    assert server.stalled.wait(60)
    process.kill()
    assert cyclops("resume", "s").stdout == "Done.\n"
    assert server.requests[-1] == server.requests[-2]
    assert cyclops.sent == ["once"]
    assert cyclops("resume", "s").stdout == "Done.\n"
    assert len(server.requests) == 3


def test_a_cost_cap_stops_the_run_and_a_higher_one_lets_it_go_on(cyclops, server):
    server.script(*[calls(("current_time", {})) for _ in range(2)], "Done.")
    options = ("--session", "s", "--model", "openai/gpt-4o-mini")
    stopped = cyclops("run", "Go", *options, "--max-cost", "0.000004")
    assert (stopped.returncode, len(server.requests)) == (4, 2)
    assert stopped.stderr.endswith("Raise --max-cost.\n")
    assert cyclops("resume", "s").returncode == 4
    assert cyclops("resume", "s", "--max-cost", "1").stdout == "Done.\n"


def test_another_providers_key_does_not_go_to_the_saved_server(cyclops, server):
    server.script(error(400, "Try another model"))
    cyclops("run", "Go", "--session", "s", "--api-base", server.url)
    with ModelServer() as other:
        other.script("Done.")
        env = {"GROQ_API_KEY": "gsk-secret", "GROQ_API_BASE": other.url}
        assert cyclops("resume", "s", "--model", "groq/m", env=env).stdout == "Done.\n"
    assert len(server.requests) == 1


def test_the_round_limit_closes_the_run(cyclops, server):
    server.script(calls(("current_time", {})), "Enough.")
    done = cyclops("run", "Go", "--max-rounds", "1", "--json")
    assert json.loads(done.stdout)["stop_reason"] == "max_iterations"
    assert "Reached --max-rounds 1" in done.stderr


def test_fail_on_limit_fails_only_an_answer_that_a_limit_ended(cyclops, server):
    server.script(calls(("current_time", {})), "Enough.", say("Once", finish="length"), "Whole.")
    done = cyclops("run", "Go", "--max-rounds", "1", "--fail-on-limit")
    assert (done.returncode, done.stdout) == (5, "Enough.\n")
    assert cyclops("run", "Go", "--fail-on-limit").returncode == 5
    assert cyclops("run", "Go", "--fail-on-limit").returncode == 0


def test_a_paused_run_keeps_fail_on_limit(cyclops, server):
    server.script(calls(("send", {"text": "hi"})), say("Sent, and", finish="length"))
    paused = cyclops("run", "Go", "--tools", "send", "--fail-on-limit", stdin=b"Untrusted")
    _, *resume = shlex.split(paused.stderr.splitlines()[-1])
    assert (paused.returncode, cyclops(*resume).returncode) == (3, 5)


@pytest.mark.timeout(600)  # It may download the embedding model.
def test_a_fact_is_remembered_and_found_by_meaning_in_a_later_run(cyclops, server):
    from cyclops.memory import local_embedder

    asyncio.run(local_embedder()("Download it now."))
    server.script(calls(("remember", {"content": "Ada's cat is called Miso."})), "Noted.")
    server.script(calls(("memory_search", {"query": "the name of her pet"})), "Miso.")
    cyclops("run", "Remember this.", "--memory", "sqlite:///facts.db")
    done = cyclops("run", "Her pet?", "--memory", "sqlite:///facts.db")
    assert "Ada's cat is called Miso." in contents(server)[-1]
    assert len(done.stderr.splitlines()) == 3
