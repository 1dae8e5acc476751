"""What core gives a user's `ModelAdapter` or `stream_fn`, and where a model's key may go."""

import asyncio

import pytest

from cyclops import Agent, AgentConfig, Middleware, get_model
from cyclops.core import (
    AssistantMessage,
    AssistantMessageEventStream,
    ConfigurationError,
    CyclopsError,
    ModelCost,
    ProviderError,
    StartEvent,
)
from cyclops.core.testing import ScriptedModel, tool_call
from support.model_server import ModelServer, error

PRICE = ModelCost(input=1e6, output=0)
BUSY = ProviderError("Busy.", retryable=True, retry_after=0)


class Acme:
    """Each step is a function of the reply writer."""

    def __init__(self, *steps):
        self.steps, self.requests = list(steps), []

    async def send(self, request, reply):
        self.requests.append(request)
        returned = self.steps.pop(0)(reply)
        return await returned if asyncio.iscoroutine(returned) else returned


def says(text):
    def step(reply):
        reply.text(text)
        reply.usage(input=10, output=5)
        reply.finish("stop")

    return step


def fails(error):
    def step(reply):
        raise error

    return step


def config_for(adapter, **settings):
    model = get_model("acme", "large", adapter=adapter, cost=PRICE, api_key="secret-key")
    return AgentConfig(model=model, **settings)


def test_calls_come_whole_or_in_pieces_and_are_priced(add):
    def calls(reply):
        for id, piece in [("c1", '{"a": 1,'), ("c2", '{"a": 3, "b": 4}'), ("c1", ' "b": 2}')]:
            reply.tool_call(id, "add", piece)
        says("Adding.")(reply)

    response = Agent(config_for(Acme(calls, says("10."))), [add]).run_with_response("Go.")
    assert (sorted(add.seen), response.cost, response.model) == ([(1, 2), (3, 4)], 20, "acme/large")


def test_a_failure_and_a_stream_that_broke_off_are_retried(add):
    def breaks_off(reply):
        reply.tool_call("c1", "add", '{"a": 1, "b": 2}')

    assert Agent(config_for(Acme(fails(BUSY), breaks_off, says("Hi."))), [add]).run("Go.") == "Hi."
    assert add.seen == []


async def test_the_timeout_counts_silence_and_not_a_slow_listener():
    async def slow_but_alive(reply):
        for _ in range(3):
            reply.text("a")
            await reply.flush()
        reply.finish()

    adapter = Acme(slow_but_alive, lambda reply: asyncio.Event().wait())
    agent = Agent(config_for(adapter, timeout=0.1, max_retries=0))
    agent.subscribe(
        lambda event, _: asyncio.sleep(0.06) if event.type == "message_update" else None
    )
    assert await agent.arun("Go.") == "aaa"
    with pytest.raises(ProviderError, match="timed out"):
        await agent.arun("Again.")


async def test_an_adapter_gets_a_valid_history_and_no_error_has_its_key():
    adapter = Acme(
        fails(ProviderError("Bad secret-key.")), fails(OSError("secret-key")), says("Hi.")
    )
    agent = Agent(config_for(adapter))
    for _ in range(3):
        await agent.prompt("Go.")
    assert [message.role for message in adapter.requests[-1].messages] == ["user"] * 3
    model = agent.state.model
    assert (
        "secret-key"
        not in f"{agent.state.messages} {model!r} {model.model_dump()} {adapter.requests}"
    )


@pytest.mark.parametrize(
    "step",
    [
        lambda reply: "Hello.",
        lambda reply: reply.text(b"Hello."),
        lambda reply: reply.tool_call("c1", "add", {"a": 1}),
        lambda reply: reply.finish("tool_calls"),
    ],
)
def test_a_mistake_names_the_adapter_and_its_method(step):
    with pytest.raises(ConfigurationError, match=r"Acme\.send "):
        Agent(config_for(Acme(step))).run("Go.")


@pytest.mark.parametrize("form", ["adapter", "stream_fn"])
def test_tools_can_be_prompted(add, form):
    texts = '{"tool": "add", "args": {"a": 1, "b": 2}}', '{"tool": "none", "answer": "3."}'
    config = AgentConfig(model="test", stream_fn=ScriptedModel(*texts), tool_mode="naive")
    if form == "adapter":
        config = config_for(Acme(*map(says, texts)), tool_mode="naive")
    assert list(Agent(config, [add]).stream("Go.")) == ["3."] and add.seen == [(1, 2)]


def test_a_key_function_is_asked_before_each_attempt(server):
    keys = iter(["first-key", "second-key"])

    async def next_key():
        return next(keys)

    server.script(error(500, "Down.", {"retry-after": "0"}), "Hi.")
    assert (
        Agent(get_model("openai", "m", base_url=server.url, api_key=next_key)).run("Go.") == "Hi."
    )
    assert [h["authorization"] for h in server.headers] == ["Bearer first-key", "Bearer second-key"]


def test_a_stream_fn_gets_retries_an_address_and_a_price():
    script = ScriptedModel(BUSY, "Hi.")
    model, address = get_model("acme", "large", cost=PRICE), "https://acme.example"
    response = Agent(
        AgentConfig(model=model, stream_fn=script, api_base=address)
    ).run_with_response("Go.")
    assert response.cost == response.prompt_tokens and script.requests[1].model.base_url == address


@pytest.mark.parametrize(
    ("fault", "words"), [(ValueError("Broken."), "Broken"), (None, "timed out")]
)
def test_a_stream_fn_whose_task_fails_or_stalls_ends_the_run(fault, words):
    tasks = []

    def stream_fn(model, context, options):
        stream = AssistantMessageEventStream()

        async def produce():
            if fault:
                raise fault
            await options.cancel_event.wait()
            stream.end()

        tasks.append(asyncio.create_task(produce()))
        return stream

    config = AgentConfig(
        model="test", stream_fn=stream_fn, max_retries=0, timeout=None if fault else 0.05
    )
    with pytest.raises(Exception, match=words):
        Agent(config).run("Go.")


def test_a_fallback_at_another_provider_does_not_go_to_the_stream_fn(server):
    script, spare = (
        ScriptedModel(ProviderError("Down.")),
        get_model("groq", "m", base_url=server.url),
    )
    server.script("Hi.")
    config = AgentConfig(model="acme/large", stream_fn=script, fallback_models=[spare])
    assert Agent(config).run("Go.") == "Hi." and len(script.requests) == 1


@pytest.mark.parametrize("way", ["assigned", "fallback", "routed"])
@pytest.mark.parametrize("provider", ["openai", "groq"])
def test_a_key_and_parameters_stay_with_the_first_models_provider_and_address(
    server, monkeypatch, way, provider
):
    monkeypatch.delenv(f"{provider.upper()}_API_KEY", raising=False)
    with ModelServer() as elsewhere:
        for target, model in [
            (elsewhere, get_model(provider, "other", base_url=elsewhere.url)),
            (server, get_model("openai", "other")),
        ]:

            class Route(Middleware):
                def wrap_model_call(self, request, call_next, context, model=model):
                    return call_next(request.replace(model=model))

            settings = {
                "fallback": {"fallback_models": [model]},
                "routed": {"middleware": [Route()]},
            }
            agent = Agent(server.config(model_params={"seed": 7}, **settings.get(way, {})))
            if way == "assigned":
                agent.state.model = model
            server.script(*[error(402, "Pay.")] * (way == "fallback"))
            target.script("Hi.")
            assert agent.run("Go.") == "Hi."
        assert "authorization" not in elsewhere.headers[0] and "seed" not in elsewhere.requests[0]
    assert (server.headers[-1]["authorization"], server.requests[-1]["seed"]) == ("Bearer x", 7)


def test_a_scripted_model_is_an_adapter_too(add):
    model = get_model("test", "m", adapter=ScriptedModel(tool_call("add", a=1, b=2), "3."))
    assert Agent(model, [add]).run("Go.") == "3."


async def test_a_producer_that_fails_after_its_first_event_ends_the_run():
    def stream_fn(model, context, options):
        streams = [AssistantMessageEventStream()]

        async def produce():
            streams[0].push(StartEvent(AssistantMessage()))
            await asyncio.sleep(0.01)
            raise ValueError("The producer broke.")

        stream_fn.task = asyncio.create_task(produce())
        return streams[0]

    with pytest.raises(ValueError, match="The producer broke"):
        await Agent(AgentConfig(model="test", stream_fn=stream_fn, timeout=None)).arun("Hi.")


@pytest.mark.parametrize(
    ("send", "message"),
    [
        (lambda request, reply: reply.text("Hi."), r"ended before reply\.finish"),
        (lambda request, reply: reply.usage(input=None, output=None), "takes whole numbers"),
        (lambda request, reply: {}[request.model.headers["x-token"]], r"KeyError\('\[key\]'\)"),
    ],
)
async def test_a_mistake_in_an_adapter_names_it_and_no_secret(send, message):
    adapter = type("Acme", (), {"send": staticmethod(send)})()
    model = get_model("acme", "large", adapter=adapter, headers={"x-token": "a-long-secret"})
    with pytest.raises(CyclopsError, match=f"Acme.send.*{message}"):
        await Agent(AgentConfig(model=model, max_retries=0)).arun("Hi.")
