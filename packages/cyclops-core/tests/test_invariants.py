"""The loop's four invariants, over random scripts, failures and abort points."""

import asyncio
import contextlib
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from cyclops.core import Agent, BeforeToolCallResult, CyclopsError, Deny
from cyclops.memory import open_store
from cyclops.toolkit import tool
from support.model_server import Reply, calls, chunk, error, problem_in, say

ARGUMENTS = st.sampled_from(
    ['{"n": 1}', '{"n": 2}', '{"n": 3}', '{"n": 4}', '{"n": "x"}', '{"n": 1', ""]
)
CALLS = st.lists(
    st.tuples(st.sampled_from(["work", "work", "nope"]), ARGUMENTS), min_size=1, max_size=3
)
REPLIES = st.one_of(
    CALLS.map(lambda wanted: calls(*wanted)),
    CALLS.map(lambda wanted: calls(*wanted, text="hm")),
    st.sampled_from(
        [
            say("a", "b"),
            say(),
            error(400, "no"),
            Reply([chunk(content="half")]),
            Reply(calls(("work", '{"n": 9}')).parts[:1]),
            calls(("work", '{"n": 9}'), finish="length"),
        ]
    ),
)
ACTIONS = st.dictionaries(
    st.integers(0, 45),
    st.sampled_from(["abort", "cancel", "raise", "steer", "follow_up"]),
    max_size=5,
)


@settings(max_examples=300)
@given(
    st.lists(REPLIES, max_size=5),
    ACTIONS,
    st.sampled_from(["parallel", "sequential"]),
    st.integers(1, 4),
)
def test_the_invariants_hold(server, replies, actions, execution, limit):
    server.replies.clear()
    server.requests.clear()
    server.script(*replies)
    server.default = "done"
    ran, heard, queued = [], [], []

    @tool
    async def work(n: int):
        ran.append(n)
        await asyncio.sleep(0)
        return 1 / (n - 2)

    async def gate(context, _):
        await asyncio.sleep(0)
        return BeforeToolCallResult(
            block=1 / (context.args["n"] - 4) == -1
        )  # Blocks 3, breaks on 4.

    agent = Agent(
        server.config(tool_execution=execution, max_iterations=limit, before_tool_call=gate), [work]
    )

    async def meddle(event, _):
        action = actions.get(len(heard))
        if action in ("steer", "follow_up"):
            queued.append(f"queued {len(heard)}")
            getattr(agent, action)(queued[-1])
        elif action == "abort":
            agent.abort()
        elif action == "cancel":
            asyncio.current_task().cancel()
        elif action == "raise":
            raise OSError("listener")
        await asyncio.sleep(0)

    async def scenario():
        stop_meddling = agent.subscribe(meddle)
        agent.subscribe(lambda event, _: heard.append(event.type))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.create_task(agent.prompt("go"))
        assert heard[-1] == "agent_end" and heard.count("agent_start") == 1
        for kind in ("agent", "turn", "message", "tool_execution"):
            assert heard.count(f"{kind}_start") == heard.count(f"{kind}_end")
        assert (
            problem_in([m for m in agent.messages if m.get("content") or m.get("tool_calls")])
            is None
        )
        stop_meddling()
        server.replies.clear()
        await agent.prompt("more")

    asyncio.run(scenario())
    assert [problem_in(request["messages"]) for request in server.requests] == [None] * len(
        server.requests
    )
    assert set(ran) <= {1, 2}
    while agent.has_queued_messages():
        agent.run("drain")
    contents = [message["content"] for message in agent.messages]
    assert [contents.count(text) for text in queued] == [1] * len(queued)


BATCHES = st.lists(st.sampled_from(["read", "send", "pay", "work"]), min_size=1, max_size=3)
DECISIONS = st.lists(st.sampled_from([True, True, False, Deny("No."), None]), min_size=1)


@settings(max_examples=200)
@given(
    st.sampled_from([["read"], ["read", "send"], ["pay", "read"], ["work"]]),
    st.lists(BATCHES | st.sampled_from([["send"], say("a"), error(400, "no")]), max_size=4),
    st.dictionaries(
        st.integers(0, 60), st.sampled_from(["abort", "steer", "follow_up"]), max_size=3
    ),
    DECISIONS,
    st.fixed_dictionaries(
        {
            "taint_policy": st.sampled_from(["track", "ask", "block"]),
            "tool_execution": st.sampled_from(["parallel", "sequential"]),
        }
    ),
    st.booleans(),
    st.booleans(),
)
def test_the_invariants_hold_through_approval_taint_sessions_and_resumes(
    server, first_batch, replies, actions, decisions, options, has_session, asks_inline
):
    numbers, answers = itertools.count(), itertools.cycle(decisions)
    ran, approved, heard, queued = [], set(), [], []
    server.replies.clear()
    server.requests.clear()
    server.default = "done"
    for reply in [first_batch, *replies]:
        is_batch = isinstance(reply, list)
        server.script(
            calls(*[(name, {"n": next(numbers)}) for name in reply]) if is_batch else reply
        )

    async def work(n: int):
        ran.append(n)
        await asyncio.sleep(0)

    flags = {"read": "taints", "send": "sensitive", "pay": "requires_approval"}
    tools = [work, *(tool(work, name=name, **{flag: True}) for name, flag in flags.items())]

    def decide(call):
        if (decision := next(answers)) is True:
            approved.add(call.arguments["n"])
        return decision

    def new_agent():
        config = server.config(approver=decide if asks_inline else None, **options)
        made = Agent(config, tools, session=store.session("s") if has_session else None)

        def meddle(event, _):
            action = actions.get(len(heard))
            heard.append(event.type)
            if action == "abort":
                made.abort()
            elif action:
                queued.append(f"queued {len(heard)}")
                getattr(made, action)(queued[-1])

        made.subscribe(meddle)
        return made

    async def scenario():
        agent = new_agent()
        await agent.prompt("go")
        for _ in range(4):
            if has_session:  # As another process would take the conversation up.
                await agent.wait_for_idle()
                agent = new_agent()
                await agent.aload()
            given = {call.id: decide(call) for call in agent.state.pending_approvals}
            with contextlib.suppress(CyclopsError):
                await agent.aresume({id: each for id, each in given.items() if each is not None})
            assert heard[-1] == "agent_end"
        actions.clear()
        server.replies.clear()
        assert await agent.arun("more") == "done"
        return agent

    with open_store("sqlite:///:memory:") as store:
        agent = asyncio.run(scenario())
    assert not any(problem_in(request["messages"]) for request in server.requests)
    for kind in ("agent", "turn", "message", "tool_execution"):
        assert heard.count(f"{kind}_start") == heard.count(f"{kind}_end")
    contents = [message["content"] for message in agent.messages]
    assert [contents.count(text) for text in queued] == [1] * len(queued)
    assert len(ran) == len(set(ran))
    is_tainted = False
    for message in agent.state.messages:
        for call in getattr(message, "tool_calls", ()):
            is_gated = call.name == "send" and is_tainted and options["taint_policy"] != "track"
            if call.arguments["n"] in ran and (is_gated or call.name == "pay"):
                assert call.arguments["n"] in approved
                assert not (is_gated and options["taint_policy"] == "block")
        is_tainted = is_tainted or bool(message.taint)
