import asyncio

import psycopg
import pytest
from temporalio.api.workflowservice import v1 as service
from temporalio.client import Client

from cyclops.core import (
    Agent,
    AuthenticationError,
    ConfigurationError,
    CyclopsError,
)
from cyclops.temporal import AgentClient, run_worker
from support.model_server import calls, error
from support.programs import free_port


def add(a: int, b: int) -> int:
    return a + b


def echo(request):
    return f"re: {request['messages'][-1]['content']}"


def prompts_in(request):
    return [each["content"] for each in request["messages"] if each["role"] == "user"]


async def test_an_id_runs_once_even_after_its_workflow_has_closed(
    client, serve, server, temporal, queue
):
    serve()
    server.default = echo
    await asyncio.gather(*(client.submit("c", "one", id="1") for _ in range(3)))
    await client.run("c", "two")
    await (await Client.connect(temporal.address)).get_workflow_handle(f"{queue}/c").result()
    assert (await client.result("c", "1")).content == "re: one"
    assert (await client.run("c", "one", id="1")).content == "re: one"
    assert len(server.requests) == 2
    with pytest.raises(ConfigurationError, match="has no run 'other'"):
        await client.result("c", "other")


async def test_callers_wait_while_workers_drop_the_workflows_task(
    client, serve, server, temporal, queue
):
    server.script("ok")
    id = await client.submit("c", "hi")
    raw = (await Client.connect(temporal.address)).workflow_service
    poll = service.PollWorkflowTaskQueueRequest(namespace="default", task_queue={"name": queue})
    for _ in range(3):
        token = (await raw.poll_workflow_task_queue(poll)).task_token
        drop = service.RespondWorkflowTaskFailedRequest(namespace="default", task_token=token)
        await raw.respond_workflow_task_failed(drop)
    asked = client.result("c", id), client.pending_approvals("c"), client.answer("c", {"x": True})
    callers = [asyncio.create_task(each) for each in asked]
    done, _ = await asyncio.wait(callers, timeout=1)
    assert not done
    serve()
    response, pending, refusal = await asyncio.gather(*callers, return_exceptions=True)
    assert (response.content, pending, type(refusal)) == ("ok", [], ConfigurationError)


async def test_a_bad_key_fails_at_once_and_stays_out_of_history(
    client, serve, server, temporal, queue
):
    key = "sk-not-for-temporal-0123456789"

    def broken(session):
        raise KeyError(key)

    def keyed(session):
        return Agent(server.config(api_key=key, max_retries=0), session=session)

    serve(agents={"keyed": keyed, "broken": broken})
    server.script(error(503, f"Busy, {key}"), error(401, f"Incorrect API key: {key}"))
    ids = [await client.submit("c", "hi", agent=name) for name in ("keyed", "broken")]
    handle = (await Client.connect(temporal.address)).get_workflow_handle(f"{queue}/c")
    await handle.result()
    history = b"".join([e.SerializeToString() async for e in handle.fetch_history_events()])
    assert b"Incorrect API key" in history and b"Busy" in history and key.encode() not in history
    with pytest.raises(AuthenticationError) as refused:
        await client.result("c", ids[0])
    assert (refused.value.status_code, len(server.requests)) == (401, 2)
    with pytest.raises(CyclopsError, match="KeyError. See the worker's log"):
        await client.result("c", ids[1])


async def test_what_is_too_large_for_temporal_is_refused_or_left_in_the_session(
    client, serve, server
):
    def dump() -> str:
        return "x" * 3_000_000

    serve(dump)
    with pytest.raises(ConfigurationError, match="at most 1.5 MB"):
        await client.submit("c", "x" * 1_600_000)
    server.script(calls(("dump", {})), "done")
    response = await client.run("c", "dump")
    assert response.content == "done" and "saved conversation" in response.tool_calls[0].result


async def test_a_long_backlog_outlives_its_workflows_history(
    client, serve, server, temporal, queue
):
    server.default = lambda request: "y" * 400_000
    ids = [await client.submit("c", f"p{n}") for n in range(14)]
    raw = await Client.connect(temporal.address)
    first = await raw.get_workflow_handle(f"{queue}/c").describe()
    serve(transform_context=lambda messages, _: messages[-1:])
    await client.result("c", ids[-1])
    assert [prompts_in(each) for each in server.requests] == [[f"p{n}"] for n in range(14)]
    ended = await raw.get_workflow_handle(first.id, run_id=first.run_id).describe()
    assert ended.status.name == "CONTINUED_AS_NEW"
    assert len((await client.result("c", ids[0])).content) == 400_000


async def test_a_missing_server_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(CyclopsError, match=f"Cannot connect to Temporal at {address}"):
        await AgentClient.connect(address)


async def test_a_missing_namespace_is_named(temporal):
    with pytest.raises(ConfigurationError, match="no namespace 'defualt'"):
        await AgentClient.connect(temporal.address, namespace="defualt")


async def test_a_broken_config_file_is_not_quoted(temporal, tmp_path, monkeypatch):
    (file := tmp_path / "temporal.toml").write_text("[profile.default]\napi_key = sk-unquoted\n")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(file))
    with pytest.raises(ConfigurationError, match="line 2") as raised:
        await AgentClient.connect(temporal.address)
    assert "sk-unquoted" not in str(raised.value) and raised.value.__context__ is None


async def test_arguments_that_would_stall_a_run_are_refused(client, shared_store, database):
    agents = {"main": lambda session: Agent(session=session)}
    with pytest.raises(ConfigurationError, match="open_store"):
        await run_worker(agents, database, client)
    with pytest.raises(ConfigurationError, match="takes an AgentClient"):
        await run_worker(agents, shared_store, "localhost:7233")
    with pytest.raises(ConfigurationError, match="id must be text"):
        await client.abort("c", 17)


def execute(database, statement):
    with psycopg.connect(database) as connection:
        connection.execute(statement)


async def test_a_session_that_cannot_be_read_fails_its_runs(client, serve, server, database):
    serve()
    server.script("ok")
    await client.run("c", "hi")
    execute(database, "UPDATE cyclops_entries SET entry = '{' WHERE position = 1")
    with pytest.raises(CyclopsError, match="The session is damaged at entry 1"):
        await client.run("c", "again")
    with pytest.raises(CyclopsError, match="The session is damaged at entry 1"):
        await client.result("c", "earlier")


async def test_a_database_outage_uses_up_no_attempts(client, serve, server, database, caplog):
    serve(worker={"max_attempts": 1})
    server.script("ok")
    execute(database, "ALTER TABLE cyclops_entries RENAME TO away")
    id = await client.submit("c", "hi")
    while "will be tried again" not in caplog.text:
        await asyncio.sleep(0.05)
    execute(database, "ALTER TABLE away RENAME TO cyclops_entries")
    assert (await client.result("c", id)).content == "ok"


async def test_a_run_writes_as_many_rows_as_the_docs_estimate(client, serve, server, database):
    serve(add)
    server.script(*[calls(("add", {"a": 1, "b": b})) for b in (2, 3)], "Done.")
    await client.run("c", "go")
    with psycopg.connect(database) as connection:
        assert connection.execute("SELECT COUNT(*) FROM cyclops_entries").fetchone() == (8,)
