"""Prompt functions, `select_tools`, `events()`, partial output and paged results."""

import asyncio
import json
import re
from typing import Literal

import pytest
from pydantic import BaseModel, model_validator

from cyclops import Agent, ApprovalRequired, ModelRetry, tool
from cyclops.core import AfterToolCallResult, OutputError, ProviderError, TextContent
from support.model_server import calls, error, say

ADD = calls(("add", {"a": 1, "b": 2}))


async def test_a_prompt_function_is_called_once_for_each_run(server, add):
    async def prompt(context):
        return f"{context.deps}, {len(context.messages)}, {context.usage.total_tokens}"

    server.script(ADD, "3.", "Again.")
    agent = Agent(server.config(system_prompt=prompt), [add], deps="Ann")
    await agent.arun("Add.")
    await agent.arun("More.")
    sent = [[m["content"] for m in r["messages"] if m["role"] == "system"] for r in server.requests]
    assert sent == [["Ann, 1, 0"], ["Ann, 1, 0"], ["Ann, 5, 0"]]


async def test_a_withheld_tool_is_refused_and_not_named(server, add, pay, fetch):
    def untainted_only(tools, context):
        return [each for each in tools if not context.taint or each is fetch]

    server.script(calls(("fetch", {}), ("pay", {"to": "ann"})), ADD, "Done.")
    agent = Agent(server.config(select_tools=untainted_only), [add, pay, fetch])
    with pytest.raises(ApprovalRequired) as pause:
        await agent.arun("Go.")
    await agent.aresume({pause.value.calls[0].id: True})
    assert pay.seen == [("ann", 1)] and add.seen == []
    assert agent.state.messages[-2].text.endswith("Available tools: fetch.")


@pytest.mark.parametrize("setting", ["system_prompt", "select_tools"])
@pytest.mark.parametrize("broken", [lambda *_: 1 / 0, lambda *_: None])
async def test_a_callback_that_breaks_sends_nothing(server, add, setting, broken):
    agent = Agent(server.config(**{setting: broken}), [add])
    await agent.prompt("Go.")
    assert agent.state.error_message and not server.requests


async def test_events_are_those_that_listeners_hear_and_resume_with_decisions(server, pay):
    server.script(calls(("pay", {"to": "ann"})), "Paid.", error(400, "Broken."))
    agent, heard = Agent(server.config(), [pay]), []
    agent.subscribe(lambda event, _: heard.append(event))
    events = [event async for event in agent.events("Pay.")]
    (held,) = [each.call for each in events if each.type == "approval_required"]
    events += [event async for event in agent.events(decisions={held.id: True})]
    with pytest.raises(ProviderError):
        async for event in agent.events("More."):
            events.append(event)
    assert events == heard and pay.seen == [("ann", 1)]


@pytest.mark.parametrize("last", ["agent_start", "message_update", "tool_execution_start"])
async def test_closing_the_events_aborts_the_run(server, add, last):
    server.script(calls(("add", {"a": 1, "b": 2}), text="Adding."), "ok", "ok")
    agent = Agent(server.config(), [add])
    async for event in agent.events("Add."):
        if event.type == last:
            break
    await agent.wait_for_idle()
    assert add.seen == [] and agent.state.messages[-1].stop_reason == "aborted"


class Step(BaseModel):
    kind: Literal["walk", "swim"]
    low: int
    high: int

    @model_validator(mode="after")
    def in_order(self):
        assert self.low <= self.high
        return self


class Plan(BaseModel):
    title: str
    steps: list[Step] = []


PLAN = Plan(title="A long day", steps=[Step(kind="swim", low=15, high=120)] * 3)


def test_partial_values_grow_and_the_last_is_whole(server):
    server.script(say(*f"```json\n{PLAN.model_dump_json()}\n```"))
    *partial, last = Agent(server.config()).stream_output("Plan.", Plan)
    assert last == PLAN and {len(each.steps) for each in partial} >= {0, 1, 2}
    assert "A lo" in [each.title for each in partial]
    assert all(step == PLAN.steps[0] for each in partial for step in each.steps)


async def test_the_last_value_has_passed_the_type_and_the_guardrails(server):
    def titled(plan, context):
        if plan.title == "x":
            raise ModelRetry("A real title.")

    server.script(say(*'{"title": "x"}'), PLAN.model_dump_json(), '{"steps": []}')
    agent = Agent(server.config(output_guardrails=[titled], output_retries=1))
    assert [each async for each in agent.astream_output("Plan.", Plan)][-1] == PLAN
    agent.config.output_retries = 0
    with pytest.raises(OutputError):
        await anext(agent.astream_output("Plan.", Plan))


async def test_a_long_result_is_read_page_by_page_in_another_process(server, store):
    whole = json.dumps([f"é{n} hunter2" for n in range(40)], ensure_ascii=False)

    def redact(context, token):
        text = context.result.content[0].text.replace("hunter2", "***")
        return AfterToolCallResult(content=[TextContent(text=text)])

    def agent():
        config = server.config(long_results="page", max_result_chars=100, after_tool_call=redact)
        return Agent(config, [tool(lambda: whole, name="dump")], session=store.session("s"))

    server.script(calls(("dump", {})), "Read.")
    await agent().arun("Dump.")
    pages = []
    while True:
        page, _, mark = server.requests[-1]["messages"][-1]["content"].partition("\n")
        pages.append(page)
        if not (more := re.search(r'id="(\w+)", offset=(\d+)', mark)):
            break
        server.script(calls(("read_result", {"id": more[1], "offset": int(more[2])})), "Read.")
        await agent().arun("On.")
    assert "".join(pages) == whole.replace("hunter2", "***") and max(map(len, pages)) == 100
    assert len({json.dumps(request["tools"]) for request in server.requests}) == 1


async def test_an_abort_while_a_listener_waits_is_still_an_abort(server):
    from cyclops.core import RunAborted

    async def stall(event, token):
        if event.type == "message_update":
            agent.abort()
            await asyncio.sleep(9999)

    server.script("Hello.")
    agent = Agent(server.config())
    agent.subscribe(stall)
    with pytest.raises(RunAborted):
        await agent.arun("Hi.")
