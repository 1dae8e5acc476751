"""The real LiteLLM against loopback servers that speak Anthropic Messages and OpenAI Responses."""

import json

import pytest

from cyclops.core import (
    Agent,
    AgentConfig,
    ConfigurationError,
    ImageContent,
    ProviderError,
    get_model,
)
from support.model_server import Reply, error

IMAGE = ImageContent(data="aGk=", mime_type="image/png")


def events(*bodies):
    return Reply(
        [f"event: {body['type']}\ndata: {json.dumps(body)}\n\n".encode() for body in bodies]
    )


def anthropic(*blocks, stop):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    message = {"id": "m1", "type": "message", "role": "assistant", "content": [], "usage": usage}
    bodies = [{"type": "message_start", "message": message}]
    for index, (block, *deltas) in enumerate(blocks):
        bodies.append({"type": "content_block_start", "index": index, "content_block": block})
        bodies += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        bodies.append({"type": "content_block_stop", "index": index})
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"output_tokens": 5},
    }
    return events(*bodies, ending, {"type": "message_stop"})


def claude_text(*pieces):
    deltas = ({"type": "text_delta", "text": piece} for piece in pieces)
    return anthropic(({"type": "text", "text": ""}, *deltas), stop="end_turn")


def claude(server, name="claude-sonnet-4-5", **settings):
    return server.config(
        model=f"anthropic/{name}",
        api_base=server.url.removesuffix("/v1"),
        transport="litellm",
        **settings,
    )


async def test_anthropic_gets_tools_images_and_its_signed_thinking_back(server, add):
    thinking = (
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Let me "},
        {"type": "thinking_delta", "thinking": "add."},
        {"type": "signature_delta", "signature": "sig"},
    )
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    call = (
        {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"a": 1,'},
        {"type": "input_json_delta", "partial_json": ' "b": 2}'},
    )
    server.script(
        anthropic(thinking, (redacted,), call, stop="tool_use"), claude_text("It is ", "3.")
    )
    agent = Agent(claude(server, thinking_level="high", max_tokens=500), [add])
    await agent.prompt("1 + 2?", images=[IMAGE])

    assert (agent.state.error_message, agent.state.messages[-1].text) == (None, "It is 3.")
    request = server.requests[1]
    asked, replied, result = request["messages"]
    assert asked["content"][1]["source"]["data"] == "aGk="
    assert replied["content"][:2] == [
        {"type": "thinking", "thinking": "Let me add.", "signature": "sig"},
        redacted,
    ]
    assert result["content"][0]["tool_use_id"] == "toolu_1" and add.seen == [(1, 2)]
    assert (
        "temperature" not in request
        and request["max_tokens"] > request["thinking"]["budget_tokens"]
    )
    usage = agent.state.usage
    assert (usage.input, usage.cache_read, usage.output) == (20, 180, 10)
    assert usage.cost.total == pytest.approx(20 * 3e-6 + 180 * 3e-7 + 10 * 1.5e-5)


def test_the_default_config_streams_from_a_claude_that_refuses_a_temperature(server):
    server.script(claude_text("a", "b"))
    assert list(Agent(claude(server, "claude-sonnet-5-5")).stream("go")) == ["a", "b"]
    assert "temperature" not in server.requests[0]


def test_an_anthropic_stream_that_stops_halfway_is_incomplete(server):
    server.script(Reply(claude_text("a", "b").parts[:4]))
    with pytest.raises(ProviderError, match="incomplete"):
        list(Agent(claude(server)).stream("go"))


def responses(*items):
    base = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    bodies = [{"type": "response.created", "response": base | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {"arguments": ""} if item["type"] == "function_call" else {}
        bodies.append({"type": "response.output_item.added", **at, "item": item | blank})
        if blank:
            bodies.append(
                {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
            )
        for part in item.get("content", ()):
            bodies.append(
                {
                    "type": "response.output_text.delta",
                    **at,
                    "content_index": 0,
                    "delta": part["text"],
                }
            )
        bodies.append({"type": "response.output_item.done", **at, "item": item})
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    done = base | {"status": "completed", "output": items, "usage": usage}
    return events(*bodies, {"type": "response.completed", "response": done})


async def test_the_responses_api_gets_tools_images_and_its_reasoning_back(server, add):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c1",
        "name": "add",
        "arguments": '{"a":1,"b":2}',
    }
    text = [{"type": "output_text", "text": "3.", "annotations": []}]
    answer = {"type": "message", "id": "msg_1", "role": "assistant", "content": text}
    server.script(responses(thought, call), responses(answer))
    model = get_model("openai", "gpt-6-luna", api="openai-responses")
    agent = Agent(server.config(model=model, thinking_level="low", transport="litellm"), [add])
    await agent.prompt("1 + 2?", images=[IMAGE])

    assert (agent.state.error_message, agent.state.messages[-1].text) == (None, "3.")
    assert server.paths == ["/v1/responses"] * 2 and agent.state.usage.total_tokens == 20
    asked, *rest = server.requests[1]["input"]
    assert asked["content"][1]["type"] == "input_image"
    assert [item["type"] for item in rest] == ["reasoning", "function_call", "function_call_output"]
    assert rest[0]["encrypted_content"] == "sealed" and add.seen == [(1, 2)]


def router_for(server, *deployments, **options):
    from litellm import Router

    reach = {"api_base": server.url, "api_key": "x"}
    listed = [
        {"model_name": group, "litellm_params": {"model": f"openai/{name}", **reach}}
        for group, name in deployments
    ]
    return Router(model_list=listed, **options)


def test_a_router_falls_back(server):
    router = router_for(
        server, ("main", "first"), ("spare", "gpt-4o"), fallbacks=[{"main": ["spare"]}]
    )
    server.script(error(500, "down"), "ok")
    response = Agent(AgentConfig(model="main", router=router, max_retries=0)).run_with_response(
        "go"
    )
    assert [request["model"] for request in server.requests] == ["first", "gpt-4o"]
    assert (response.content, response.model) == ("ok", "gpt-4o")
    assert response.cost == pytest.approx(7 * 2.5e-6 + 3 * 1e-5)


def test_a_router_balances(server):
    server.default = "ok"
    config = AgentConfig(model="pool", router=router_for(server, ("pool", "a"), ("pool", "b")))
    for _ in range(25):
        Agent(config).run("go")
    assert {request["model"] for request in server.requests} == {"a", "b"}


def test_a_litellm_callback_changes_no_transport(server, monkeypatch):
    import litellm

    server.default = "ok"
    Agent(server.config()).run("go")
    monkeypatch.setattr(litellm, "failure_callback", [lambda *_: None])
    Agent(server.config()).run("go")
    assert ["aiohttp" in headers["user-agent"] for headers in server.headers] == [True, True]


def test_a_mistyped_provider_says_how_to_name_a_model():
    with pytest.raises(ConfigurationError, match=r"'olama/qwen3' is not known.*PROVIDER/NAME"):
        Agent(AgentConfig(model="olama/qwen3")).run("go")


def test_a_routers_primary_answers_though_it_refuses_a_temperature(server):
    def picky(request):
        refuses = request["model"] == "first" and "temperature" in request
        return error(400, "temperature is not supported") if refuses else request["model"]

    router = router_for(
        server, ("main", "first"), ("spare", "second"), fallbacks=[{"main": ["spare"]}]
    )
    server.script(picky, picky)
    assert Agent(AgentConfig(model="main", router=router)).run("go") == "first"
