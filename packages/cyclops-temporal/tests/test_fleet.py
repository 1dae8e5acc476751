"""Worker processes that are killed, frozen and told to stop."""

import asyncio
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from cyclops.core import CyclopsError
from support.model_server import STALL, Reply, calls, error, say
from support.programs import forked_python

HERE = Path(__file__).parent


class Fleet:
    def __init__(self, temporal, queue, database, server, effects):
        self._temporal, self._effects = temporal, effects
        self._options = ["--store", database, "--task-queue", queue]
        self._variables = {"MODEL": server.url, "EFFECTS": str(effects)}
        effects.touch()

    def start(self, *options, **variables):
        return self._temporal.start_worker(
            "fleet_agents:agents", *self._options, *options, cwd=HERE, **self._variables | variables
        )

    def effects(self):
        lines = self._effects.read_text().splitlines()
        return [(effect, int(pid)) for effect, pid in map(str.split, lines)]


@pytest.fixture
def fleet(temporal, queue, database, server, tmp_path, client):
    return Fleet(temporal, queue, database, server, tmp_path / "effects")


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def saved_entries(database):
    with psycopg.connect(database) as connection:
        return connection.execute("SELECT * FROM cyclops_entries ORDER BY 1, 2").fetchall()


@pytest.mark.timeout(240)
async def test_100_conversations_outlive_a_killed_and_a_frozen_worker(
    fleet, client, server, database, shared_store, tmp_path
):
    rounds, names, answered = 4, [f"c{n}" for n in range(100)], set()

    def model(request):
        name = request["messages"][0]["content"]
        done = sum(each["role"] == "tool" for each in request["messages"])
        effect = {"effect": f"{name}/{done}", "seconds": 0.5}
        if done < rounds:
            return calls(("record", effect))
        answered.add(name)
        return f"{name} is done"

    server.default = model
    # However busy the machine, five tools are still running when each fault strikes.
    options, release = ("--takeover-after", "5", "--max-runs", "40"), tmp_path / "release"
    killed, frozen, healthy = (
        fleet.start(*options, STALLED_CALLS=count, RELEASE=str(release)) for count in "550"
    )
    submitting = asyncio.gather(*(client.submit(name, name, id="run") for name in names))

    def called_by(worker):
        return [effect.split("/")[0] for effect, pid in fleet.effects() if pid == worker.pid]

    await until(lambda: len(called_by(killed)) >= 5)
    killed.kill()
    await until(lambda: len(called_by(frozen)) >= 5)
    frozen.send_signal(signal.SIGSTOP)
    lost = set(called_by(frozen)[:5])
    release.touch()
    await submitting

    # Thaw it once its runs have moved and while they are still going, which is the hard case.
    await until(lambda: lost <= set(called_by(healthy)))
    frozen.send_signal(signal.SIGCONT)
    # On a busy machine, 100 calls of `result` on top of the runs outlast Temporal's time limit.
    await until(lambda: len(answered) == len(names))
    responses = [await client.result(name, "run") for name in names]
    assert [each.content for each in responses] == [f"{name} is done" for name in names]
    assert all(len(each.tool_calls) == rounds for each in responses)

    finished = saved_entries(database)
    frozen.terminate()
    assert await asyncio.to_thread(frozen.wait) == 0
    assert saved_entries(database) == finished

    counts = Counter(effect for effect, _ in fleet.effects())
    assert max(counts.values()) == 1
    all_calls = [call for response in responses for call in response.tool_calls]
    assert all(call.arguments["effect"] in counts for call in all_calls if not call.is_error)
    assert any("cut off" in call.result for call in all_calls)
    assert lost
    for name in lost:
        messages = (await shared_store.export_session(name))["messages"]
        writers = [each["model"] for each in messages if each["role"] == "assistant"]
        moved = writers.index(str(healthy.pid))
        assert str(frozen.pid) in writers[:moved] and set(writers[moved:]) == {str(healthy.pid)}
        later = messages[[each.get("model") for each in messages].index(str(healthy.pid)) :]
        assert f"Recorded by {frozen.pid}." not in str(later)


async def test_sigterm_lets_a_tool_finish_and_hands_every_run_over(fleet, client, server):
    old = fleet.start("--takeover-after", "600")
    server.script(Reply([STALL]), calls(("record", {"effect": "once", "seconds": 2})))
    server.default = lambda request: f"answered by {request['model']}"
    await client.submit("waiting", "hi", id="run")
    await asyncio.to_thread(server.stalled.wait)
    await client.submit("working", "hi", id="run")
    await until(fleet.effects)
    old.terminate()
    assert await asyncio.to_thread(old.wait) == 0

    new = fleet.start()
    waiting, working = [await client.result(name, "run") for name in ("waiting", "working")]
    assert waiting.content == working.content == f"answered by {new.pid}"
    assert [call.result for call in working.tool_calls] == [f"Recorded by {old.pid}."]
    assert fleet.effects() == [("once", old.pid)]


def cyclops(*arguments, **variables):
    command = [*forked_python(), "-m", "cyclops.cli", *arguments]
    return subprocess.run(
        command, cwd=HERE, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.fixture
async def submit(serve, temporal, queue):
    serve()
    return lambda prompt: asyncio.to_thread(
        cyclops, "submit", "c", prompt, "--task-queue", queue, TEMPORAL_ADDRESS=temporal.address
    )


async def test_the_submit_command_prints_the_answer_and_flags_a_cut(submit, server):
    server.script(say("Hello.", finish="length"))
    ran = await submit("hi")
    assert (ran.returncode, ran.stdout) == (5, "Hello.\n")
    assert "warning: The answer was cut off" in ran.stderr
    ran = await submit(" ")
    assert ran.returncode == 2 and "prompt is empty" in ran.stderr


async def test_the_submit_command_rewords_a_workers_remedy(submit, server):
    server.script(error(404, "No such model"))
    ran = await submit("hi")
    assert ran.stderr.endswith("No such model. Check the model's name and --api-base.\n")


async def test_the_workers_log_has_the_error_that_a_client_is_sent_to(
    client, temporal, queue, database, capfd
):
    options = "--store", database, "--task-queue", queue
    temporal.start_worker("fleet_agents:broken", *options, cwd=HERE)
    with pytest.raises(CyclopsError, match="KeyError. See the worker's log"):
        await client.run("order-17", "hi")
    logged = capfd.readouterr().err
    assert "order-17" in logged and "KeyError: 'A_MISSING_SETTING'" in logged


@pytest.mark.parametrize(
    ("agents", "cause"),
    [
        ("fleet_agents", "MODULE:ATTRIBUTE"),
        ("../fleet_agents.py:agents", "MODULE:ATTRIBUTE"),
        ("./fleet_agents.py:missing", "no attribute 'missing'"),
        ("missing:agents", "Cannot import missing"),
        ("fleet_agents:recorder", "dict of names to factories"),
    ],
)
def test_the_worker_command_names_what_is_wrong_with_its_agents(agents, cause, temporal):
    ran = cyclops("worker", agents, "--store", "sqlite:///:memory:", "--address", temporal.address)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr and "Traceback" not in ran.stderr
