"""Dispatch, hooks and gates."""

import asyncio
import threading

import pytest

from cyclops.core import (
    AfterToolCallResult,
    Agent,
    AgentHooks,
    AgentTool,
    AgentToolResult,
    BeforeToolCallResult,
    InMemoryStorage,
    TextContent,
    ToolContext,
)
from cyclops.toolkit import ToolDefinitionError, ToolRegistry, tool
from support.model_server import calls

ADD = ("add", {"a": 1, "b": 2})


def results(server):
    return [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool"]


def test_parallel_calls_run_together_and_finish_in_call_order(server):
    barrier, order = threading.Barrier(12, timeout=20), []

    def meet(number: int) -> int:
        barrier.wait()
        return number

    wanted = [("meet", {"number": n}) for n in range(12)]
    server.script(calls(wanted[0], ("serach", {}), *wanted[1:]), "ok")
    agent = Agent(server.config(), [meet])
    agent.subscribe(
        lambda e, _: e.type == "tool_execution_end" and order.append(e.result.content[0].text)
    )
    agent.run("go")
    assert order == ["Error: Tool 'serach' not found. Available tools: meet.", *map(str, range(12))]


@pytest.mark.parametrize("mode, option", [("sequential", False), ("parallel", True)])
def test_sequential_calls_never_overlap(server, mode, option):
    steps = []

    async def step(name: str):
        steps.append(name)
        await asyncio.sleep(0.01)
        steps.append(name)

    server.script(calls(("step", {"name": "a"}), ("step", {"name": "b"})), "ok")
    Agent(server.config(tool_execution=mode), [tool(step, sequential=option)]).run("go")
    assert steps == list("aabb")


@pytest.mark.parametrize(
    "raised", [ValueError("boom"), SystemExit("boom"), asyncio.CancelledError("boom")]
)
def test_whatever_a_tool_raises_becomes_an_error_result(server, raised):
    def broken():
        raise raised

    server.script(calls(("broken", {})), "ok")
    assert Agent(server.config(), [broken]).run("go") == "ok"
    assert results(server) == ["Error executing broken: boom"]


def test_a_large_result_is_cut_for_the_model_but_whole_in_the_response(server):
    server.script(calls(("big", {})), "ok")
    agent = Agent(server.config(max_result_chars=10), [tool(lambda: "x" * 50, name="big")])
    assert agent.run_with_response("go").tool_calls[0].result == "x" * 50
    assert results(server)[0].startswith("x" * 10 + "\n[Cut: 40 more")


def test_the_context_carries_deps_and_memory(server):
    async def keep(context: ToolContext):
        await context.memory.store("seen", context.deps)
        return await context.memory.retrieve("seen")

    server.script(calls(("keep", {})), "ok")
    Agent(server.config(), [keep], InMemoryStorage(), deps="db").run("go")
    assert results(server) == ["db"]


def test_tools_are_found_by_name_and_never_shadow_each_other(add):
    registry = ToolRegistry()
    registry.register(add)
    assert Agent(tools=["add"], registry=registry).tools == [add]
    with pytest.raises(ToolDefinitionError, match="No tool or pack is named 'nope'"):
        Agent(tools=["nope"])
    with pytest.raises(ToolDefinitionError, match=r"Two tools.*add.*<lambda>"):
        Agent(tools=[add, tool(lambda: 1, name="add")])


async def test_an_agent_tool_is_validated_and_its_progress_arrives_while_it_runs(server):
    heard = asyncio.Event()

    async def count(call_id, params, cancellation, on_update):
        on_update(AgentToolResult(content=[TextContent(text="half")]))
        await heard.wait()
        return AgentToolResult(
            content=[TextContent(text=str(params["n"]))], details={"id": call_id}
        )

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    counter = AgentTool.from_function("count", "Count", "Counts.", schema, count)
    counter.prepare_arguments = lambda args: {"n": args.get("number")}
    server.script(calls(("count", {"number": "1"}), ("count", {"number": 2})), "ok")
    agent = Agent(server.config(), [counter])
    agent.subscribe(lambda event, _: event.type == "tool_execution_update" and heard.set())
    await agent.prompt("go")
    refused, done = agent.state.messages[2:4]
    assert refused.is_error and "$.n" in refused.text
    assert (done.text, done.details) == ("2", {"id": done.tool_call_id})


def test_all_hooks_fire_in_order(server, config, add):
    fired = []

    class Hooks(AgentHooks):
        def on_run_start(self, input_message):
            fired.append(input_message)

        async def on_llm_start(self, messages):
            fired.append(len(messages))

        def on_llm_end(self, response):
            fired.append((response.choices[0].message.content, response.usage.total_tokens))

        def on_tool_start(self, tool_name, args):
            fired.append(args)

        def on_tool_end(self, tool_name, args, result):
            fired.append(result)

        def on_tool_error(self, tool_name, args, error):
            fired.append(type(error))

        def on_run_end(self, content):
            fired.append(content)

    server.script(calls(("add", {"a": "1", "b": 2}), ("bad", {})), "ok")
    Agent(config(hooks=Hooks()), [add, tool(lambda: 1 / 0, name="bad")]).run("go")
    assert fired == [
        "go",
        1,
        (None, 10),
        {"a": 1, "b": 2},
        {},
        "3",
        ZeroDivisionError,
        4,
        ("ok", 10),
        "ok",
    ]


async def deny(*_):
    return "deny"


async def block(*_):
    return BeforeToolCallResult(block=True, reason="not today")


def explode(*_):
    raise OSError("gate broke")


@pytest.mark.parametrize(
    "gate, behaviour, told",
    [
        ("on_tool_start", deny, "[Tool 'add' was not approved]"),
        ("on_tool_start", explode, "gate broke"),
        ("before_tool_call", block, "not today"),
        ("before_tool_call", explode, "gate broke"),
        ("before_tool_call", lambda context, _: context.args.update(a="x"), "Invalid arguments"),
    ],
)
def test_no_gate_fails_open(server, add, gate, behaviour, told):
    hooks = AgentHooks()
    setattr(hooks, gate, behaviour)
    settings = {"hooks": hooks} if gate == "on_tool_start" else {gate: behaviour}
    server.script(calls(ADD), "ok")
    assert Agent(server.config(**settings), [add]).run("go") == "ok"
    assert told in results(server)[0] and not add.seen


def test_hooks_may_change_arguments_and_results(server, add):
    async def after(context, _):
        return AfterToolCallResult(
            content=[TextContent(text=f"<{context.result.content[0].text}>")]
        )

    server.script(calls(ADD), "ok")
    settings = server.config(
        before_tool_call=lambda context, _: context.args.update(a=10), after_tool_call=after
    )
    Agent(settings, [add]).run("go")
    assert results(server) == ["<12>"]


def test_an_after_hook_that_raises_fails_the_run_and_withholds_the_result(server):
    server.script(calls(("secret", {})))
    agent = Agent(server.config(after_tool_call=explode), [tool(lambda: "hunter2", name="secret")])
    with pytest.raises(OSError, match="gate broke"):
        agent.run("go")
    assert "hunter2" not in repr(agent.state.messages)


def test_events_keep_their_shape_whatever_is_in_the_details(server):
    @tool
    def plot():
        return AgentToolResult(content=[TextContent(text="drawn")], details=b"\x89PNG")

    server.script(calls(("plot", {})), "done")
    agent, heard = Agent(server.config(), [plot]), {}
    agent.subscribe(lambda event, _: heard.update({event.type: event.to_dict()}))
    agent.run("go")
    assert heard["tool_execution_end"]["result"]["content"][0]["text"] == "drawn"
    assert heard["agent_end"]["messages"][2]["tool_name"] == "plot"


async def test_a_quick_result_is_saved_while_an_earlier_call_still_runs(server, store, add):
    @tool(timeout_ms=5000)
    async def wait_for_the_sum():
        while '"text":"42"' not in "".join(await store.session("s").read()):
            await asyncio.sleep(0.005)

    server.script(calls(("wait_for_the_sum", {}), ("add", {"a": 40, "b": 2})), "Done.")
    agent = Agent(server.config(), [wait_for_the_sum, add], session=store.session("s"))
    assert [call.is_error for call in (await agent.arun_with_response("Go.")).tool_calls] == [
        False,
        False,
    ]


async def test_a_sub_agents_call_is_saved_as_started_before_it_acts(server, store):
    charges = []

    @tool
    async def charge():
        charges.append(await store.session("s").read())

    def agent(id):
        clerk = Agent(server.config(), [charge]).as_tool("clerk", "Charges.")
        return Agent(server.config(), [clerk], session=store.session(id))

    server.script(calls(("clerk", {"task": "Charge."})), calls(("charge", {})), *["Done."] * 4)
    await agent("s").arun("Go.")
    at_the_charge = charges[0]  # What a crash there would have left.
    for position, entry in enumerate(at_the_charge):
        await store.session("crashed").append(position, entry, ["", *at_the_charge][position])
    assert await agent("crashed").aresume() == "Done." and len(charges) == 1
    assert "outcome is unknown" in server.requests[-2]["messages"][-1]["content"]
