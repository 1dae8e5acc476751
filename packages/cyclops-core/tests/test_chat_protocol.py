"""What servers really send, over both transports."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclops import get_model
from cyclops.core import Agent, AgentHooks, ContextOverflowError, ProviderError
from cyclops.toolkit import tool
from support.model_server import STALL, Reply, call_delta, calls, chunk, error, say, stream

CAPTURES = Path(__file__).with_name("captures")
JSON = {"content-type": "application/json"}
ONE_TWO, THREE_FOUR = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'


def tool_chunks(*deltas, finish="tool_calls"):
    return stream(*(chunk(tool_calls=[delta]) for delta in deltas), finish=finish)


@pytest.mark.parametrize(
    "first, second",
    [
        ({"id": "x"}, {"id": "y"}),
        ({"id": "x", "index": 0}, {"id": "y", "index": 0}),
        ({"id": "", "index": 0}, {"id": "", "index": 1}),
        ({"id": "x", "index": 0}, {"id": "x", "index": 1}),
        ({}, {}),
    ],
)
def test_two_calls_stay_two_whatever_their_ids_and_indexes(server, config, add, first, second):
    server.script(
        tool_chunks(call_delta("add", ONE_TWO, **first), call_delta("add", THREE_FOUR, **second)),
        "ok",
    )
    response = Agent(config(), [add]).run_with_response("go")
    assert [call.result for call in response.tool_calls] == [3, 7]


def test_a_delta_with_neither_id_nor_index_extends_the_latest_call(server, config, add):
    rest = {"function": {"arguments": ' "b": 2}'}}
    server.script(tool_chunks(call_delta("add", '{"a": 1,', id="x"), rest), "ok")
    Agent(config(), [add]).run("go")
    assert add.seen == [(1, 2)]


def test_an_id_that_two_turns_share_is_kept_and_both_calls_run(server, config, add):
    turns = [tool_chunks(call_delta("add", a, id="add:0", index=0)) for a in (ONE_TWO, THREE_FOUR)]
    server.script(*turns, "ok")
    response = Agent(config(), [add]).run_with_response("go")
    assert [(c.id, c.result) for c in response.tool_calls] == [("add:0", 3), ("add:0", 7)]


@pytest.mark.parametrize("arguments", ["", " ", "null", {}])
def test_blank_or_object_arguments_are_resent_as_a_json_string(
    server, config, arguments, monkeypatch, recwarn
):
    monkeypatch.setattr(
        "cyclops.core._models.adapters.chat.litellm_library._litellm", None
    )  # pytest resets warning filters.
    server.script(tool_chunks(call_delta("ping", arguments, id="x", index=0)), "ok")
    response = Agent(config(), [tool(lambda: "pong", name="ping")]).run_with_response("go")
    assert response.tool_calls[0].result == "pong"
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert not [each for each in recwarn if each.category is UserWarning]


def test_a_call_runs_even_when_the_finish_reason_is_stop(server, config, add):
    server.script(calls(("add", ONE_TWO), finish="stop"), "ok")
    Agent(config(), [add]).run("go")
    assert add.seen == [(1, 2)]


def test_chunks_without_choices_or_delta_are_skipped(server, config):
    no_delta = chunk() | {"choices": [{"index": 0}]}
    server.script(stream(chunk() | {"choices": []}, chunk(content="hi"), no_delta))
    response = Agent(config()).run_with_response("go")
    assert (response.content, response.tokens_used) == ("hi", 10)


FAILURE = {"error": {"message": "the GPU melted", "code": "melted"}}


@pytest.mark.parametrize(
    "reply",
    [Reply([FAILURE, b"data: [DONE]\n\n"]), Reply([json.dumps(FAILURE).encode()], 200, JSON)],
)
def test_an_error_inside_a_200_is_raised(server, config, reply):
    errors = []
    hooks = AgentHooks()
    hooks.on_llm_error = errors.append
    server.script(reply)
    with pytest.raises(ProviderError, match="GPU melted") as raised:
        Agent(config(hooks=hooks, max_retries=0)).run("go")
    assert errors == [raised.value]
    assert raised.value.code == "melted"


def test_a_cut_off_call_never_runs_and_retries_are_limited(server, config, add):
    server.default = calls(("add", '{"a": 1, "b": 2'), finish="length")
    response = Agent(config(), [add]).run_with_response("go")
    assert (add.seen, response.stop_reason, len(server.requests)) == ([], "length", 3)
    assert "cut off" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("arguments", ['{"a": 1,', "[1, 2]", '{"a": NaN, "b": 1}', "[" * 5000])
def test_broken_arguments_are_reported_and_resent_empty(server, config, add, arguments):
    server.script(calls(("add", arguments)), "ok")
    assert Agent(config(), [add]).run("go") == "ok"
    _, asked, result = server.requests[1]["messages"]
    assert asked["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "JSON" in result["content"] and not add.seen


def test_a_silent_server_times_out(server, config):
    server.script(Reply([chunk(content="a"), chunk(content="b"), STALL]))
    with pytest.raises(ProviderError, match="timed out"):
        list(Agent(config(timeout=1.5)).stream("go"))


def test_a_stream_with_no_end_marker_is_incomplete(server, config):
    server.script(Reply([chunk(content="a"), chunk(content="b")]))
    with pytest.raises(ProviderError, match="incomplete"):
        list(Agent(config()).stream("go"))


@pytest.mark.parametrize("marker", [chunk("stop"), b"data: [DONE]\n\n"])
def test_either_end_marker_alone_is_enough(server, config, marker):
    server.script(Reply([chunk(content="a"), marker]))
    assert Agent(config()).run("go") == "a"


def test_reasoning_goes_back_once_a_server_asks_for_it(server, config, add):
    thought = stream(
        chunk(reasoning_content="hm"),
        chunk(tool_calls=[call_delta("add", ONE_TWO, id="x", index=0)]),
    )
    server.script(thought, error(400, "Missing reasoning_content field"), "ok", "again")
    agent = Agent(config(), [add])
    agent.run("go")
    agent.run("more")
    sent = [request["messages"][1].get("reasoning_content") for request in server.requests[1:]]
    assert sent == [None, "hm", "hm"]


def test_opaque_call_fields_return_to_the_same_provider_only(server, config, add):
    extra = {"google": {"thought_signature": "sig"}}
    server.script(
        tool_chunks(call_delta("add", ONE_TWO, id="x", index=0, extra_content=extra)), "a", "b"
    )
    agent = Agent(config(), [add])
    agent.run("go")
    agent.state.model = get_model("hosted_vllm", "other", base_url=server.url)
    agent.run("more")
    sent = [r["messages"][1]["tool_calls"][0].get("extra_content") for r in server.requests[1:]]
    assert sent == [extra, None]


@pytest.mark.parametrize(
    "pieces, mode, answer",
    [
        (["<th", "ink>hm</think>", "4"], "pair", "4"),
        (["hm</th", "ink>\n\n4"], "closing", "4"),
        (["hm</think>4"], "pair", "hm</think>4"),
        (["Use <think>a</think> tags"], "pair", "Use <think>a</think> tags"),
        (["<th"], "pair", "<th"),
    ],
)
def test_think_tags_stay_out_of_the_answer(server, config, pieces, mode, answer):
    server.default = say(*pieces)
    assert Agent(config(think_tags=mode)).run("go") == answer
    assert "".join(Agent(config(think_tags=mode)).stream("go")) == answer


@settings(max_examples=60)
@given(text=st.text(min_size=1), sizes=st.lists(st.integers(1, 40), min_size=1), data=st.data())
def test_a_reply_reads_the_same_however_its_bytes_are_split(server, text, sizes, data):
    ending = data.draw(st.sampled_from(["\n\n", "\r\n\r\n", "\r\r"]))
    arguments = json.dumps({"text": text}, ensure_ascii=False)
    deltas = [call_delta("echo", "", id="x", index=0)]
    deltas += [{"index": 0, "function": {"arguments": piece}} for piece in arguments]
    chunks = [
        *(chunk(content=p) for p in f"<think>t</think>={text}"),
        *(chunk(tool_calls=[d]) for d in deltas),
    ]
    lines = [f"data: {json.dumps(each, ensure_ascii=False)}" for each in [*chunks, chunk("stop")]]
    body, parts = ending.join([": comment", *lines, ""]).encode(), []
    for size in itertools.cycle(sizes):
        parts.append(body[: size * 7])
        if not (body := body[size * 7 :]):
            break
    server.script(Reply(parts), "ok")
    agent = Agent(server.config(), [tool(lambda text: text, name="echo")])
    assert agent.run_with_response("go").tool_calls[0].result == text
    assert agent.state.messages[1].text == f"={text}"


def test_half_an_emoji_in_each_chunk_is_joined(server):
    server.script(say("\ud83d", "\ude00 \ud800"), "ok")
    agent = Agent(server.config())
    assert agent.run("go") == "😀 \ufffd"
    assert agent.run("more \udc00") == "ok"


def capture(name):
    meta = json.loads((CAPTURES / f"{Path(name).stem}.meta.json").read_text())
    kind = {"content-type": meta["headers"]["content-type"]}
    return Reply([(CAPTURES / name).read_bytes()], meta["status"], kind)


def test_llama_server_captures_replay(server, config):
    server.script(
        *map(capture, ["tool_call_stream.sse", "text_stream_usage.sse", "context_overflow.json"])
    )
    agent = Agent(config(compaction=False), [tool(lambda expression: 7006652, name="calculator")])
    response = agent.run_with_response("go")
    assert response.tool_calls[0].arguments == {"expression": "1234 * 5678"}
    assert (response.content, response.tokens_used) == ("The capital of France is Paris.", 264 + 45)
    with pytest.raises(ContextOverflowError, match="2048"):
        agent.run("more")


def test_a_server_that_does_not_stream_is_understood(server, config):
    server.script(capture("text.json"), capture("length_cutoff.json"))
    agent = Agent(config())
    assert agent.run("go") == "The capital of France is Paris."
    assert agent.run_with_response("more").stop_reason == "length"


def test_a_page_that_is_no_model_reply_is_named(server):
    server.script(Reply([b"<html>Please log in</html>"], 200, {"content-type": "text/html"}))
    with pytest.raises(ProviderError, match="not Chat Completions.*log in"):
        Agent(server.config()).run("go")
