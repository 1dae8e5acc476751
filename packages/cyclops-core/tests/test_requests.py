"""What is sent, what happens when it is refused, and what it costs."""

import email.utils
import logging
import socket
import time
import traceback

import pytest

from cyclops.core import (
    Agent,
    AgentConfig,
    AuthenticationError,
    ImageContent,
    ModelCost,
    ProviderError,
    RateLimitError,
    get_model,
)
from cyclops.toolkit import ToolExample, tool
from support.model_server import calls, error, say

ADD = ("add", {"a": 1, "b": 2})
NO_TEMPERATURE = error(400, "Unsupported value", param="temperature", code="unsupported_value")


def test_a_refused_default_is_dropped_and_remembered(server, config, caplog):
    rename = error(400, "Use 'max_completion_tokens' instead", param="max_tokens")
    server.script(NO_TEMPERATURE, rename, "a", "b")
    agent = Agent(config(max_tokens=9))
    assert [agent.run("1"), agent.run("2")] == ["a", "b"]
    assert server.requests[0]["temperature"] == 0.1
    assert "temperature" not in server.requests[3] and "max_tokens" not in server.requests[3]
    assert server.requests[3]["max_completion_tokens"] == 9
    assert "temperature" not in caplog.text


def test_dropping_a_chosen_temperature_warns(server, config, caplog):
    server.script(NO_TEMPERATURE, "a")
    Agent(config(temperature=0.5)).run("go")
    assert "refuses temperature" in caplog.text


@pytest.mark.parametrize("model", ["openai/gpt-5", "openai/o3"])
def test_the_default_temperature_is_not_sent_to_models_known_to_refuse_it(server, config, model):
    server.script("a")
    Agent(config(model=model)).run("go")
    assert "temperature" not in server.requests[0]


@pytest.mark.parametrize(
    "model, level, sent",
    [
        ("gpt-5", "xhigh", "high"),
        ("gpt-5.4-mini", "xhigh", "xhigh"),
        ("gpt-5", "off", "minimal"),
        ("gpt-4o", "high", None),
        ("unlisted", "low", "low"),
    ],
)
def test_thinking_is_lowered_to_what_the_model_supports(server, config, model, level, sent):
    server.script("a")
    Agent(config(model=f"openai/{model}", thinking_level=level)).run("go")
    assert server.requests[0].get("reasoning_effort") == sent


def test_retry_after_is_honoured_by_one_retry_layer(server, config):
    times = []
    server.default = lambda _: (
        times.append(time.monotonic()) or error(429, "slow", {"retry-after": "1"})
    )
    with pytest.raises(RateLimitError):
        Agent(config(max_retries=1)).run("go")
    assert len(times) == 2 and times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "wait", ["86400", email.utils.formatdate(time.time() + 86400, usegmt=True)], ids=["s", "date"]
)
def test_a_wait_past_the_cap_fails_at_once(server, config, wait):
    server.script(error(429, "slow", {"retry-after": wait}))
    with pytest.raises(RateLimitError, match=r"wait 8\d{4} s"):
        Agent(config()).run("go")


def test_an_outage_is_retried_but_a_spent_quota_is_not(server, config):
    server.script(error(503, "down"), "a", error(429, "pay up", code="insufficient_quota"), "b")
    agent = Agent(config())
    assert agent.run("go") == "a"
    with pytest.raises(RateLimitError):
        agent.run("more")


def test_a_key_that_the_server_echoes_reaches_no_error_log_or_event(server, config, caplog):
    key = "secret-" + "k" * 12
    caplog.set_level(logging.DEBUG, "cyclops")
    server.script(error(401, f"Incorrect key: {key}"))
    agent, events = Agent(config(api_key=key)), []
    agent.subscribe(lambda event, _: events.append(event.to_dict()))
    with pytest.raises(AuthenticationError) as raised:
        agent.run("go")
    shown = [
        traceback.format_exception(raised.value),
        events,
        agent.config,
        agent.config.model_dump(),
    ]
    assert key not in repr(shown) + caplog.text
    assert server.headers[0]["authorization"] == f"Bearer {key}"


def test_a_key_that_is_rotated_in_the_environment_reaches_the_same_run(server, monkeypatch):
    def rotate():
        monkeypatch.setenv("OPENAI_API_KEY", "new-key")

    def answer(request):
        is_new = server.headers[-1]["authorization"] == "Bearer new-key"
        return "Done." if is_new else error(401, "The key has expired")

    monkeypatch.setenv("OPENAI_API_KEY", "old-key")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.script(calls(("rotate", {})))
    server.default = answer
    assert Agent(server.config(api_key=None), [rotate]).run("go") == "Done."


def test_a_url_with_a_password_stays_out_of_reprs():
    url = "http://user:hunter2@localhost/v1"
    config = AgentConfig(model=get_model("openai", "m", base_url=url), api_base=url)
    assert "hunter2" not in repr(config)


def test_a_missing_key_names_its_variable(server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(AuthenticationError, match="ANTHROPIC_API_KEY"):
        Agent(server.config(model="anthropic/claude-haiku-4-5", api_key=None)).run("go")


def test_a_dead_server_is_a_provider_error(config):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(ProviderError, match="(?i)connect"):
            Agent(config(api_base=url, max_retries=0)).run("go")


def test_the_proxy_variable_is_honoured(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    server.script("a")
    behind = f"http://127.0.0.2:{server.server_port}/v1"
    assert Agent(server.config(api_base=behind)).run("go") == "a"
    assert server.paths == [f"{behind}/chat/completions"]


def test_an_unknown_model_gets_native_tools_until_it_clearly_refuses(server, config, add, caplog):
    refusal = error(400, "m does not support tools")
    server.script(
        refusal,
        'Sure: {"tool": "add", "args": {"a": 1, "b": 2}}',
        say('{"ans', 'wer": "3\\', 'n"}'),
    )
    agent = Agent(config(), [add])
    response = agent.run_with_response("go")
    assert ["tools" in request for request in server.requests] == [True, False, False]
    assert (response.content, response.tool_calls[0].result, response.tokens_used) == ("3\n", 3, 20)
    assert [message["role"] for message in agent.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert "naive" in caplog.text


@pytest.mark.parametrize(
    "mode, message",
    [
        ("auto", "Invalid schema for function 'add' in tools[0]"),
        ("native", "m does not support tools"),
    ],
)
def test_other_refusals_do_not_change_the_tool_mode(server, config, add, mode, message):
    server.script(error(400, message), "a")
    with pytest.raises(ProviderError):
        Agent(config(tool_mode=mode), [add]).run("go")


def test_naive_mode_replays_examples_and_constrains_the_reply(server, add):
    example = ToolExample("Five and six?", {"a": 5, "b": 6}, 11, "Eleven.")
    server.script("Plain {prose} too.")
    agent = Agent(server.config(tool_mode="naive"), [add.with_options(examples=[example])])
    assert "".join(agent.stream("go")) == "Plain {prose} too."
    assert "Five and six?" in [message["content"] for message in server.requests[0]["messages"]]
    assert server.requests[0]["response_format"]["type"] == "json_schema"


def test_ollama_gets_real_tools(server, add):
    server.script("a")
    Agent(AgentConfig(model="ollama/qwen3", api_base=server.url.removesuffix("/v1")), [add]).run(
        "go"
    )
    assert server.paths == ["/v1/chat/completions"] and server.requests[0]["tools"]


@pytest.mark.parametrize("name", ["notes.add", "n" * 70, "ноты"])
def test_a_name_that_providers_refuse_is_sent_under_an_alias(server, config, name):
    server.script(lambda request: calls((request["tools"][0]["function"]["name"], {})), "ok")
    response = Agent(config(), [tool(lambda: 1, name=name)]).run_with_response("go")
    alias = server.requests[1]["messages"][1]["tool_calls"][0]["function"]["name"]
    assert alias.isascii() and len(alias) <= 64 and "." not in alias
    assert (response.tool_calls[0].name, response.tool_calls[0].result) == (name, 1)


async def test_images_reach_the_model_from_prompts_and_tools(server, config):
    image = ImageContent(data="aGk=", mime_type="image/png")
    server.script(calls(("look", {})), "ok")
    await Agent(config(), [tool(lambda: image, name="look")]).prompt("see", images=[image])
    first, *_, last = server.requests[1]["messages"]
    assert first["content"][1] == last["content"][1]
    assert first["content"][1]["image_url"]["url"] == "data:image/png;base64,aGk="


def test_usage_sums_the_run_and_survives_a_failure(server, config, add):
    twenty = {"prompt_tokens": 15, "completion_tokens": 5, "total_tokens": 20}
    server.script(calls(ADD), say("3", usage=twenty), calls(ADD), error(400, "no"))
    agent = Agent(config(), [add])
    response = agent.run_with_response("go")
    assert (response.tokens_used, response.prompt_tokens, response.completion_tokens) == (30, 22, 8)
    assert response.cost is None
    with pytest.raises(ProviderError):
        agent.run("more")
    assert agent.state.usage.total_tokens == 10


def test_missing_usage_is_not_guessed(server, config):
    server.script(say("a", usage=None))
    assert Agent(config()).run_with_response("go").tokens_used is None


def test_usage_is_none_where_the_server_refuses_to_report_it(server, config):
    server.script(error(400, "Unknown field stream_options"), say("a", usage=None))
    response = Agent(config(model="openai/gpt-4o")).run_with_response("go")
    assert "stream_options" not in server.requests[1]
    assert (response.content, response.tokens_used, response.cost) == ("a", None, None)


@pytest.mark.parametrize(
    "model, cost",
    [
        (get_model("openai", "m", cost=ModelCost(input=10, output=0, cache_read=1)), 190e-6),
        ("gpt-4o", 10 * 2.5e-6 + 90 * 1.25e-6 + 1e-5),
    ],
)
def test_cached_tokens_are_charged_once_at_their_own_rate(server, config, model, cost):
    cached = {"prompt_tokens_details": {"cached_tokens": 90}}
    server.script(
        say(
            "a", usage={"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101, **cached}
        )
    )
    response = Agent(config(model=model)).run_with_response("go")
    assert (response.prompt_tokens, response.cost) == (100, pytest.approx(cost))


def test_a_long_prompt_is_priced_at_its_tier(server):
    server.script(say("a", usage={"prompt_tokens": 300_000, "completion_tokens": 0}))
    response = Agent(server.config(model="gpt-6-luna")).run_with_response("go")
    assert response.cost == pytest.approx(300_000 * 2e-7)


def test_on_payload_and_model_params_change_the_request(server, config):
    server.script("a")
    settings = config(
        model_params={"seed": 3}, on_payload=lambda request, _: request | {"top_p": 0.5}
    )
    Agent(settings).run("go")
    assert (server.requests[0]["seed"], server.requests[0]["top_p"]) == (3, 0.5)
