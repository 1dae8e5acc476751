"""What every direct wire does, each against a server that refuses what its provider refuses."""

import asyncio
import base64
import itertools
import json
import subprocess
import sys
import traceback
from contextlib import ExitStack

import pytest
from pydantic import BaseModel

from cyclops import Agent, AgentConfig, FileContent, tool
from cyclops.core import (
    AgentToolResult,
    ApprovalRequired,
    AuthenticationError,
    ConfigurationError,
    ContextOverflowError,
    ImageContent,
    IncompleteAnswer,
    ProviderError,
    RateLimitError,
    RefusalError,
    RunAborted,
    TextContent,
    UserMessage,
)
from cyclops.memory import open_store
from support.model_server import STALL, Reply, error
from support.strict_servers import SERVERS, ChatServer, MessagesServer, Turn

PNG = ImageContent(data=base64.b64encode(b"\x89PNG picture").decode(), mime_type="image/png")
PDF = FileContent(base64.b64encode(b"%PDF-1.7 bill").decode(), "application/pdf", "bill.pdf")
ADD = ("add", {"a": 1, "b": 2})
LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh"]


class Total(BaseModel):
    total: int
    note: str = ""


async def test_thinking_text_and_parallel_calls_stream_and_go_back(provider, add):
    provider.script(
        Turn("Adding €.", "Hm 🙂.", [ADD, ("add", {"a": 3, "b": 4})]), Turn("10 ✓", "So.")
    )
    agent, heard = Agent(provider.config(thinking_level="high"), [add]), []
    agent.subscribe(lambda event, _: heard.append(getattr(event, "assistant_message_event", None)))
    response = await agent.arun_with_response("Add.")

    assert (response.content, add.seen, provider.refusals) == ("10 ✓", [(1, 2), (3, 4)], [])
    deltas = {
        kind: [each.delta for each in heard if each and each.type == f"{kind}_delta"]
        for kind in ("thinking", "text")
    }
    assert deltas == {"thinking": ["Hm", " 🙂.", "S", "o."], "text": ["Addi", "ng €.", "10", " ✓"]}
    usage = agent.state.usage
    assert (usage.input, usage.cache_read, usage.output) == (140, 60, 40)
    assert usage.reasoning == (0 if "bedrock" in provider.model else 10)  # Converse does not say.
    if price := agent.state.model.cost:
        assert response.cost == pytest.approx(
            (140 * price.input + 60 * price.cache_read + 40 * price.output) / 1e6
        )
    for signature in list(provider.signed)[:1]:
        assert signature in json.dumps(provider.requests[1])


def test_a_paused_run_goes_on_in_another_process_with_its_signatures(provider, tmp_path):
    @tool(requires_approval=True)
    def pay() -> str:
        return "paid"

    url, config = f"sqlite:///{tmp_path}/a.db", provider.config(thinking_level="low")
    provider.script(Turn("Paying.", "Hm.", [("pay", {}), ("pay", {})]), "Done.")
    with open_store(url) as store, pytest.raises(ApprovalRequired):
        Agent(config, [pay], session=store.session("s")).run("Pay.")
    program = f"""
import sys
from cyclops import Agent, AgentConfig, tool
from cyclops.memory import open_store
@tool(requires_approval=True)
def pay() -> str:
    return "paid"
config = AgentConfig.model_validate_json({config.model_dump_json(exclude_unset=True)!r})
config.api_key = "x"
agent = Agent(config, [pay], session=open_store({url!r}).session("s"))
agent.load()
print(agent.resume({{each.id: True for each in agent.state.pending_approvals}}))
print([name for name in ("litellm", "openai", "anthropic", "google") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr, provider.refusals) == (["Done.", "[]"], "", [])
    assert all(signature in json.dumps(provider.requests[1]) for signature in provider.signed)


async def test_any_history_goes_to_any_provider_and_is_not_changed(add):
    with ExitStack() as stack:
        servers = [stack.enter_context(kind()) for kind in (*SERVERS.values(), MessagesServer)]
        for first, second in itertools.permutations(servers, 2):
            history = []
            for server in (first, second, first):
                server.script(Turn("", "Hm.", [ADD, ADD]), Turn("3.", "So."))
                agent = Agent(server.config(thinking_level="low"), [add])
                agent.messages, before = history, [each.model_dump() for each in history]
                assert await agent.arun("Add.") == "3."
                assert [each.model_dump() for each in history] == before
                history = agent.state.messages
        assert [server.refusals for server in servers] == [[]] * len(servers)


async def test_ids_from_litellm_and_repeated_ids_are_mapped(provider, add):
    id = "call_1__thought__" + "Qk/+" * 300
    call = {"id": id, "function": {"name": "add", "arguments": "{}"}, "type": "function"}
    round = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "3"},
    ]
    agent = Agent(provider.config(), [add])
    agent.messages = [{"role": "assistant", "content": "Hello."}, "Add.", *round, *round]
    provider.script("Fine.")
    assert await agent.arun("And?") == "Fine."
    assert id not in json.dumps(provider.requests[-1])


@pytest.mark.parametrize("transport", ["auto", "litellm"])
async def test_images_and_files_go_in_prompts_and_results(provider, transport):
    @tool
    def scan() -> AgentToolResult:
        return AgentToolResult(content=[TextContent(text="Scanned."), PNG, PDF])

    notes = FileContent(base64.b64encode("Zoë".encode()).decode(), "text/plain", "notes.txt")
    provider.script(Turn(calls=[("scan", {})]), "Read.")
    prompt = UserMessage(content=[TextContent(text="Read these."), PNG, PDF, notes])
    assert await Agent(provider.config(transport=transport), [scan]).arun(prompt) == "Read."
    sent = json.dumps(provider.requests[1], ensure_ascii=False)
    assert (sent.count(PNG.data), sent.count(PDF.data), provider.refusals) == (2, 2, [])
    assert "notes.txt" in sent and "Zoë" in sent


async def test_a_file_that_the_model_cannot_take_is_refused_or_named(claude, store):
    sound = FileContent(base64.b64encode(b"RIFF").decode(), "audio/wav", "call.wav")

    @tool
    def record() -> FileContent:
        return sound

    agent = Agent(claude.config(), [record], session=store.session("s"))
    for give in (agent.steer, agent.run):
        with pytest.raises(ConfigurationError, match=r"cannot read the file call\.wav"):
            give(UserMessage(content=[sound]))
    assert not claude.requests and not await store.session("s").read()
    claude.script(Turn(calls=[("record", {})]), "I cannot hear it.")
    await agent.arun("Record.")
    assert "you cannot read it: the file call.wav" in str(claude.requests[1])


async def test_a_refused_attachment_is_left_out_from_then_on(claude):
    drawing = ImageContent(data="PHN2Zz4=", mime_type="image/svg+xml")
    claude.script("One.", "Two.")
    agent = Agent(claude.config())
    assert await agent.arun(UserMessage(content=[drawing, PNG])) == "One."
    assert await agent.arun("And?") == "Two." and len(claude.refusals) == 1
    assert "provider refused it" in str(claude.requests[-1]) and PNG.data in str(
        claude.requests[-1]
    )


async def test_a_typed_answer_comes_beside_tools(provider, add):
    provider.script(Turn(calls=[ADD]), '{"total": 3}')
    assert await Agent(provider.config(), [add]).arun("Add.", Total) == Total(total=3)
    beside_prompt = {k: v for k, v in provider.requests[0].items() if k != "messages"}
    enforces = any(key in str(beside_prompt) for key in ("json_schema", "responseJsonSchema"))
    assert (enforces, provider.refusals) == (not isinstance(provider, ChatServer), [])


async def test_the_closing_request_forbids_tools(provider, add):
    provider.script(Turn(calls=[ADD]), "Enough.")
    with pytest.raises(IncompleteAnswer, match="all its rounds") as raised:
        await Agent(provider.config(max_iterations=1), [add]).arun("Add.")
    assert raised.value.response.content == "Enough."
    assert "used all your rounds" in json.dumps(provider.requests[1])
    if "bedrock" in provider.model:  # Converse cannot forbid the tools that it is sent.
        assert ["toolConfig" in each for each in provider.requests] == [True, False]
    else:
        assert ['"none"' in json.dumps(each).lower() for each in provider.requests] == [False, True]


@pytest.mark.parametrize(
    ("wire", "model", "off", "high"),
    [
        ("messages", "anthropic/claude-haiku-4-5", "disabled", '"budget_tokens": 4096'),
        ("messages", "anthropic/claude-sonnet-4-6", "disabled", '"effort": "high"'),
        ("messages", "anthropic/claude-opus-4-8", "disabled", '"adaptive"'),
        ("messages", "anthropic/claude-sonnet-5", "disabled", '"adaptive"'),
        ("messages", "anthropic/claude-sonnet-5-5", "between_tools", '"adaptive"'),
        ("messages", "anthropic/claude-opus-5-5", '"effort": "low"', '"adaptive"'),
        ("responses", "gpt-5", '"effort": "minimal"', '"summary": "auto"'),
        ("responses", "gpt-5.5", '"effort": "none"', '"effort": "high"'),
        ("gemini", "gemini/gemini-2.5-flash", '"thinkingBudget": 0', '"thinkingBudget": 16384'),
        ("gemini", "gemini/gemini-2.5-pro", '"thinkingBudget": 128', '"includeThoughts": true'),
        ("gemini", "gemini/gemini-3-flash-preview", "MINIMAL", '"thinkingLevel": "HIGH"'),
        ("gemini", "gemini/gemini-3.1-pro-preview", "LOW", '"thinkingLevel": "HIGH"'),
    ],
)
async def test_every_thinking_level_is_taken_by_every_generation(wire, model, off, high):
    with SERVERS[wire]() as server:
        server.otherwise = "ok"
        for level in [{}, *({"thinking_level": each} for each in LEVELS)]:
            await Agent(server.config(model=model, max_tokens=500, **level)).arun("Hi.")
    unset, *sent = map(json.dumps, server.requests)
    assert server.refusals == [] and "thinking" not in unset and "effort" not in unset
    assert off in sent[0] and high in sent[LEVELS.index("high")]


@pytest.mark.parametrize(
    ("end", "kind", "words"),
    [
        ("unknown", ProviderError, "(?i)unknown"),
        ("failure", ProviderError, "It broke"),
        ("early", ProviderError, "incomplete"),
        ("refusal", RefusalError, "refused"),
    ],
)
async def test_a_bad_ending_is_an_error_and_runs_no_call(provider, add, end, kind, words):
    provider.script(Turn("Half", "Hm.", [ADD], end), "Whole.")
    agent = Agent(provider.config(thinking_level="low", max_retries=0), [add])
    with pytest.raises(kind, match=words):
        await agent.arun("Add.")
    assert (add.seen, await agent.arun("Again."), provider.refusals) == ([], "Whole.", [])


@pytest.mark.parametrize("wanted", [(), [ADD]])
@pytest.mark.parametrize("wire", ["chat", "messages", "gemini"])
async def test_an_unknown_ending_is_an_error_through_litellm_too(wire, wanted, add):
    with SERVERS[wire]() as server:
        server.script(Turn("Half", calls=wanted, end="novel_end"))
        with pytest.raises(ProviderError, match=r"(?i)novel_end"):
            await Agent(server.config(transport="litellm"), [add]).arun("Add.")
    assert add.seen == []


async def test_a_stream_with_no_event_is_incomplete_through_litellm_too():
    with SERVERS["gemini"]() as server:
        server.script(Reply([b": waiting\n\n"]), Turn(end="length"))
        agent = Agent(server.config(transport="litellm", max_retries=0))
        with pytest.raises(ProviderError, match="incomplete"):
            await agent.arun("Hi.")
        assert (await agent.arun_with_response("Hi.")).stop_reason == "length"


@pytest.mark.parametrize("place", ["api_key", "extra_headers", "variable", "router", "address"])
async def test_no_secret_that_litellm_was_given_is_in_an_error(claude, monkeypatch, place):
    from litellm import Router

    secret, url = "Zq81/secret", claude.config().api_base
    reach = {"model": claude.model, "api_base": url, "api_key": secret}
    settings = {
        "api_key": lambda: {"api_key": None, "model_params": {"api_key": secret}},
        "extra_headers": lambda: {"model_params": {"extra_headers": {"x-a": f"Bearer {secret}"}}},
        "variable": lambda: monkeypatch.setenv("AWS_SESSION_TOKEN", secret) or {},
        "router": lambda: {
            "model": "main",
            "router": Router(model_list=[{"model_name": "main", "litellm_params": reach}]),
        },
        "address": lambda: {"api_base": f"{url}?key={secret}"},
    }[place]()
    claude.otherwise = error(400, f"Not {secret}.".replace("/", "\\/"))
    with pytest.raises(ProviderError, match=r"Not \[key\]"):
        await Agent(claude.config(transport="litellm", **settings)).arun("Hi.")


async def test_a_secret_in_the_address_is_in_no_error(provider):
    provider.otherwise = error(400, "Bad request for Zq81-secret")
    url = provider.config().api_base
    with pytest.raises(ProviderError, match="Bad request") as failure:
        await Agent(provider.config(api_base=f"{url}?key=Zq81-secret")).arun("Hi.")
    assert "Zq81" not in str(failure.value)


@pytest.mark.parametrize("place", ["key", "key and line break", "header", "variable"])
async def test_an_echoed_key_is_in_nothing_that_a_failed_run_writes(
    provider, caplog, monkeypatch, place
):
    secret, config = "Zq81/secret+", provider.config()
    if place == "header":
        headers = {"x-gateway": f"Bearer {secret}"}
        config.model = Agent(config).state.model.model_copy(update={"headers": headers})
    elif place == "variable":
        monkeypatch.setenv("OTHER_API_KEY", secret)
    else:
        config.api_key = secret if place == "key" else f"{secret}\n"
    forms = " ".join([secret, secret.replace("/", "\\/"), "Zq81%2Fsecret%2B"])
    provider.script(error(503, forms, {"retry-after": "0"}))
    provider.otherwise = error(400, f"Not {forms}", code=secret, param=secret)
    caplog.set_level("DEBUG", "cyclops")
    with open_store("sqlite:///:memory:") as store:
        agent, events = Agent(config, session=store.session("s")), []
        agent.subscribe(lambda event, _: events.append(event.to_dict()))
        with pytest.raises(ProviderError, match=r"Not \[key\]") as raised:
            await agent.arun("Hi.")
        saved = "".join(await store.session("s").read())
    written = [traceback.format_exception(raised.value), vars(raised.value), events, caplog.text]
    assert "Retrying" in caplog.text and "[key]" in saved
    assert "Zq81" not in repr(written) + saved


def test_a_password_in_the_address_beside_a_key_is_explained(server):
    with pytest.raises(ConfigurationError, match="leave one out"):
        Agent(server.config(api_base=server.url.replace("//", "//me:word@"))).run("Hi.")


async def test_the_token_limit_is_reported_and_runs_no_call(provider, add):
    provider.script(Turn(think="Hm.", calls=[ADD], end="length"), Turn("Half", end="length"))
    response = await Agent(provider.config(), [add]).arun_with_response("Add.")
    assert (response.stop_reason, add.seen, provider.refusals) == ("length", [], [])


async def test_a_malformed_gemini_call_is_sampled_again():
    with SERVERS["gemini"]() as server:
        server.script(Turn(end="malformed_function_call"), "Whole.")
        assert await Agent(server.config()).arun("Go.") == "Whole."


GOOGLE_KEY = {"details": [{"reason": "API_KEY_INVALID"}]}
GOOGLE_DAILY = {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(401, "Bad key secret-key."), AuthenticationError),
        (error(400, "API key not valid.", **GOOGLE_KEY), AuthenticationError),
        (error(429, "Pay.", code="credit_balance_exhausted"), RateLimitError),
        (error(429, "Quota.", **GOOGLE_DAILY), RateLimitError),
        (error(429, "Wait.", details=[{"retryDelay": "370s"}]), RateLimitError),
        (error(500, "Down.", {"x-should-retry": "false"}), ProviderError),
        (error(400, "prompt is too long: 9 tokens > 8"), ContextOverflowError),
        (error(400, "It exceeds the maximum number of tokens allowed"), ContextOverflowError),
        (error(400, "tokens in request more than max tokens allowed"), ContextOverflowError),
        (error(400, "Please reduce the length of the messages"), ContextOverflowError),
        (error(400, "The prompt is longer than the maximum model length"), ContextOverflowError),
    ],
)
async def test_a_lasting_failure_has_its_class_and_is_not_retried(provider, reply, kind):
    provider.script(reply)
    with pytest.raises(ProviderError) as raised:
        await Agent(provider.config(api_key="secret-key\n")).arun("Hi.")
    assert (type(raised.value), len(provider.requests)) == (kind, 1)
    assert "secret-key" not in str(raised.value)


async def test_a_passing_failure_is_retried_after_the_stated_wait(provider):
    provider.script(
        error(529, "Overloaded.", {"retry-after-ms": "1", "retry-after": "900"}),
        error(429, "Wait.", details=[{"retryDelay": "0.001s"}]),
        "Hello.",
    )
    assert await Agent(provider.config()).arun("Hi.") == "Hello."


async def test_abort_interrupts_a_silent_server(provider):
    provider.script(Reply([STALL]), "Hello.")
    agent = Agent(provider.config())
    run = asyncio.create_task(agent.arun("Hi."))
    await asyncio.to_thread(provider.stalled.wait)
    agent.abort()
    with pytest.raises(RunAborted):
        await run
    assert (await agent.arun("Again."), provider.refusals) == ("Hello.", [])


async def test_each_request_starts_as_the_last_one_did(provider, add):
    provider.script(*[Turn("So.", "Hm.", [ADD])] * 3, "Done.")
    await Agent(provider.config(prompt_cache=False, system_prompt="Add."), [add]).arun("Go.")
    for earlier, later in itertools.pairwise(provider.requests):
        history = next(key for key in ("messages", "input", "contents") if key in earlier)
        shortened = later | {history: later[history][: len(earlier[history])]}
        assert json.dumps(shortened) == json.dumps(earlier)


@pytest.mark.parametrize("prefix", ["anthropic", "gemini", "openai", "groq"])
def test_a_missing_key_names_its_variable(prefix, monkeypatch):
    for name in (f"{prefix.upper()}_API_KEY", "GOOGLE_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("_API_BASE", "_BASE_URL"):
        monkeypatch.delenv(prefix.upper() + name, raising=False)
    with pytest.raises(AuthenticationError, match=f"Set {prefix.upper()}_API_KEY"):
        Agent(AgentConfig(model=f"{prefix}/some-model")).run("Hi.")


@pytest.mark.parametrize(
    ("wire", "model", "variable", "path", "header"),
    [
        ("messages", "anthropic/c", "ANTHROPIC_BASE_URL", "/v1/messages", "x-api-key"),
        ("responses", "azure/mine", "AZURE_API_BASE", "/openai/v1/responses", "api-key"),
        ("gemini", "gemini/g", "GEMINI_API_BASE", "/models/g:streamGenerate", "x-goog-api-key"),
    ],
)
def test_the_key_and_address_come_from_the_usual_variables(
    monkeypatch, wire, model, variable, path, header
):
    with SERVERS[wire]() as server:
        monkeypatch.setenv(variable, server.url.removesuffix("/v1"))
        monkeypatch.setenv(f"{model.partition('/')[0].upper()}_API_KEY", "the-key")
        monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
        server.script("Hello.")
        assert Agent(AgentConfig(model=model)).run("Hi.") == "Hello."
    assert server.paths[0].startswith(path) and server.headers[0][header] == "the-key"
    assert "aiohttp" in server.headers[0]["user-agent"]


@pytest.mark.parametrize("wire", ["messages", "responses", "gemini"])
async def test_a_conversation_begun_through_litellm_goes_on_directly(wire, add, tmp_path):
    with SERVERS[wire]() as server, open_store(f"sqlite:///{tmp_path}/a.db") as store:
        model = {"model": "anthropic/claude-sonnet-4-6"} if wire == "messages" else {}
        for transport in ("litellm", "auto"):
            server.script(Turn("", "Hm.", [ADD]), "3.")
            config = server.config(transport=transport, thinking_level="low", **model)
            assert await Agent(config, [add], session=store.session("s")).arun("Add.") == "3."
    assert ["aiohttp" in each["user-agent"] for each in server.headers] == [0, 0, 1, 1]
    assert server.refusals == [] and next(iter(server.signed)) in json.dumps(server.requests[-1])
