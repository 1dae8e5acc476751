"""Prompt caching, provider tools, fallback models, the limiter, and the choice of transport."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cyclops import Agent, AgentConfig, FileContent, tool
from cyclops.core import (
    ApprovalRequired,
    Compaction,
    ConfigurationError,
    CyclopsError,
    ModelCost,
    ProviderError,
    get_model,
)
from support.model_server import Reply, calls, chunk, error, say, stream
from support.strict_servers import ChatServer, GeminiServer, MessagesServer, ResponsesServer, Turn

ADD = ("add", {"a": 1, "b": 2})
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
SOURCE = {"type": "web_search_result_location", "url": "https://a.example", "title": "A"}
CITED = {"type": "text", "text": "So says A.", "citations": [SOURCE]}


@tool(sensitive=True)
def mail() -> str:
    return "sent"


def marks(request):
    return json.dumps(request).count('"cache_control"')


@pytest.mark.parametrize("transport", ["auto", "litellm"])
async def test_caching_cuts_the_cost_of_a_long_run(claude, add, transport):
    claude.bills_by_cache_rules, costs = True, {}
    tools = [
        add,
        *(tool(name=f"spare_{n}", description="Unused. " * 20)(add._function) for n in range(9)),
    ]
    for cache in (True, False):
        claude.script(*[Turn("Adding.", calls=[ADD])] * 19, "Done.")
        settings = {"system_prompt": "Add. " * 4000, "max_iterations": 20, "transport": transport}
        agent = Agent(claude.config(prompt_cache=cache, **settings), tools)
        costs[cache] = (await agent.arun_with_response("Go.")).cost
    assert costs[True] <= 0.3 * costs[False] and claude.refusals == []


async def test_many_parallel_calls_do_not_outrun_the_caches_look_back(claude, add):
    claude.bills_by_cache_rules = True
    claude.script(Turn(calls=[ADD] * 15), "Done.")
    agent = Agent(claude.config(), [add])
    await agent.arun("Add these. " * 1000)
    first, last = agent.state.messages[1].usage, agent.state.messages[-1].usage
    assert last.cache_read == first.cache_write > 1024


async def test_marks_are_set_only_where_they_pay_and_never_pass_four(claude, add):
    def own_marks(payload, model):
        for entry in (*payload["tools"], *payload["system"]):
            entry["cache_control"] = {"type": "ephemeral"}

    claude.otherwise = "ok"
    await Agent(claude.config()).arun("A lone question.")
    await Agent(claude.config(prompt_cache="1h"), [add]).arun("Hi.")
    assert marks(claude.requests[0]) == 0 and '"ttl": "1h"' in json.dumps(claude.requests[1])
    model = get_model("anthropic", "claude-sonnet-5-5")
    for settings, count in (({"prompt_cache": False}, 3), ({}, 4)):
        config = claude.config(
            model=model, system_prompt="Hi.", on_payload=own_marks, transport="direct", **settings
        )
        agent = Agent(config, [add, mail])
        for _ in range(3):
            await agent.arun("Again.")
        assert marks(claude.requests[-1]) == count


async def test_a_changed_prefix_does_not_strand_bound_thinking(claude, add):
    claude.otherwise = lambda request: Turn("Fine. " * 100, "Hm.")
    agent = Agent(claude.config(thinking_level="low"), [add])
    await agent.arun("One.")
    agent.tools = [add, mail]
    await agent.arun("Two.")
    agent.config.compaction = Compaction(context_window=600)
    for _ in range(3):
        await agent.arun("More.")
    assert "A summary" in str(claude.requests[-1]) and "bound" in claude.refusals[0]


async def test_search_results_outlast_the_thinking_that_a_changed_prefix_costs(claude, add):
    claude.script(Turn("Found.", "Hm.", blocks=[SEARCH, FOUND]), "Still here.")
    agent = Agent(claude.config(thinking_level="low", provider_tools=["web_search"]))
    await agent.arun("Search.")
    agent.tools = [add]
    assert await agent.arun("And?") == "Still here."
    assert claude.requests[-1]["messages"][1]["content"][:2] == [SEARCH, FOUND]


async def test_pause_turn_goes_on_by_itself_and_its_search_taints_that_reply(claude):
    claude.script(Turn(blocks=[SEARCH], end="pause_turn"))
    claude.script(Turn(blocks=[FOUND, CITED], calls=[("mail", {})]), "Sent.")
    agent = Agent(claude.config(provider_tools=["web_search"], taint_policy="ask"), [mail])
    with pytest.raises(ApprovalRequired) as paused:
        await agent.arun("Search, and mail it.")
    reply = agent.state.messages[1]
    assert "web_search" in paused.value.calls[0].reason and reply.usage.output == 40
    assert [(each.url, each.title) for each in reply.citations] == [("https://a.example", "A")]
    assert await agent.aresume({paused.value.calls[0].id: True}) == "Sent."
    assert claude.requests[2]["messages"][1]["content"][:3] == [SEARCH, FOUND, CITED]


async def test_steering_waits_while_the_provider_has_put_off_its_own_call(claude):
    @tool
    def note() -> str:
        agent.steer("Be brief.")
        return "noted"

    claude.script(
        Turn(blocks=[SEARCH], calls=[("note", {})]), Turn("Found.", blocks=[FOUND]), "Ok."
    )
    agent = Agent(claude.config(provider_tools=["web_search"]), [note])
    assert await agent.arun("Search.") == "Ok."
    assert ["Be brief" in str(each) for each in claude.requests] == [False, False, True]
    assert (claude.refusals, agent.state.messages[3].taint) == ([], ("web_search",))


async def test_a_provider_call_that_can_no_longer_be_answered_is_left_out(claude):
    claude.script(Turn(blocks=[SEARCH], calls=[("pay", {})]), "Ok.")
    pay = tool(name="pay", requires_approval=True)(lambda: "paid")
    agent = Agent(claude.config(provider_tools=["web_search"]), [pay])
    await agent.prompt("Search.")
    assert (await agent.arun("Never mind."), claude.refusals) == ("Ok.", [])


@pytest.mark.parametrize(
    ("kind", "block"),
    [
        (ResponsesServer, {"type": "web_search_call", "id": "ws_1", "status": "completed"}),
        (GeminiServer, {"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB"}}),
    ],
)
async def test_other_providers_searches_taint_and_go_back(kind, block):
    with kind() as server:
        server.script(Turn(blocks=[block], calls=[("mail", {})]), "Blocked.")
        agent = Agent(server.config(provider_tools=["web_search"], taint_policy="block"), [mail])
        response = await agent.arun_with_response("Search, and mail it.")
    assert response.tool_calls[0].is_error and json.dumps(block) in json.dumps(server.requests[1])


async def test_a_summary_is_not_offered_the_providers_tools(claude):
    claude.otherwise, rules = "Word. " * 200, Compaction(context_window=900)
    agent = Agent(claude.config(provider_tools=["web_search"], compaction=rules))
    for _ in range(3):
        await agent.arun("More.")
    offers = {("Summarise this" in str(each), "tools" in each) for each in claude.requests}
    assert offers == {(False, True), (True, False)}


@pytest.mark.parametrize("transport", ["auto", "litellm"])
async def test_hour_long_cache_writes_cost_twice_the_input(claude, transport):
    def events(turn, request):
        first, *rest = MessagesServer.events(claude, turn, request)
        first["message"]["usage"] |= {
            "cache_creation_input_tokens": 1000,
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 1000},
        }
        return [first, *rest]

    claude.events, claude.otherwise = events, "ok"
    agent = Agent(claude.config(transport=transport))
    await agent.arun("Hi.")
    expected = 1000 * 2 * agent.state.model.cost.input / 1e6
    assert agent.state.usage.cost.cache_write == pytest.approx(expected)


@pytest.mark.parametrize("transport", ["auto", "litellm"])
async def test_a_spare_does_not_begin_to_think_in_the_middle_of_a_turn(
    server, claude, add, monkeypatch, transport
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "spare-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
    spare = get_model("anthropic", "claude-haiku-4-5", base_url=claude.url.removesuffix("/v1"))
    server.script(calls(ADD), error(402, "Pay."))
    claude.script("3.")
    config = server.config(fallback_models=[spare], thinking_level="low", transport=transport)
    assert await Agent(config, [add]).arun("Add.") == "3." and "thinking" not in claude.requests[0]


@pytest.mark.parametrize(
    ("model", "variable", "sent"),
    [
        ("fireworks_ai/accounts/me/models/m", "FIREWORKS_API_BASE", "accounts/me/models/m"),
        ("fireworks_ai/accounts/me/models/m", "FIREWORKS_AI_API_BASE", "accounts/me/models/m"),
        ("mistral/large", "MISTRAL_AZURE_API_BASE", "large"),
        ("azure/mine", "AZURE_API_BASE", "mine"),
    ],
)
async def test_litellms_variables_work_with_the_direct_adapters(monkeypatch, model, variable, sent):
    with (ResponsesServer if "azure/" in model else ChatServer)() as server:
        monkeypatch.setenv("https_proxy", server.url)  # So that nothing reaches the real host.
        monkeypatch.setenv(variable, server.url)
        server.script("Hello.")
        await Agent(AgentConfig(model=model, api_key="x", max_retries=0)).arun("Hi.")
    assert server.requests[0]["model"] == sent and "aiohttp" in server.headers[0]["user-agent"]


@pytest.mark.parametrize("transport", ["auto", "litellm"])
async def test_a_spare_answers_with_its_own_key_and_price(
    server, claude, monkeypatch, caplog, transport
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "spare-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
    url, price = claude.url.removesuffix("/v1"), ModelCost(input=1e6, output=0, cache_read=0)
    spare = get_model("anthropic", "claude-sonnet-5-5", base_url=url, cost=price)
    server.default = error(503, "Down.", {"retry-after": "0"})
    claude.script("Hello.")
    config = server.config(fallback_models=[spare], model_params={"seed": 7}, transport=transport)
    response = await Agent(config).arun_with_response("Hi.")

    assert (response.content, response.model, response.cost) == ("Hello.", str(spare), 70)
    assert len(server.requests) == 3 and "seed" not in claude.requests[0]
    assert claude.headers[0]["x-api-key"] == "spare-key" and f"trying {spare}" in caplog.text


async def test_when_all_fail_each_cause_is_named(server):
    server.script(error(400, "prompt is too long"), error(401, "Who?"), error(404, "Gone."))
    with pytest.raises(
        ProviderError, match=r"(?s)m: .*too long.*openai/b: .*Who.*openai/c: .*Gone"
    ):
        await Agent(server.config(fallback_models=["openai/b", "openai/c"])).arun("Hi.")


def test_no_spare_answers_once_the_reply_has_been_heard(server):
    server.script(Reply(say("Half").parts[:1]))
    with pytest.raises(ProviderError, match="incomplete"):
        list(Agent(server.config(fallback_models=["openai/b"])).stream("Hi."))
    assert len(server.requests) == 1


async def test_a_spares_thinking_never_goes_to_the_first_model(claude):
    with MessagesServer() as other:
        spare = get_model("anthropic", "claude-sonnet-5-5", base_url=other.url, api_key="spare")
        claude.script(error(402, "Pay."), "Back.")
        other.script(Turn("Spare.", "Hm."))
        agent = Agent(claude.config(fallback_models=[spare], thinking_level="low"))
        assert [await agent.arun("Hi.") for _ in range(2)] == ["Spare.", "Back."]
    assert claude.refusals == []


class Counting(asyncio.Semaphore):
    inside = most = entered = 0

    async def __aenter__(self):
        await super().__aenter__()
        self.inside, self.entered = self.inside + 1, self.entered + 1
        self.most = max(self.most, self.inside)

    async def __aexit__(self, *error):
        self.inside -= 1
        await super().__aexit__(*error)


async def test_a_limiter_is_held_around_each_attempt_and_always_released(server, config):
    limiter = Counting(2)
    server.script(error(500, "Down.", {"retry-after": "0"}), error(400, "No."))
    server.default = "ok"
    await asyncio.gather(*(Agent(config(limiter=limiter)).prompt("Hi.") for _ in range(6)))
    assert (limiter.most, limiter.entered, limiter.inside) == (2, 7, 0)


def test_one_limiter_serves_sync_runs_in_many_threads(server):
    limiter, barrier = Counting(1), threading.Barrier(4)
    server.default = "ok"

    def ask(_):
        barrier.wait()
        return Agent(server.config(limiter=limiter)).run("Hi.")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(4))) == ["ok"] * 4
    assert (limiter.most, limiter.entered) == (1, 4)


@pytest.mark.parametrize("kind", [MessagesServer, GeminiServer, ChatServer])
@pytest.mark.parametrize(
    "setting",
    [{"model_params": {"top_p": 0.9}}, {"on_payload": lambda sent, _: sent | {"top_p": 0.9}}],
)
async def test_no_other_setting_changes_the_protocol(kind, setting, monkeypatch):
    monkeypatch.setenv("SSL_VERIFY", "False")
    with kind() as server:
        server.script(lambda request: "ok")
        named = {"model": "groq/m"} if kind is ChatServer else {}
        await Agent(server.config(**setting, **named)).prompt("Hi.")
    assert "aiohttp" in server.headers[0]["user-agent"] and server.requests[0]["top_p"] == 0.9


async def test_gemini_keeps_its_protocol_at_any_address():
    with GeminiServer() as server:
        address = server.url.removesuffix("/v1beta") + "/gateway"
        await Agent(server.config(api_base=address, transport="direct", max_retries=0)).prompt(
            "Hi."
        )
    assert server.paths[0].endswith(":streamGenerateContent?alt=sse")


@pytest.mark.parametrize("model", ["openai/gpt-5", "openai/gpt-4o", "openai/gpt-5.4-mini"])
@pytest.mark.parametrize("settings", [{}, {"temperature": 0.7}, {"thinking_level": "off"}])
async def test_equal_configs_send_equal_requests(server, model, settings):
    server.default, config = "ok", server.config(model=model, **settings)
    for equal in (config, AgentConfig(**config.model_dump(), api_key="x")):
        await Agent(equal).arun("Hi.")
    assert server.requests[0] == server.requests[1]
    default = 0.1 if model == "openai/gpt-4o" else None
    assert server.requests[0].get("temperature") == settings.get("temperature", default)


async def test_no_agent_changes_anothers_transport(claude):
    from litellm import Router

    with GeminiServer() as gemini:
        gemini.otherwise = claude.otherwise = "ok"
        await Agent(gemini.config(transport="litellm")).arun("Hi.")
        reach = {"model": gemini.model, "api_base": gemini.url, "api_key": "x"}
        router = Router(model_list=[{"model_name": "main", "litellm_params": reach}])
        await Agent(AgentConfig(model="main", router=router)).arun("Hi.")
    await Agent(claude.config()).arun("Hi.")
    assert "aiohttp" in claude.headers[0]["user-agent"]


async def test_openrouters_signatures_go_back_and_its_cost_wins(server, add):
    pieces = [{"text": "H"}, {"text": "m."}, {"signature": "sig"}]
    details = [chunk(reasoning_details=[{"type": "reasoning.text", **each}]) for each in pieces]
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "cost": 0.5}
    server.script(stream(*details, chunk(content="One."), usage=usage), "Two.")
    agent = Agent(server.config(model="openrouter/google/gemini-3-flash-preview"))
    assert (await agent.arun_with_response("Hi.")).cost == 0.5
    await agent.arun("And?")
    whole = {"type": "reasoning.text", "text": "Hm.", "signature": "sig"}
    assert server.requests[1]["messages"][1]["reasoning_details"] == [whole]


async def test_groqs_usage_is_read_and_its_failed_call_is_sampled_again(server):
    counted = chunk("stop") | {"x_groq": {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}}
    failed = error(400, "Bad call.", {"retry-after": "0"}, code="tool_use_failed")
    server.script(failed, Reply([chunk(content="Hi."), counted]))
    assert (await Agent(server.config(model="groq/m")).arun_with_response("Hi.")).tokens_used == 10


async def test_mistrals_thinking_parts_are_read_and_go_back(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script(stream(chunk(content=[thought]), chunk(content="One.")), "Two.")
    agent = Agent(server.config(model="mistral/m"))
    assert [await agent.arun("Hi.") for _ in range(2)] == ["One.", "Two."]
    assert server.requests[1]["messages"][1]["content"][0] == thought


async def test_ollamas_thinking_goes_back_with_its_call(server, add):
    server.script(Reply([chunk(reasoning="Hm."), *calls(ADD).parts]), "3.")
    await Agent(server.config(model="ollama/qwen3"), [add]).arun("Add.")
    assert server.requests[1]["messages"][1]["reasoning"] == "Hm."


async def test_an_emoji_split_over_two_deltas_arrives_whole(server):
    server.script(say("a\ud83d", "\ude42b"))
    assert [piece async for piece in Agent(server.config()).astream("Hi.")] == ["a", "🙂b"]


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [("a.pdf", 0, "empty"), ("a.pdf", 33 * 2**20, "32 MiB"), ("gone.pdf", None, "gone.pdf")],
)
def test_a_file_that_cannot_be_sent_says_why(tmp_path, name, size, words):
    if size is not None:
        (tmp_path / name).write_bytes(b"%" * size)
    with pytest.raises(CyclopsError, match=words):
        FileContent.from_path(tmp_path / name)


def test_a_provider_tool_that_the_protocol_lacks_is_named(server):
    with pytest.raises(ConfigurationError, match="no provider tool named 'web_search'"):
        Agent(server.config(model="groq/m", provider_tools=["web_search"])).run("Hi.")
