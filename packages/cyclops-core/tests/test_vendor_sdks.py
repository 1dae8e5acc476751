"""The vendors' own SDKs as judges: of our requests' types, and of the test servers' streams."""

import collections.abc
import types
import typing

import pytest
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from cyclops import Agent, FileContent, tool
from cyclops.core import AgentToolResult, ImageContent, TextContent, UserMessage
from support.strict_servers import GeminiServer, MessagesServer, ResponsesServer, Turn

MEDIA = [
    TextContent(text="Look."),
    ImageContent(data="iVBORw==", mime_type="image/png"),
    FileContent("JVBERg==", "application/pdf", "bill.pdf"),
]
TURN = Turn("Looking €.", "Hm.", [("scan", {"page": 1})])


class Answer(BaseModel):
    total: int


@tool
def scan(page: int) -> AgentToolResult:
    """Scan a page."""
    return AgentToolResult(content=MEDIA)


def requests_to(server):
    server.script(TURN, '{"total": 1}')
    tools = ["web_search", "code_execution"]
    settings = {"system_prompt": "Be brief.", "session_id": "s", "max_tokens": 9000}
    config = server.config(
        thinking_level="high", provider_tools=tools, max_iterations=1, **settings
    )
    Agent(config, [scan]).run_with_response(UserMessage(content=MEDIA), Answer)
    return server.requests


def fits(value, hint):
    """pydantic would not do: it passes over unknown keys, and checks an `Iterable` only lazily."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if is_typeddict(hint):
        fields, marked = get_type_hints(hint), get_type_hints(hint, include_extras=True)
        required = {name for name in fields if "Required[" in repr(marked[name])[:30]}
        is_shaped = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return is_shaped and all(fits(item, fields[name]) for name, item in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    kind = origin or hint
    return isinstance(kind, type) and isinstance(value, (int, float) if kind is float else kind)


def test_messages_fit_anthropics_sdk():
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

    with MessagesServer() as server:
        first, second = requests_to(server)
        assert fits(first, Params) and fits(second, Params) and not fits(first | {"x": 1}, Params)
        server.script(TURN)
        client = anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), api_key="x")
        asked = {key: first[key] for key in ("model", "max_tokens", "messages")}
        with client, client.messages.stream(**asked) as stream:
            reply = stream.get_final_message()
    thought, said, call = reply.content
    assert (said.text, thought.thinking, [(call.name, call.input)]) == (TURN.say, "Hm.", TURN.calls)
    assert (thought.signature in server.signed, reply.usage.output_tokens) == (True, 20)


def test_responses_fit_openais_sdk():
    import openai
    from openai.types.responses.response_create_params import (
        ResponseCreateParamsStreaming as Params,
    )

    with ResponsesServer() as server:
        first, second = requests_to(server)
        assert fits(first, Params) and fits(second, Params) and not fits(first | {"x": 1}, Params)
        server.script(TURN)
        client = openai.OpenAI(base_url=server.url, api_key="x")
        with client, client.responses.stream(model="m", input=first["input"]) as stream:
            deltas = [each.delta for each in stream if each.type == "response.output_text.delta"]
            thought, _, call = stream.get_final_response().output
    assert ("".join(deltas), thought.summary[0].text) == (TURN.say, TURN.think)
    assert (call.name, call.arguments) == ("scan", '{"page": 1}')


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK's own, at its import.
def test_gemini_fits_googles_sdk():
    from google import genai

    with GeminiServer() as server:
        for request in requests_to(server):  # These models refuse unknown keys.
            contents = list(map(genai.types.Content.model_validate, request.pop("contents")))
            genai.types.GenerateContentConfig.model_validate(
                request.pop("generationConfig") | request
            )
        server.script(TURN)
        with genai.Client(api_key="x", http_options={"base_url": server.url}) as client:
            events = list(client.models.generate_content_stream(model="g", contents=contents[0]))
    parts = [part for event in events for part in event.parts or ()]
    assert "".join(part.text or "" for part in parts if not part.thought) == TURN.say
    assert [(parts[-1].function_call.name, parts[-1].function_call.args)] == TURN.calls
    assert events[-1].usage_metadata.thoughts_token_count == 5
