"""Replays recorded provider traffic through Cyclops, and reports each difference.

    scripts/uv run python scripts/eval/replay_recordings.py FOLDER

A recording is a JSON file: `{protocol, exchanges: [{request: {path, body}, response: {status,
content_type, body, body_encoding}}]}`. A loopback server gives its responses in order. Each reply
is compared with what a separate, plain reader finds in the response, and each next request has to
hold what the provider wants back.
"""

import argparse
import asyncio
import base64
import json
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from cyclops import Agent, AgentConfig
from cyclops.core import AgentTool, AgentToolResult, AssistantMessage, TextContent, get_model

Json = dict[str, Any]
CHAT_HOSTS = {
    "/api/v1/": "openrouter",
    "/openai/v1/": "groq",
    "/api/paas/": "zai",
    "/api/v2/": "snowflake",
    "/chat/": "deepseek",
}


@dataclass
class Expected:
    text: str = ""
    thinking: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    tokens: tuple[int, int, int] = (0, 0, 0)  # The whole prompt, its cached part, and the output.
    cost: float | None = None  # As the provider states it.
    cache_write: int = 0
    searches: int = 0
    tier: str = ""
    advisors: list[Json] = field(default_factory=list)  # Their tokens are among `tokens`.
    fees: float = 0
    audio_in: int = 0
    wanted_back: list[Json] = field(default_factory=list)  # In this order, in the next request.


def read_anthropic(events: list[Json]) -> Expected:
    blocks: list[Json] = events[0].get("content", [])
    usage: Json = {}
    for event in events:
        usage |= event.get("message", event).get("usage", {})
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for key, piece in event["delta"].items():
                if key == "citation":
                    blocks[-1]["citations"] = [*(blocks[-1].get("citations") or []), piece]
                elif key != "type":
                    blocks[-1][key] = blocks[-1].get(key, "") + piece
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = json.loads(arguments)
        if block["type"] == "tool_use":
            block.pop("caller", None)
    cached = usage.get("cache_read_input_tokens", 0)
    prompt = usage["input_tokens"] + cached + usage.get("cache_creation_input_tokens", 0)
    advisors = [step for step in usage.get("iterations") or () if step["type"] != "message"]
    prompt += sum(step["input_tokens"] for step in advisors)
    output = usage["output_tokens"] + sum(step["output_tokens"] for step in advisors)
    return Expected(
        advisors=advisors,
        cache_write=usage.get("cache_creation_input_tokens", 0),
        searches=(usage.get("server_tool_use") or {}).get("web_search_requests", 0),
        text="".join(block.get("text", "") for block in blocks),
        thinking="".join(block.get("thinking", "") for block in blocks),
        calls=[(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        tokens=(prompt, cached, output),
        wanted_back=[block for block in blocks if block.get("text", "x").strip()],
    )


def read_responses(events: list[Json]) -> Expected:
    response = events[-1].get("response", events[-1])
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    items, usage = done or response["output"], response["usage"]
    parts = [part for item in items for part in item.get("summary") or item.get("content") or ()]
    # With `store: false`, reasoning that has no text of its own cannot go back, nor can any id.
    is_stored = any(
        item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content"))
        for item in items
    )
    calls = [item for item in items if item["type"] == "function_call"]
    cached = usage["input_tokens_details"]["cached_tokens"]
    containers = {item["container_id"] for item in items if "container_id" in item}
    return Expected(
        cache_write=usage["input_tokens_details"].get("cache_write_tokens", 0),
        tier="_flex" if response.get("service_tier") == "flex" else "",
        searches=sum(item.get("action", {}).get("type") == "search" for item in items),
        fees=0.03 * len(containers) + 0.0025 * sum(i["type"] == "file_search_call" for i in items),
        text="".join(part["text"] for part in parts if part["type"] == "output_text"),
        thinking="".join(part["text"] for part in parts if part["type"] != "output_text"),
        calls=[(call["name"], json.loads(call["arguments"])) for call in calls],
        tokens=(usage["input_tokens"], cached, usage["output_tokens"]),
        wanted_back=[{"call_id": call["call_id"]} for call in calls] if is_stored else items,
    )


def read_gemini(events: list[Json]) -> Expected:
    contents = [each.get("content", {}) for event in events for each in event["candidates"]]
    parts = [part for content in contents for part in content.get("parts", ())]
    count = events[-1]["usageMetadata"].get
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    grounding = events[-1]["candidates"][0].get("groundingMetadata", {})
    queries = len(grounding.get("webSearchQueries", ()))
    by_medium = {d["modality"]: d.get("tokenCount", 0) for d in count("promptTokensDetails", ())}
    return Expected(
        searches=queries if "gemini-3" in events[-1]["modelVersion"] else min(queries, 1),
        tier="_flex" if count("trafficType") == "ON_DEMAND_FLEX" else "",
        audio_in=by_medium.get("AUDIO", 0),
        text="".join(part.get("text", "") for part in parts if not part.get("thought")),
        thinking="".join(part["text"] for part in parts if part.get("thought")),
        calls=[(call["name"], call.get("args", {})) for call in calls],
        tokens=(
            count("promptTokenCount", 0) + count("toolUsePromptTokenCount", 0),
            count("cachedContentTokenCount", 0),
            count("candidatesTokenCount", 0) + count("thoughtsTokenCount", 0),
        ),
        wanted_back=[part for part in parts if part.keys() - {"text", "thought"}],
    )


def read_chat(events: list[Json]) -> Expected:
    deltas = [c.get("delta") or c.get("message") or {} for e in events for c in e["choices"]]
    usages = (event.get("usage") or event.get("x_groq", {}).get("usage") for event in events)
    usage = list(filter(None, usages))[-1]
    calls: list[list[str]] = []
    for call in (call for delta in deltas for call in delta.get("tool_calls") or ()):
        calls += [[call["id"], call["function"]["name"], ""]] if call.get("id") else []
        calls[-1][2] += call["function"].get("arguments", "")
    details = [each for delta in deltas for each in delta.get("reasoning_details") or ()]
    opaque = [
        {key: each[key]} for each in details for key in ("data", "signature") if each.get(key)
    ]
    thoughts = [delta.get("reasoning_content") or delta.get("reasoning") or "" for delta in deltas]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Expected(
        text="".join(delta.get("content") or "" for delta in deltas),
        thinking="".join(thoughts) or "".join(each.get("text") or "" for each in details),
        calls=[(name, json.loads(arguments)) for _, name, arguments in calls],
        tokens=(usage["prompt_tokens"], cached, usage["completion_tokens"]),
        cost=usage.get("cost"),
        cache_write=(usage.get("prompt_tokens_details") or {}).get("cache_write_tokens") or 0,
        wanted_back=[{"id": id} for id, _, _ in calls] + opaque,
    )


def read_bedrock(events: list[Json]) -> Expected:
    deltas = [event["delta"] for event in events if "delta" in event]
    thoughts = [delta["reasoningContent"] for delta in deltas if "reasoningContent" in delta]
    calls: dict[int, Json] = {}
    for event in events:
        if "start" in event:
            calls[event["contentBlockIndex"]] = event["start"]["toolUse"] | {"input": ""}
        elif "toolUse" in event.get("delta", ()):
            calls[event["contentBlockIndex"]]["input"] += event["delta"]["toolUse"]["input"]
    count = events[-1]["usage"].get
    cached = count("cacheReadInputTokens", 0)
    prompt = count("inputTokens") + cached + count("cacheWriteInputTokens", 0)
    thinking = "".join(each.get("text", "") for each in thoughts)
    signed = [{"text": thinking, **each} for each in thoughts if "signature" in each]
    return Expected(
        text="".join(delta.get("text", "") for delta in deltas),
        thinking=thinking,
        calls=[(call["name"], json.loads(call["input"] or "{}")) for call in calls.values()],
        tokens=(prompt, cached, count("outputTokens")),
        cache_write=count("cacheWriteInputTokens", 0),
        wanted_back=signed + [{"toolUseId": call["toolUseId"]} for call in calls.values()],
    )


READERS = {
    "anthropic-messages": read_anthropic,
    "openai-responses": read_responses,
    "gemini": read_gemini,
    "openai-chat": read_chat,
    "bedrock-converse": read_bedrock,
}


def bedrock_stream(reply: Json) -> bytes:
    """A whole Converse reply as the binary stream that the same call gives when streamed."""
    events: list[tuple[str, Json]] = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(reply["output"]["message"]["content"]):
        thought = block.get("reasoningContent", {}).get("reasoningText", {})
        deltas = [
            {"reasoningContent": {k: thought[k]}} for k in ("text", "signature") if k in thought
        ]
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {key: use[key] for key in ("toolUseId", "name")}}
            events.append(("contentBlockStart", {"start": start, **at}))
            deltas = [{"toolUse": {"input": json.dumps(use["input"])}}]
        events += [("contentBlockDelta", {"delta": delta, **at}) for delta in deltas or [block]]
        events.append(("contentBlockStop", at))
    events.append(("messageStop", {"stopReason": reply["stopReason"]}))
    events.append(("metadata", {"usage": reply["usage"], "metrics": reply["metrics"]}))
    stream = b""
    for kind, event in events:
        names = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in names.items()
        )
        payload = json.dumps(event).encode()
        frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        stream += frame + struct.pack(">I", zlib.crc32(frame))
    return stream


def body_of(protocol: str, response: Json) -> tuple[bytes, str]:
    body = response["body"]
    if response.get("body_encoding") == "base64":
        return base64.b64decode(body), response["content_type"]
    if protocol == "bedrock-converse" and response["status"] == 200:
        return bedrock_stream(body), "application/vnd.amazon.eventstream"
    return (body if isinstance(body, str) else json.dumps(body)).encode(), response["content_type"]


def events_in(body: bytes, content_type: str) -> Iterator[Json]:
    if "json" in content_type:
        yield json.loads(body)
    elif "amazon" in content_type:
        while body:
            size, header_size = struct.unpack(">II", body[:8])
            yield json.loads(body[12 + header_size : size - 4])
            body = body[size:]
    else:
        yield from map(json.loads, re.findall(rb"^data: ?(\{.*)", body, re.MULTILINE))


def config_for(protocol: str, request: Json, url: str) -> AgentConfig:
    path, name = unquote(request["path"]), request["body"].get("model")
    settings: Json = {"api_base": url, "api_key": "recorded", "max_retries": 0}
    settings["temperature"] = None  # Or a recorded complaint about one would be retried without it.
    if protocol == "bedrock-converse":
        return AgentConfig(model=f"bedrock/{path.split('/')[2]}", **settings)
    if protocol == "gemini":
        name = path.rpartition("/")[2].partition(":")[0]
        if "/projects/" not in path:
            return AgentConfig(model=f"gemini/{name}", **settings)
        place = {"vertex_project": "example", "vertex_location": "global"}
        return AgentConfig(model=f"vertex_ai/{name}", model_params=place, **settings)
    if protocol == "anthropic-messages":
        return AgentConfig(model=f"anthropic/{name}", **settings)
    if protocol == "openai-responses":
        return AgentConfig(model=get_model("openai", name, api="openai-responses"), **settings)
    host = next((host for start, host in CHAT_HOSTS.items() if path.startswith(start)), "openai")
    host = "mistral" if name.startswith("mistral") else host
    return AgentConfig(model=f"{host}/{name}", transport="direct", **settings)


class AnyTool(AgentTool):
    async def execute(self, *_: Any, **__: Any) -> AgentToolResult:
        return AgentToolResult(content=[TextContent(text="done")])


def objects_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects_in(item)


def holds(sent: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(sent, dict):
        return all(value in (None, []) or holds(sent.get(k), value) for k, value in wanted.items())
    if isinstance(wanted, list) and isinstance(sent, list):
        return len(sent) == len(wanted) and all(map(holds, sent, wanted))
    return bool(sent == wanted)


def listed_cost(reply: AssistantMessage, expected: Expected) -> float | None:
    """From LiteLLM's own table, which Cyclops's is made from."""
    import litellm

    def row_of(name: str) -> Json:
        table = litellm.model_cost
        bare = table.get(name, {})
        is_own = bare.get("litellm_provider", "").startswith(reply.provider)
        return dict(table.get(f"{reply.provider}/{name}") or (bare if is_own else {}))

    row, (prompt, cached, output) = row_of(reply.model), expected.tokens
    search = row.get("search_context_cost_per_query", {}).get("search_context_size_medium")
    if "input_cost_per_token" not in row or (expected.searches and search is None):
        return None
    total = expected.fees + expected.searches * (search or 0)
    for step in expected.advisors:
        total += step["input_tokens"] * row_of(step["model"])["input_cost_per_token"]
        total += step["output_tokens"] * row_of(step["model"])["output_cost_per_token"]
        prompt, output = prompt - step["input_tokens"], output - step["output_tokens"]
    counts = {
        "input_cost_per_token": prompt - cached - expected.cache_write - expected.audio_in,
        "input_cost_per_audio_token": expected.audio_in,
        "cache_read_input_token_cost": cached,
        "cache_creation_input_token_cost": expected.cache_write,
        "output_cost_per_token": output,
    }
    usual = row["input_cost_per_token" + expected.tier]
    return float(total + sum(n * row.get(key + expected.tier, usual) for key, n in counts.items()))


def differences(reply: AssistantMessage, expected: Expected, next_request: Json) -> Iterator[str]:
    usage = reply.usage
    thinking = "".join(block.thinking for block in reply.content if block.type == "thinking")
    prompt = usage.input + usage.cache_read + usage.cache_write
    pairs = {
        "error": (reply.error_message, None),
        # Cyclops puts a blank line between the parts of a summary, and between passages.
        "text": (reply.text.replace("\n\n", ""), expected.text.replace("\n\n", "")),
        "thinking": (thinking.replace("\n\n", ""), expected.thinking.replace("\n\n", "")),
        "calls": ([(call.name, call.arguments) for call in reply.tool_calls], expected.calls),
        "tokens": ((prompt, usage.cache_read, usage.output), expected.tokens),
    }
    cost = listed_cost(reply, expected) if expected.cost is None else expected.cost
    pairs["cost"] = usage.cost and round(usage.cost.total, 10), cost and round(cost, 10)
    for name, (found, wanted) in pairs.items():
        if found != wanted:
            yield f"{name}: {found!r:.300}, but the recording has {wanted!r:.300}"
    sent = objects_in(next_request)
    for part in expected.wanted_back:
        if not any(holds(each, part) for each in sent):
            yield f"the next request lacks, or has out of order: {json.dumps(part):.300}"
            return


async def replay(recording: Json) -> list[str]:
    protocol, exchanges = recording["protocol"], recording["exchanges"]
    responses = [exchange["response"] for exchange in exchanges]
    bodies = [body_of(protocol, response) for response in responses]
    expected = [
        READERS[protocol](list(events_in(*body))) if response["status"] == 200 else None
        for response, body in zip(responses, bodies, strict=True)
    ]
    call_ids: set[str] = set()
    for part in (part for each in expected if each for part in each.wanted_back):
        if part.get("call_id") in call_ids:
            del part["call_id"]  # Cyclops replaces an id that a server has given out twice.
        call_ids |= {part["call_id"]} if "call_id" in part else set()
    requests: list[Json] = []

    async def answer(request: web.BaseRequest) -> web.Response:
        requests.append(json.loads(await request.content.read()))
        if len(requests) > len(bodies):
            return web.json_response({"error": {"message": "The recording ends."}}, status=402)
        (body, kind), status = bodies[len(requests) - 1], responses[len(requests) - 1]["status"]
        return web.Response(body=body, status=status, headers={"content-type": kind})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    names = {name for each in expected if each for name, _ in each.calls}
    names -= set(re.findall(r"undeclared function: (\w+)", json.dumps(responses)))
    tools = [AnyTool(name=name, label=name, description=name, parameters={}) for name in names]
    agent = Agent(config_for(protocol, exchanges[0]["request"], url), tools)
    for _ in range(len(exchanges) + 1):
        if len(requests) <= len(exchanges):
            await agent.prompt("Go on.")
    await runner.cleanup()

    replies = [each for each in agent.state.messages if isinstance(each, AssistantMessage)]
    if len(requests) <= len(exchanges):
        return [f"only {len(requests)} requests were made: {agent.state.error_message}"]
    found = []
    for index, (reply, wanted) in enumerate(zip(replies, expected, strict=False)):
        if wanted:
            found += [f"{index + 1}: {d}" for d in differences(reply, wanted, requests[index + 1])]
            continue
        error = responses[index]["body"].get("error", responses[index]["body"])
        cause = (error.get("metadata") or {}).get("raw") or error["message"]
        if cause.rstrip(".")[:60] not in (reply.error_message or ""):
            found.append(f"{index + 1}: the error {reply.error_message!r} lacks {cause!r}")
    return found


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.rglob("*.json"))
    if not paths:
        parser.error("the folder has no .json file")
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    failed = 0
    for path in paths:
        found = await replay(json.loads(path.read_bytes()))
        failed += bool(found)
        print("DIFFERS" if found else "ok     ", path.parent.name, path.stem, flush=True)
        for line in found:
            print(f"    {line}")
    print(f"{len(paths) - failed} of {len(paths)} recordings pass.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
