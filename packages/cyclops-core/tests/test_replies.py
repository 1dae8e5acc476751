"""What a reply holds besides text and calls: files, sources, charges and odd endings."""

import base64
import io
import itertools
import json
import wave

import pytest

from cyclops.core import (
    Agent,
    AssistantMessage,
    Citation,
    ConfigurationError,
    FileContent,
    ModelCost,
    ModelRequest,
    ProviderError,
    RefusalError,
    TextContent,
    UserMessage,
    get_model,
)
from cyclops.core._models.routes import choose_protocol
from cyclops.core.testing import Recording
from support.model_server import Reply, calls, chunk, error, say, stream
from support.strict_servers import SERVERS, ResponsesServer, Turn

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff picture"
PNG64 = base64.b64encode(PNG).decode()
ADD = ("add", {"a": 1, "b": 2})
PAGE = {"url": "https://example.com/a", "title": "A"}


@pytest.fixture
def gemini():
    with SERVERS["gemini"]() as started:
        yield started


@pytest.fixture
def responses():
    with ResponsesServer() as started:
        yield started


def from_gemini(*parts, usage=None, **fields):
    candidate = {"content": {"parts": list(parts)}, "finishReason": "STOP", **fields}
    usage = usage or {"promptTokenCount": 10, "candidatesTokenCount": 5}
    return Reply([{"candidates": [candidate], "usageMetadata": usage}])


def from_claude(*blocks, end="end_turn", **usage):
    usage = {"input_tokens": 10, "output_tokens": 5, **usage}
    blocks = blocks or [{"type": "text", "text": "Done."}]
    return Reply([{"type": "message", "content": blocks, "stop_reason": end, "usage": usage}])


def picture_from(server, protocol):
    if protocol == "gemini":
        image = {
            "inlineData": {"mimeType": "image/png", "data": base64.urlsafe_b64encode(PNG).decode()}
        }
        return from_gemini(image | {"thoughtSignature": server.sign(True)})
    if protocol == "responses":
        return Turn(blocks=[{"type": "image_generation_call", "id": "ig_1", "result": PNG64}])
    if protocol == "converse":
        return Turn(
            blocks=[({"image": {"format": "png"}}, [{"image": {"source": {"bytes": PNG64}}}])]
        )
    return stream(chunk(images=[{"image_url": {"url": f"data:image/png;base64,{PNG64}"}}]))


@pytest.mark.parametrize("protocol", ["gemini", "responses", "chat", "converse"])
async def test_an_image_alone_is_an_answer_that_is_saved_and_goes_back(protocol, claude, tmp_path):
    from cyclops.memory import open_store

    with SERVERS[protocol]() as server, open_store(f"sqlite:///{tmp_path}/a.db") as store:
        server.script(picture_from(server, protocol), "Bluer.")
        model = {"model": "gemini/gemini-2.5-flash-image"} if protocol == "gemini" else {}
        config = server.config(name="painter", **model)
        response = await Agent(config, session=store.session("s")).arun_with_response("Draw.")
        assert (response.stop_reason, response.agent_name) == ("stop", "painter")
        assert [(file.mime_type, file.read_bytes()) for file in response.files] == [
            ("image/png", PNG)
        ]
        later = Agent(config, session=store.session("s"))
        assert (await later.arun_with_response("Bluer.")).files == []
    sent = json.dumps(server.requests[1])
    assert server.refusals == [] and len(server.requests) == 2
    assert sent.count(PNG64) == 1 if protocol in ("gemini", "responses") else "I made" in sent
    assert ("thoughtSignature" in sent) is (protocol == "gemini")
    claude.script("Nice.")
    assert await Agent(claude.config()).arun([*later.state.messages, "Like it?"]) == "Nice."
    assert claude.refusals == []


async def test_a_sub_agents_image_reaches_its_caller_and_a_recording_keeps_one(
    gemini, server, tmp_path
):
    gemini.script(picture_from(gemini, "gemini"), picture_from(gemini, "gemini"))
    server.script(calls(("draw", {"task": "A cat."})), "There.")
    await Agent(server.config(), [Agent(gemini.config()).as_tool("draw", "Draws.")]).arun("Go.")
    assert PNG64 in json.dumps(server.requests[1])
    for _ in range(2):
        config = gemini.config(recording=Recording(tmp_path / "run.json"))
        assert (await Agent(config).arun_with_response("Draw.")).files[0].read_bytes() == PNG


@pytest.mark.parametrize("protocol", ["gemini", "chat"])
async def test_spoken_pieces_become_one_wav_file(protocol):
    pieces = [base64.b64encode(each).decode() for each in (b"\1\0", b"\2\0\3\0")]
    with SERVERS[protocol]() as server:
        kind = "audio/L16;codec=pcm;rate=24000"
        parts = [{"inlineData": {"mimeType": kind, "data": piece}} for piece in pieces]
        chunks = [chunk(audio={"data": piece}) for piece in pieces]
        server.script(from_gemini(*parts) if protocol == "gemini" else stream(*chunks))
        [file] = (await Agent(server.config()).arun_with_response("Speak.")).files
    with wave.open(io.BytesIO(file.read_bytes())) as sound:
        assert (sound.getframerate(), sound.readframes(9)) == (24_000, b"\1\0\2\0\3\0")


async def test_a_file_that_the_providers_code_wrote_comes_by_its_id(claude):
    result = {"type": "bash_code_execution_result", "content": [{"file_id": "file_9"}]}
    ran = {"type": "bash_code_execution_tool_result", "tool_use_id": "s1", "content": result}
    claude.script(from_claude(ran, {"type": "text", "text": "Saved."}))
    [file] = (await Agent(claude.config()).arun_with_response("Plot.")).files
    assert file.file_id == "file_9"


@pytest.mark.parametrize(
    ("protocol", "file", "sent"),
    [
        ("gemini", FileContent(b"film", "video/mp4"), '"mimeType": "video/mp4"'),
        ("gemini", FileContent.from_url("gs://b/a.mp4"), '"fileUri": "gs://b/a.mp4"'),
        ("gemini", FileContent.from_id("files/a", "audio/wav"), 'v1beta/files/a"'),
        ("chat", FileContent(b"film", "video/mp4"), '"video_url": {"url": "data:video/mp4'),
        ("chat", FileContent.from_url("https://x.test/a.png?b"), '"url": "https://x.test/a.png?b"'),
        ("chat", FileContent.from_id("file-1", "application/pdf"), '"file": {"file_id": "file-1"}'),
        ("messages", FileContent.from_url("https://x.test/a.pdf"), '"url": "https://x.test/a.pdf"'),
        (
            "messages",
            FileContent.from_id("file_1", "image/png"),
            '"image", "source": {"type": "file"',
        ),
        ("responses", FileContent.from_url("https://x.test/a.pdf"), '"file_url": "https://x.test'),
        ("converse", FileContent.from_url("s3://b/a.pdf"), '"s3Location": {"uri": "s3://b/a.pdf"'),
        ("converse", FileContent.from_url("https://x.test/a.pdf"), None),
        ("messages", FileContent(b"film", "video/mp4"), None),
    ],
)
async def test_a_prompt_holds_video_urls_and_ids_where_the_model_takes_them(protocol, file, sent):
    with SERVERS[protocol]() as server:
        server.script("Seen.")
        agent, prompt = (
            Agent(server.config()),
            UserMessage(content=[TextContent(text="See."), file]),
        )
        if sent is None:
            with pytest.raises(ConfigurationError, match="cannot read"):
                await agent.arun(prompt)
            return
        await agent.arun(prompt)
    assert sent in json.dumps(server.requests[0]) and server.refusals == []
    assert ("files-api" in str(server.headers[0])) is (
        protocol == "messages" and bool(file.file_id)
    )
    agent.messages = agent.messages
    assert agent.state.messages[0].content[1] == file


@pytest.mark.parametrize(
    "sign",
    [
        chunk(annotations=[{"type": "url_citation", "url_citation": PAGE}]),
        chunk(executed_tools=[{"type": "search", "search_results": {"results": [PAGE]}}]),
        chunk() | {"search_results": [PAGE], "citations": [PAGE["url"]]},
    ],
)
async def test_any_sign_of_a_search_taints_and_cites(server, add, sign):
    server.script(Reply([sign, *calls(ADD).parts]), "Blocked.")
    agent = Agent(server.config(taint_policy="block"), [add.with_options(sensitive=True)])
    await agent.arun("Look it up.")
    assert (add.seen, agent.state.messages[1].citations) == ([], (Citation(**PAGE),))


async def test_a_model_that_always_searches_taints_with_no_sign(server):
    server.script("It is sunny.")
    agent = Agent(server.config(model="openrouter/openai/gpt-4.1:online"))
    await agent.arun("Weather?")
    assert agent.state.taint == {"web_search"}


@pytest.mark.parametrize("protocol", ["messages", "responses", "gemini", "converse"])
async def test_a_cited_document_is_a_citation(protocol):
    page = {"document_index": 0, "document_title": "Terms", "start_page_number": 2}
    note = {"type": "file_citation", "file_id": "file-1", "filename": "Terms"}
    said = {"type": "output_text", "text": "Yes.", "annotations": [note]}
    place = {"documentPage": {"documentIndex": 0, "start": 2}}
    replies = {
        "messages": from_claude({"type": "text", "text": "Yes.", "citations": [page]}),
        "responses": Reply([{"output": [{"type": "message", "content": [said]}]}]),
        "gemini": from_gemini(
            {"text": "Yes."},
            groundingMetadata={"groundingChunks": [{"retrievedContext": {"title": "Terms"}}]},
        ),
        "converse": Turn(
            "Yes.", blocks=[(None, [{"citation": {"title": "Terms", "location": place}}])]
        ),
    }
    with SERVERS[protocol]() as server:
        server.script(replies[protocol])
        await (agent := Agent(server.config())).arun("May I?")
    [cited] = agent.state.messages[-1].citations
    assert cited.title == "Terms" and cited.document_id
    assert cited.page == (2 if protocol in ("messages", "converse") else None)


async def test_every_step_of_a_claude_reply_is_billed_at_its_models_price(claude):
    steps = [
        {"type": "compaction", "input_tokens": 55_000, "output_tokens": 300},
        {
            "type": "advisor_message",
            "model": "claude-opus-5",
            "input_tokens": 1000,
            "output_tokens": 0,
        },
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
    ]
    claude.script(from_claude(iterations=steps))
    response = await Agent(claude.config(model="anthropic/claude-sonnet-4-6")).arun_with_response(
        "Hi."
    )
    assert response.tokens_used == 56_315
    assert response.cost == pytest.approx((55_010 * 3 + 305 * 15 + 1000 * 5) / 1e6)


@pytest.mark.parametrize(
    ("model", "usage", "dollars_per_million"),
    [
        (
            "flash-image",
            {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 90}]},
            100 * 0.3 + 90 * 30 + 10 * 2.5,
        ),
        (
            "flash",
            {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 60}]},
            40 * 0.3 + 60 * 1 + 100 * 2.5,
        ),
        ("flash", {"serviceTier": "priority"}, 100 * 0.54 + 100 * 4.5),
        ("flash", {"trafficType": "ON_DEMAND_FLEX"}, 100 * 0.15 + 100 * 1.25),
    ],
)
async def test_media_and_tiers_have_their_own_prices(gemini, model, usage, dollars_per_million):
    usage = usage | {"promptTokenCount": 100, "candidatesTokenCount": 100}
    gemini.script(from_gemini({"text": "Hi."}, usage=usage))
    agent = Agent(gemini.config(model=f"gemini/gemini-2.5-{model}"))
    assert (await agent.arun_with_response("Hi.")).cost == pytest.approx(dollars_per_million / 1e6)


async def test_openais_priority_tier_costs_more(server):
    server.script("Hi.", stream(chunk(content="Hi.") | {"service_tier": "priority"}))
    agent = Agent(server.config(model="openai/gpt-5"))
    usual, quick = [(await agent.arun_with_response("Hi.")).cost for _ in range(2)]
    assert quick == pytest.approx(2 * usual)


@pytest.mark.parametrize(("search", "cost"), [(None, None), (0.5, 1.0)])
async def test_a_search_with_no_price_makes_the_cost_unknown(claude, search, cost):
    claude.script(from_claude(server_tool_use={"web_search_requests": 2}))
    model = get_model("anthropic", "novel", cost=ModelCost(input=0, output=0, search=search))
    assert (await Agent(claude.config(model=model)).arun_with_response("Hi.")).cost == cost


async def test_a_failure_after_thinking_is_retried_and_falls_back_while_streaming(server):
    overload = {"error": {"type": "overloaded_error", "message": "Please try again in 10ms."}}
    failing = Reply([chunk(reasoning_content="Hm."), overload])
    server.script(failing, failing, say("Hel", "lo."))
    agent, seen = Agent(server.config(max_retries=1, fallback_models=["openai/b"])), []
    agent.subscribe(
        lambda event, _: seen.append(getattr(event, "assistant_message_event", event).type)
    )
    assert [text async for text in agent.astream("Hi.")] == ["Hel", "lo."]
    assert [each["model"] for each in server.requests] == ["m", "m", "b"]
    assert seen.count("thinking_start") == seen.count("thinking_end") == 2
    assert [block.type for block in agent.state.messages[-1].content] == ["text"]


async def test_text_that_nobody_has_heard_is_no_obstacle_to_a_retry(server):
    busy = {"error": {"type": "rate_limit_exceeded", "message": "Please try again in 5ms."}}
    server.script(
        Reply([chunk(content="Half"), busy]), Reply([chunk(content="Half"), busy]), "Whole."
    )
    agent = Agent(server.config(max_retries=1, fallback_models=["openai/b"]))
    assert await agent.arun("Hi.") == "Whole."


@pytest.mark.parametrize(
    ("said", "seconds"),
    [("in 11.5s.", 11.5), ("in 1m2s", 62), ("in 250ms", 0.25), ("after 7 seconds", 7)],
)
async def test_a_wait_that_is_stated_inside_a_stream_is_honoured(server, said, seconds):
    server.script(
        Reply([{"error": {"code": "rate_limit_exceeded", "message": f"Try again {said}"}}])
    )
    with pytest.raises(ProviderError, match="asks to wait") as caught:
        await Agent(server.config(max_retry_delay_ms=100)).arun("Hi.")
    assert caught.value.retry_after == seconds


@pytest.mark.parametrize("protocol", ["gemini", "chat"])
async def test_an_unknown_tool_that_the_provider_rejects_gets_an_error_result(protocol, add):
    failure = {"code": "tool_use_failed", "failed_generation": '{"name": "ls", "arguments": {}}'}
    rejected = Reply([chunk(reasoning="Hm."), {"error": failure | {"message": "No such tool."}}])
    with SERVERS[protocol]() as server:
        unexpected = Turn(calls=[("ls", {})], end="unexpected_tool_call")
        server.script(unexpected if protocol == "gemini" else rejected, "Sorry.")
        response = await Agent(server.config(), [add]).arun_with_response("List.")
    assert "Tool 'ls' not found" in json.dumps(server.requests[1]) and server.refusals == []
    assert response.content == "Sorry." and response.tokens_used


async def test_gemini_continues_with_its_token(gemini):
    paused = from_gemini({"text": "Once up"}, finishReason="CONTINUATION", continuationToken="dG9r")
    gemini.script(paused, from_gemini({"text": "on a time."}), "Bye.")
    agent = Agent(gemini.config())
    response = await agent.arun_with_response("Tell.")
    await agent.arun("Thanks.")
    assert (response.content, response.tokens_used) == ("Once upon a time.", 30)
    assert gemini.requests[1] == gemini.requests[0] | {"continuationToken": "dG9r"}
    assert "continuationToken" not in gemini.requests[2]


async def test_a_reply_that_missed_its_schema_is_asked_for_again(claude, add):
    claude.script(Turn("{", calls=[ADD], end="schema_enforcement_failed"), "[1]")
    assert await Agent(claude.config(), [add]).arun("List.", response_model=list[int]) == [1]
    assert add.seen == []


@pytest.mark.parametrize("protocol", ["messages", "converse"])
async def test_a_reply_that_fills_the_window_brings_compaction(protocol):
    with SERVERS[protocol]() as server:
        full = Turn(think="Hm.", end="model_context_window_exceeded")
        server.script("long " * 3000, full)
        server.otherwise = "Short."
        agent = Agent(server.config())
        await agent.arun("One.")
        assert await agent.arun("Two.") == "Short."
    assert len(json.dumps(server.requests[-1])) < len(json.dumps(server.requests[1])) / 4


async def test_claudes_own_summary_goes_back(claude):
    summary = {"content": "So far.", "encrypted_content": "sealed"}
    start = {
        "type": "content_block_start",
        "content_block": {"type": "compaction", "content": None},
    }
    delta = {"type": "content_block_delta", "delta": {"type": "compaction_delta", **summary}}
    claude.script(Reply([start, delta, *claude.events(Turn("Hi."), {})]), "Bye.")
    agent = Agent(claude.config())
    await agent.arun("Hi.")
    await agent.arun("Bye.")
    assert claude.requests[1]["messages"][1]["content"][0] == {"type": "compaction", **summary}


async def test_a_prompt_that_ends_with_the_assistants_turn_is_answered(provider):
    provider.script("Yes.")
    prompt = ["Is it so?", AssistantMessage(content=[TextContent(text="Let me see.")])]
    assert await Agent(provider.config()).arun(prompt) == "Yes."
    assert provider.refusals == []


async def test_a_list_works_as_output_and_leaves_later_schemas_enforced(server):
    server.script(
        error(400, "Invalid schema for response_format: not an object"), '["a"]', '{"a": 1}'
    )
    agent = Agent(server.config())
    assert await agent.arun("List.", response_model=list[str]) == ["a"]
    await agent.arun("Count.", response_model=dict[str, int])
    forms = [each.get("response_format", {}).get("type") for each in server.requests]
    assert forms == ["json_schema", None, "json_schema"]


def test_a_region_of_openai_gets_responses_at_once(add):
    """Through the router alone, since nothing may be sent there."""
    model = get_model(
        "openai", "gpt-5.5", base_url="https://eu.api.openai.com/v1", transport="direct"
    )
    assert choose_protocol(ModelRequest(model=model, tools=[add]))[0] == "openai-responses"


async def test_a_gateway_that_asks_for_responses_gets_them(responses, add):
    refusal = "Function tools with reasoning_effort are not supported. Use /v1/responses instead."
    answer = responses.default
    responses.default = lambda sent: error(400, refusal) if "messages" in sent else answer(sent)
    responses.script(Turn(calls=[ADD]), "3", "Bye.")
    agent = Agent(responses.config().model_copy(update={"model": "openai/gpt-5.5"}), [add])
    assert [await agent.arun("Add."), await agent.arun("Thanks.")] == ["3", "Bye."]
    assert responses.paths == ["/v1/chat/completions", *["/v1/responses"] * 3]


async def test_a_call_that_only_a_client_can_run_is_an_error(responses):
    responses.script(Turn(blocks=[{"type": "apply_patch_call", "id": "a", "call_id": "c"}]))
    with pytest.raises(ProviderError, match="answer apply_patch_call, which Cyclops cannot"):
        await Agent(responses.config()).arun("Fix.")


async def test_chat_merges_tools_from_model_params_and_names_the_account(server, add, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    server.script("Hi.")
    await Agent(server.config(model_params={"tools": [{"type": "browser_search"}]}), [add]).arun(
        "Hi."
    )
    assert server.last_body.count(b'"tools"') == 1 and len(server.requests[0]["tools"]) == 2
    sent = server.headers[0]
    assert (sent["openai-organization"], sent["openai-project"]) == ("org-1", "proj-1")


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "It was flagged.", code="invalid_prompt"),
        error(403, "It was flagged.", code=403, metadata={"reasons": ["violence"]}),
    ],
)
async def test_moderation_is_a_refusal(server, reply):
    server.script(reply)
    with pytest.raises(RefusalError, match="flagged.$"):
        await Agent(server.config()).arun("Hi.")


async def test_a_bare_error_in_a_stream_keeps_its_cause_and_the_requests_id(gemini):
    thought = {"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}]}}]}
    failure = json.dumps({"error": {"code": 400, "message": "It broke."}}, indent=2).encode()
    gemini.script(Reply([thought, failure], headers={"x-request-id": "req_7"}))
    with pytest.raises(ProviderError, match="request id req_7.*It broke"):
        await Agent(gemini.config()).arun("Hi.")


@pytest.mark.parametrize(
    ("piece", "words"),
    [
        (b"ab\n" * 20_000, "not Chat Completions: ab ab"),
        (b"a" * 2**20, "over 48 MiB"),
        (chunk(content="a" * 50_000), "over 4 million characters"),
        (chunk(reasoning="a" * 50_000), "over 4 million characters"),
    ],
    ids=["lines", "one line", "text", "thinking"],
)
async def test_an_endless_reply_ends_with_an_error_and_little_is_kept(server, piece, words):
    server.script(Reply(itertools.repeat(piece)))
    agent = Agent(server.config())
    with pytest.raises(ProviderError, match=words):
        await agent.arun("Hi.")
    assert len(agent.state.messages[-1].model_dump_json()) < 20_000
