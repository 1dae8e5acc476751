"""Temporal's limits and outages cost no prompt, and its converter changes no data."""

import asyncio
import contextlib
import json

import psycopg
import pytest
from pydantic import BaseModel
from temporalio.client import Client, RetryConfig, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.worker import Replayer

from cyclops.core import Agent, Answer, ApprovalRequired, CyclopsError
from cyclops.temporal import AgentClient, _client, _payloads, _workflow, run_worker
from cyclops.toolkit import tool
from support.model_server import calls


@tool(requires_approval=True)
def pay(to: str, amount: int) -> dict:
    return {"z": to, "a": amount}


async def pause(client, server):
    server.script(calls(("pay", {"to": "Ann", "amount": 1})))
    run = await client.submit("c", "Pay.")
    with pytest.raises(ApprovalRequired) as paused:
        await client.result("c", run)
    return run, paused.value.calls[0]


async def test_many_callers_get_a_large_outcome_and_the_next_prompt_runs(client, serve, server):
    serve(pay)
    run, call = await pause(client, server)
    server.script("x" * 1_400_000, "Next.")
    queued = await client.submit("c", "Go on.")
    handle = client._handle("c")
    first = client._temporal.get_workflow_handle(handle.id, run_id=(await handle.describe()).run_id)
    waiting = asyncio.gather(*(client.result("c", run, through_pauses=True) for _ in range(12)))
    await asyncio.sleep(1)
    await client.answer("c", {call.id: True})
    assert [len(response.content) for response in await waiting] == [1_400_000] * 12
    assert (await client.result("c", queued)).content == "Next."
    replayer = Replayer(workflows=[_workflow.ConversationWorkflow])
    await replayer.replay_workflow(await first.fetch_history())


async def test_an_update_that_an_overloaded_worker_dropped_is_sent_again(
    client, serve, server, monkeypatch
):
    serve(pay)
    run, call = await pause(client, server)
    server.script("Paid.")
    dropped = []

    def drop_first_call(owner, name):
        send = getattr(owner, name)

        async def send_or_drop(*arguments, **options):
            if name in dropped:
                return await send(*arguments, **options)
            dropped.append(name)
            raise WorkflowUpdateFailedError(ApplicationError("Rejected.", type="UnprocessedUpdate"))

        monkeypatch.setattr(owner, name, send_or_drop)

    # The server does this only when a worker's task times out, which no test can arrange at will.
    drop_first_call(WorkflowHandle, "execute_update")
    drop_first_call(Client, "execute_update_with_start_workflow")
    await client.answer("c", {call.id: True})
    assert (await client.result("c", run)).content == "Paid."
    assert len(dropped) == 2


async def test_a_backlog_too_large_for_one_payload_moves_to_a_new_execution(
    client, serve, server, database
):
    prompts = [letter * 900_000 for letter in "abcde"]
    server.default = lambda request: request["messages"][-1]["content"][0]
    ids = [await client.submit("c", prompt) for prompt in prompts]
    first = (await client._handle("c").describe()).run_id
    serve()
    assert (await client.result("c", ids[-1])).content == "e"
    assert [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "user"] == prompts
    moved = client._temporal.get_workflow_handle(client._handle("c").id, run_id=first)
    assert (await moved.describe()).status.name == "CONTINUED_AS_NEW"
    history = await moved.fetch_history()
    scheduled = {
        e.activity_task_scheduled_event_attributes.activity_type.name for e in history.events
    }
    assert scheduled == {"", "cyclops.park"}  # It moved before any run could add to its history.
    await Replayer(workflows=[_workflow.ConversationWorkflow]).replay_workflow(history)
    with psycopg.connect(database) as connection:
        assert connection.execute("SELECT COUNT(*) FROM cyclops_values").fetchone() == (0,)


async def test_a_paused_workflow_continues_as_new(client, serve, server, monkeypatch):
    monkeypatch.setattr(_workflow, "_MANY_WATCHES", 5)
    serve(pay)
    run, call = await pause(client, server)
    first = (await client._handle("c").describe()).run_id
    for _ in range(8):
        with pytest.raises(ApprovalRequired):
            await client.result("c", run)
    assert (await client._handle("c").describe()).run_id != first
    server.script("Paid.")
    await client.answer("c", {call.id: True})
    assert (await client.result("c", run)).content == "Paid."


async def test_a_full_backlog_refuses_prompts_until_it_has_shrunk(
    client, serve, server, monkeypatch
):
    monkeypatch.setattr(_workflow, "_MAX_BACKLOG", 2)
    server.script(calls(("pay", {"to": "Ann", "amount": 1})))
    server.default = "Done."
    ids = [await client.submit("c", "Go.") for _ in range(3)]
    serve(pay)
    with pytest.raises(ApprovalRequired) as paused:
        await client.result("c", ids[0])
    with pytest.raises(CyclopsError, match="too many prompts"):
        await client.submit("c", "More.")
    await client.answer("c", {paused.value.calls[0].id: True})
    await client.result("c", ids[-1])
    assert (await client.run("c", "More.")).content == "Done."


async def test_prompts_sent_at_once_cannot_pass_the_limit_together(client, monkeypatch):
    monkeypatch.setattr(_client, "_MAX_HISTORY_BYTES", 25_000)
    sending = (client.submit("c", "x" * 10_000, id=str(n)) for n in range(8))
    sent = await asyncio.gather(*sending, return_exceptions=True)
    assert sent[:3] == ["0", "1", "2"] and all("too many prompts" in str(e) for e in sent[3:])


async def test_a_prompt_and_its_answers_never_overfill_a_payload(
    client, serve, server, monkeypatch
):
    monkeypatch.setattr(_payloads, "MAX_PAYLOAD_BYTES", 15_000)

    @tool(external=True)
    def ask() -> str: ...

    serve(ask)
    server.script(calls(("ask", {}), ("ask", {})), "Done.")
    with pytest.raises(ApprovalRequired) as paused:
        await client.run("c", "x" * 11_000, id="run")
    handle = client._handle("c")
    first = client._temporal.get_workflow_handle(handle.id, run_id=(await handle.describe()).run_id)
    await client.answer("c", {call.id: Answer("y" * 11_000) for call in paused.value.calls})
    assert (await client.result("c", "run")).content == "Done."
    assert [m["content"] for m in server.requests[-1]["messages"][-2:]] == ["y" * 11_000] * 2
    events = (await first.fetch_history()).events
    assert max(e.activity_task_scheduled_event_attributes.input.ByteSize() for e in events) < 15_000


async def test_keys_keep_their_order(client, serve, server):
    class Verdict(BaseModel):
        reasoning: str
        answer: dict[str, int]

    serve(pay)
    server.script(
        calls(("pay", {"to": "Ann", "amount": 1})), '{"reasoning": "r", "answer": {"z": 1, "a": 2}}'
    )
    with pytest.raises(ApprovalRequired) as paused:
        await client.run("c", "Pay.", id="run", response_model=Verdict)
    for (call,) in paused.value.calls, await client.pending_approvals("c"):
        assert list(call.arguments) == ["to", "amount"]
    await client.answer("c", {call.id: True})
    for _ in ("from the workflow", "from the session"):
        response = await client.result("c", "run", response_model=Verdict)
        assert list(response.output.answer) == list(response.tool_calls[0].result) == ["z", "a"]
    sent = json.dumps(server.requests[-1])
    assert sent.index("reasoning") < sent.index('answer"' if 'answer"' in sent else "answer\\")


async def test_a_tool_outlasts_a_short_loss_of_temporal(
    client, temporal, queue, shared_store, server
):
    writers, started, may_end = [], asyncio.Event(), asyncio.Event()

    async def pass_on(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*temporal.address.split(":"))
        writers.append(writer)
        await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))

    async def work() -> str:
        started.set()
        await may_end.wait()
        return "finished"

    listener = await asyncio.start_server(relay, "127.0.0.1", 0)
    port = listener.sockets[0].getsockname()[1]
    brief_retries = RetryConfig(max_elapsed_time_millis=300)  # The SDK's own, by default for 10 s.
    connection = await Client.connect(f"127.0.0.1:{port}", retry_config=brief_retries)
    relayed = AgentClient(connection, task_queue=queue)
    agents = {"main": lambda session: Agent(server.config(), [work], session=session)}
    worker = asyncio.create_task(run_worker(agents, shared_store, relayed, takeover_after=120))
    server.script(calls(("work", {})), "Done.")
    run = await client.submit("c", "Go.")
    await started.wait()
    listener.close()
    for writer in writers:
        writer.close()
    await asyncio.sleep(2)
    listener = await asyncio.start_server(relay, "127.0.0.1", port)
    may_end.set()
    try:
        assert [call.result for call in (await client.result("c", run)).tool_calls] == ["finished"]
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
        listener.close()
        for writer in writers:
            writer.close()
        await asyncio.sleep(0.05)


async def test_a_key_with_a_line_break_connects_and_a_broken_one_is_not_quoted(temporal):
    await AgentClient.connect(temporal.address, api_key="secret-key-1234\n", tls=False)
    with pytest.raises(CyclopsError) as refused:
        await AgentClient.connect(temporal.address, api_key="secret-key\n1234", tls=False)
    assert "secret-key" not in str(refused.value)
