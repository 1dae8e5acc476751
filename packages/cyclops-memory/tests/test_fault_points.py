"""A run is failed or killed at each of its saves and awaits in turn, and then resumed.

The runs mix parallel tools, approvals, external calls, queues, guardrails, handoffs, inner calls
and sub-agents. A kill here freezes the agent's session and tools; test_crashes.py kills processes.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import random

import pytest

from cyclops import Agent, AgentOptions, Answer, ApprovalRequired, Approve, ToolContext, tool
from cyclops.core import RunAborted, SessionConflict
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import StoreError

KINDS = ["charge", "pay", "ask", "fetch", "wrap"]
FAULTS = ["failed save", "lost reply", "kill after a save", "kill at an await"]
# Wherever a kill comes, a database only sees the saves stop, so PostgreSQL gets one kind of kill.
every_fault = pytest.mark.parametrize(
    ("store_url", "fault"),
    [*(("sqlite", fault) for fault in FAULTS), *(("postgresql", fault) for fault in FAULTS[:3])],
    indirect=["store_url"],
)


def draw_plan(draw, keys, depth=0):
    """Rounds of calls, each a tool's name and a key. A sub-agent's key is a plan of its own."""

    def draw_call(kind):
        return kind, json.dumps(draw_plan(draw, keys, 1)) if kind == "clerk" else f"k{next(keys)}"

    first, second = draw.sample(KINDS, 2)
    if depth:
        return [[draw_call("pay"), draw_call(first)]]
    return [[draw_call("clerk"), draw_call(first), ("hand_off", "")], [draw_call(second)]]


def follow_plan(request):
    """Make the next round's calls. Told that an outcome is unknown, try that call once more."""
    made = [call for each in request.messages for call in getattr(each, "tool_calls", ())]
    tries = collections.Counter((call.name, "".join(call.arguments.values())) for call in made)
    by_id = {call.id: (call.name, "".join(call.arguments.values())) for call in made}
    unknown = [by_id[m.tool_call_id] for m in request.messages if getattr(m, "interrupted", False)]
    rounds = [[call for call in unknown if tries[call] == 1]]
    plan = json.loads(request.messages[0].text)
    rounds += [[(name, key) for name, key in each if not tries[name, key]] for each in plan]
    names = {"clerk": "task", "hand_off": None}
    for due in filter(None, rounds):
        return [
            tool_call(name, **({names.get(name, "key"): key} if key else {})) for name, key in due
        ]
    return "Done."


class World:
    def __init__(self, store, id, fault, at):
        self.store, self.id, self.fault, self.at = store, id, fault, at
        self.points, self.effects, self.acknowledged = 0, collections.Counter(), []

    def is_due(self, *faults):
        if self.fault not in faults:
            return False
        self.points += 1
        return self.points == self.at + 1


async def act(key: str, context: ToolContext) -> str:
    process = context.deps
    await process.step()
    process.world.effects[key] += not process.is_dead
    await process.step()
    return "ok"


@tool
async def wrap(key: str, context: ToolContext) -> str:
    return await context.call_tool(CHARGE, {"key": key})


CHARGE = tool(act, name="charge")
TOOLS = [CHARGE, wrap, tool(act, name="pay", requires_approval=True)]
TOOLS += [tool(act, name="ask", external=True), tool(act, name="fetch", taints=True)]


class Process:
    """One agent on the session. Once it is dead, nothing that it does has any effect."""

    def __init__(self, world):
        self.world, self.log, self.id = world, world.store.session(world.id), world.id
        self.is_dead = self.has_failed = False
        self.read, self.events = self.log.read, collections.Counter()

        def options(**settings):
            return AgentOptions(stream_fn=ScriptedModel(*[follow_plan] * 30), **settings)

        tools = [*TOOLS, Agent(options(), TOOLS).as_tool("clerk", ".", can_pause=True)]
        handoff = Agent(options(name="Second"), tools).as_handoff("hand_off", ".")
        guardrails = [lambda message, _: message.text.replace("secret", "masked")]
        self.agent = Agent(
            options(input_guardrails=guardrails), [*tools, handoff], session=self, deps=self
        )
        self.agent.subscribe(self.listen)

    async def step(self):
        if self.world.is_due("kill at an await"):
            self.die()
        await asyncio.sleep(0)

    def die(self):
        self.is_dead = True
        if run := self.agent.cancellation:
            run.cancel()

    async def append(self, *entry):
        if self.world.is_due("failed save", "lost reply"):
            self.has_failed = True
            if self.world.fault == "lost reply":
                await self.log.append(*entry)
            raise StoreError("The database is down.")
        if self.is_dead:
            raise StoreError("The process is dead.")
        await self.log.append(*entry)
        if self.world.is_due("kill after a save"):
            self.die()

    async def listen(self, event, token):
        self.events[event.type] += 1
        if event.type == "message_end" and not (self.is_dead or self.has_failed):
            self.world.acknowledged.append(event.message)
        if not event.type.endswith("_update"):  # Nothing is saved between those.
            await self.step()


def decision_for(call):
    if call.kind == "external":
        return Answer("Yes.")
    return False if "cut off" in call.reason else Approve(by="staff")


async def run_to_the_end(world, plan, start_process=Process):
    for _ in range(20):
        process = start_process(world)
        agent, events = process.agent, process.events
        with contextlib.suppress(ApprovalRequired, RunAborted, StoreError, SessionConflict):
            await agent.aload()
            if not agent.state.messages:
                if not agent.has_queued_messages():
                    await agent.afollow_up("A secret.")
                await agent.arun(json.dumps(plan))
            else:
                await agent.aresume({c.id: decision_for(c) for c in agent.state.pending_approvals})
            if not process.is_dead:
                return agent
        for kind in ("agent", "turn", "message", "tool_execution"):
            assert events[f"{kind}_start"] == events[f"{kind}_end"]
    raise AssertionError("The run never ended.")


def keys_in(plan):
    for name, key in itertools.chain(*plan):
        if name == "clerk":
            yield from keys_in(json.loads(key))
        elif name not in ("ask", "hand_off"):
            yield key


@every_fault
async def test_nothing_acknowledged_is_lost_and_nothing_runs_twice(store, fault):
    plan = draw_plan(random.Random(FAULTS.index(fault)), itertools.count())
    keys = set(keys_in(plan))
    for at in itertools.count():
        world = World(store, f"s{at}", fault, at)
        await run_to_the_end(world, plan)
        final = Process(World(store, world.id, None, 0)).agent
        await final.aload()
        history, saved = final.state.messages, "".join(await store.session(world.id).read())
        assert max(world.effects.values()) == 1, at
        assert all(message in history for message in world.acknowledged), at
        assert sum(getattr(each, "text", "") == "A masked." for each in history) >= 1, at
        assert "secret" not in saved and any(getattr(m, "handoff", None) for m in history), at
        # A call is skipped only where the model was told that its outcome is unknown.
        assert set(+world.effects) == keys or "outcome is unknown" in saved, at
        if any(getattr(m, "tool_name", "") == "fetch" and not m.is_error for m in history):
            assert "fetch" in final.state.taint, at
        if world.points <= at:
            assert set(world.effects) == keys and at > 20
            break


async def test_an_approved_call_still_waits_if_saving_its_start_fails(store):
    world = World(store, "s", None, 0)
    with pytest.raises(ApprovalRequired) as pause:
        await Process(world).agent.arun(json.dumps([[("pay", "k")]]))
    world.fault, world.at = "failed save", 1
    agent = Process(world).agent
    with pytest.raises(StoreError):
        await agent.aresume({pause.value.calls[0].id: True})
    assert not world.effects
    assert await Process(world).agent.aresume() == "Done." and world.effects == {"k": 1}


async def test_a_kill_at_the_start_of_a_second_prompt_resumes_that_prompt(store):
    world = World(store, "s", None, 0)
    await Process(world).agent.arun("[]")
    world.fault = "kill at an await"
    await Process(world).agent.prompt("Second.")
    agent = Process(world).agent
    await agent.aresume()
    assert [each.text for each in agent.state.messages] == ["[]", "Done.", "Second.", "Done."]


class UnwatchedProcess(Process):
    """With no listener and no hook, a reply or a result may be saved together with what follows."""

    def __init__(self, world):
        self.world, self.log, self.id = world, world.store.session(world.id), world.id
        self.is_dead = self.has_failed = False
        self.read, self.events = self.log.read, collections.Counter()
        model = ScriptedModel(*[follow_plan] * 30)
        self.agent = Agent(AgentOptions(stream_fn=model), TOOLS, session=self, deps=self)


@every_fault
async def test_nothing_runs_twice_where_saves_are_joined(store, fault):
    plan = [[("charge", "a")], [("fetch", "b"), ("charge", "c")], [("pay", "d")]]
    for at in itertools.count():
        world = World(store, f"s{at}", fault, at)
        agent = await run_to_the_end(world, plan, UnwatchedProcess)
        saved = "".join(await store.session(world.id).read())
        assert max(world.effects.values()) == 1, at
        # Once for the prompt, and once for the follow-up.
        assert [each.text for each in agent.state.messages].count("Done.") == 2, at
        assert set(+world.effects) == set("abcd") or "outcome is unknown" in saved, at
        if world.points <= at:
            assert set(world.effects) == set("abcd") and at > 7
            break


async def test_an_unwatched_round_takes_two_saves_and_an_approver_finds_its_reply_saved(store):
    async def entries_for(id, plan, **settings):
        options = AgentOptions(stream_fn=ScriptedModel(*[follow_plan] * 3), **settings)
        process = UnwatchedProcess(World(store, id, None, 0))
        await Agent(options, TOOLS, session=process, deps=process).arun(json.dumps(plan))
        return await store.session(id).read()

    async def approve_if_saved(call):
        return call.tool_call_id in "".join(await store.session("asks").read())

    without_call, with_call = (
        await entries_for("a", []),
        await entries_for("b", [[("charge", "k")]]),
    )
    assert len(with_call) == len(without_call) + 2
    assert '"ok"' in "".join(await entries_for("asks", [[("pay", "k")]], approver=approve_if_saved))


async def test_a_new_prompt_after_a_kill_is_told_of_a_handoff_only_if_it_took_place(store):
    for at in itertools.count():
        world = World(store, f"s{at}", "kill after a save", at)
        with contextlib.suppress(RunAborted, StoreError):
            await Process(world).agent.arun(json.dumps([[("hand_off", ""), ("charge", "k")]]))
        if world.points <= at:
            break
        agent = Process(World(store, world.id, None, 0)).agent
        with contextlib.suppress(ApprovalRequired):  # The model repeats a call that was cut off.
            await agent.arun("[]")
        for result in (each for each in agent.state.messages if each.role == "toolResult"):
            assert ("was handed over" in result.text) == bool(result.handoff), at
