"""State, events, queues and callbacks."""

import asyncio
import json
import threading
from dataclasses import dataclass

import pytest
from pydantic import ValidationError

from cyclops.core import (
    Agent,
    AgentOptions,
    ConfigurationError,
    InitialAgentState,
    Message,
    ProviderError,
    UserMessage,
    get_model,
)
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.toolkit import tool
from support.model_server import calls, error, say

ADD = ("add", {"a": 1, "b": 2})


def record(agent):
    heard = []
    agent.subscribe(lambda event, _: heard.append(event))
    return heard


def texts(agent):
    return [message.text for message in agent.state.messages]


async def test_events_come_in_the_documented_order(server, config, add):
    server.script(calls(ADD), say("It is ", "3."))
    agent = Agent(config(), [add])
    heard = record(agent)
    await agent.prompt("go")
    assert " ".join(event.type for event in heard if event.type != "message_update") == (
        "agent_start turn_start message_start message_end message_start message_end "
        "tool_execution_start tool_execution_end message_start message_end turn_end "
        "turn_start message_start message_end turn_end agent_end"
    )
    assert " ".join(
        e.assistant_message_event.type for e in heard if e.type == "message_update"
    ) == ("toolcall_start toolcall_delta toolcall_end text_start text_delta text_delta text_end")
    assert heard[-1].messages == agent.state.messages
    assert json.loads(json.dumps([event.to_dict() for event in heard]))[-1]["type"] == "agent_end"


async def test_options_give_the_starting_state_and_a_key_per_call(server, config, add):
    start = InitialAgentState(
        model=get_model("openai", "m", base_url=server.url),
        system_prompt="Be brief.",
        tools=[add],
        messages=["earlier"],
    )
    keys = iter("12")
    agent = Agent(
        AgentOptions(
            initial_state=start, transport=config().transport, get_api_key=lambda p: p + next(keys)
        )
    )
    server.script(calls(ADD), "3")
    await agent.prompt([UserMessage(content="a"), {"role": "user", "content": "b"}])
    assert [m["content"] for m in server.requests[0]["messages"]] == [
        "Be brief.",
        "earlier",
        "a",
        "b",
    ]
    assert [h["authorization"] for h in server.headers] == ["Bearer openai1", "Bearer openai2"]


def test_state_copies_on_assign_and_guards_runtime_fields(server):
    agent, given = Agent(), ["a", Message(role="assistant", content="b")]
    agent.state.messages = given
    given.clear()
    agent.messages.clear()
    assert texts(agent) == ["a", "b"]
    for field in ("is_streaming", "streaming_message", "pending_tool_calls", "error_message"):
        with pytest.raises(AttributeError):
            setattr(agent.state, field, None)
    with pytest.raises(ValidationError, match="temprature"):
        server.config(temprature=1)


@pytest.mark.parametrize(
    "junk", [3, None, b"x", {"role": "system", "content": "x"}, {"role": "tool"}]
)
def test_what_would_be_dropped_is_refused(junk):
    with pytest.raises(ConfigurationError):
        Agent().steer(junk)


def test_history_survives_a_trip_through_chat_dicts_and_edits_in_place(server, add):
    server.script(calls(ADD), "3", "ok")
    first, second = Agent(server.config(), [add]), Agent(server.config(), [add])
    first.run("go")
    second.state.messages = json.loads(json.dumps(first.messages))
    second.state.messages.append("note")
    second.run("more")
    assert second.messages[:5] == [*first.messages, {"role": "user", "content": "note"}]
    assert len(server.requests[2]["messages"]) == 6


async def test_a_failed_turn_is_recorded_and_continue_retries_it(server, config):
    server.script(error(400, "boom"), "ok")
    agent = Agent(config())
    agent.follow_up("later")
    await agent.prompt("go")
    assert "boom" in agent.state.error_message and agent.state.messages[-1].stop_reason == "error"
    assert agent.has_queued_messages()
    agent.clear_all_queues()
    await agent.continue_()
    assert (agent.state.error_message, texts(agent)[-1]) == (None, "ok")
    with pytest.raises(RuntimeError, match="nothing queued"):
        await agent.continue_()
    agent.reset()
    with pytest.raises(RuntimeError, match="no messages"):
        await agent.continue_()


@pytest.mark.parametrize(
    "mode, expected",
    [("one-at-a-time", "go . s1 . s2 . f1 . f2 ."), ("all", "go . s1 s2 . f1 f2 .")],
)
async def test_queues_filled_from_another_thread_drain_by_mode(server, mode, expected):
    agent = Agent(server.config(steering_mode=mode, follow_up_mode=mode))

    def fill(_):  # Runs on the server's thread.
        for number in "12":
            agent.follow_up(f"f{number}")
            agent.steer(f"s{number}")
        return "."

    server.script(fill)
    server.default = "."
    heard = record(agent)
    await agent.prompt("go")
    assert " ".join(texts(agent)) == expected
    assert [event.type for event in heard].count("agent_end") == 1


async def test_continue_takes_up_one_steering_drain(server):
    server.default = "."
    agent = Agent(server.config())
    await agent.prompt("go")
    agent.steer("s1")
    agent.steer("s2")
    await agent.continue_()
    assert " ".join(texts(agent)) == "go . s1 . s2 ."


async def test_every_entry_point_refuses_while_busy(server):
    entered, release = asyncio.Event(), asyncio.Event()

    async def wait():
        entered.set()
        await release.wait()

    server.script(calls(("wait", {})), "ok")
    agent = Agent(server.config(), [wait])
    running = asyncio.create_task(agent.arun("go"))
    await entered.wait()
    assert agent.state.is_streaming and len(agent.state.pending_tool_calls) == 1
    for call in (agent.prompt("x"), agent.arun("x"), agent.continue_(), anext(agent.astream("x"))):
        with pytest.raises(RuntimeError, match="already processing"):
            await call
    with pytest.raises(RuntimeError, match="already processing"):
        agent.run("x")
    release.set()
    await agent.wait_for_idle()
    assert (await running, agent.state.is_streaming, agent.cancellation) == ("ok", False, None)


@dataclass
class Note:
    text: str


async def test_context_callbacks_shape_one_request_only(server):
    async def convert(messages):
        return [UserMessage(content=m.text) if isinstance(m, Note) else m for m in messages]

    server.default = "."
    plain = Agent(server.config())
    await plain.prompt([Note("private"), "go"])
    converted = Agent(
        server.config(convert_to_llm=convert, transform_context=lambda m, _: [*m, Note("extra")])
    )
    await converted.prompt([Note("shared"), "go"])
    sent = [[m["content"] for m in request["messages"]] for request in server.requests]
    assert sent == [["go"], ["shared", "go", "extra"]]
    assert texts(converted) == ["shared", "go", "."]


@pytest.mark.parametrize("trim", [lambda m, _: m[-1:], lambda m, _: m[:2]])
def test_a_trim_that_splits_a_call_from_its_result_still_sends_a_valid_request(server, add, trim):
    server.script(calls(ADD), "ok")
    assert Agent(server.config(transform_context=trim), [add]).run("go") == "ok"
    assert server.requests[1]["messages"][0] == {"role": "user", "content": "go"}
    assert [m["role"] for m in server.requests[1]["messages"]] == ["user", "assistant", "tool"]


def test_an_empty_reply_is_never_sent_back(server, config):
    server.script(say(), "ok")
    agent = Agent(config())
    asyncio.run(agent.prompt("a"))
    assert agent.run("b") == "ok"


def test_the_round_limit_ends_with_one_closing_request(server, config, add, caplog):
    server.default = lambda _: calls(ADD)
    agent = Agent(config(max_iterations=2), [add])
    response = agent.run_with_response("go")
    assert (response.stop_reason, len(add.seen), len(server.requests)) == ("max_iterations", 2, 3)
    assert server.requests[2]["tool_choice"] == "none" and server.requests[2]["tools"]
    assert "max_iterations" in caplog.text
    server.script("ok")
    assert agent.run("more") == "ok"


def test_text_streams_in_every_round_and_is_requested_once(server, config, add):
    server.script(calls(ADD, text="Adding. "), say("It is ", "3."))
    assert list(Agent(config(), [add]).stream("go")) == ["Adding. ", "It is ", "3."]
    assert len(server.requests) == 2


async def test_a_listener_that_raises_fails_the_run_and_others_still_hear_it_end(server, add):
    def broken(event, _):
        if event.type == "tool_execution_start":
            raise KeyError("listener")

    server.script(calls(ADD), "ok")
    agent = Agent(server.config(), [add])
    unsubscribe = agent.subscribe(broken)
    heard = record(agent)
    await agent.prompt("go")
    assert (
        "listener" in agent.state.error_message and heard[-1].type == "agent_end" and not add.seen
    )
    unsubscribe()
    assert await agent.arun("more") == "ok"


def test_the_scripted_model_shows_its_requests(add):
    model = ScriptedModel(
        ["Adding.", tool_call("add", a=1, b=2)],
        lambda r: r.messages[-1].text,
        ProviderError("down"),
    )
    agent = Agent(
        AgentOptions(initial_state=InitialAgentState(model="test"), stream_fn=model), [add]
    )
    assert list(agent.stream("go")) == ["Adding.", "3"]
    assert model.requests[0].tools[0].parameters["required"] == ["a", "b"]
    with pytest.raises(ProviderError, match="down"):
        agent.run("more")


async def test_sync_runs_work_inside_a_loop_and_inside_each_other(server):
    async def ask_another():
        return Agent(server.config()).run("inner")

    server.script(calls(("ask_another", {})), "deep", "done")
    response = Agent(server.config(), [tool(ask_another)]).run_with_response("go")
    assert response.tool_calls[0].result == "deep"


def test_a_listener_that_blocks_one_thread_does_not_stall_another(server):
    server.default = "ok"
    blocked, release = threading.Event(), threading.Event()
    slow = Agent(server.config())
    slow.subscribe(lambda *_: (blocked.set(), release.wait()))
    thread = threading.Thread(target=slow.run, args=["go"])
    thread.start()
    blocked.wait()
    assert Agent(server.config()).run("go") == "ok"
    release.set()
    thread.join()


def test_the_round_limit_holds_for_an_agent_with_no_tools(server):
    server.script(*(calls(("search", {})) for _ in range(9)))
    response = Agent(server.config(max_iterations=2)).run_with_response("go")
    assert (response.stop_reason, len(server.requests)) == ("max_iterations", 3)


def test_a_change_to_the_config_reaches_the_next_run(server):
    server.default = "ok"
    agent = Agent(server.config(system_prompt="first"))
    agent.state.system_prompt = "from the state"
    agent.config.model = "openai/other"
    agent.run("go")
    agent.config = server.config(system_prompt="second", max_tokens=5)
    agent.run("go")
    sent = [(r["model"], r["messages"][0]["content"], r.get("max_tokens")) for r in server.requests]
    assert sent == [("other", "from the state", None), ("m", "second", 5)]


def test_a_prompt_that_no_model_could_read_is_refused(server, tmp_path):
    with pytest.raises(ValueError, match=r"cannot read a \w*Path"):
        Agent(server.config()).run(tmp_path)
    assert server.requests == []
