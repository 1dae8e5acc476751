"""The wire formats: how each asks for a turn, and how it answers."""

import json
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]


class Ask(NamedTuple):
    """What the answer to a request depends on. It holds `done` tool results."""

    model: str
    done: int
    stream: bool
    usage: bool = True
    by_tool: bool = False
    is_chat: bool = False  # On Azure, which has two protocols.


class Call(NamedTuple):
    name: str
    args: Json


class Wire(NamedTuple):
    """`write` answers with the call, or else the words: a body or a list of events."""

    path: str
    read: Callable[[str, Json], Ask]
    write: Callable[[Ask, list[str], Call | None], Json | list[str] | list[bytes]]
    authorization: bytes = b""  # What a request's headers must hold.


def named(events: list[tuple[str, Json]]) -> list[str]:
    return [f"event: {k}\ndata: {json.dumps({'type': k, **e})}\n\n" for k, e in events]


def is_tool_result(message: Json) -> bool:
    """smolagents sends tool results as user messages; everyone else uses "tool"."""
    if message["role"] == "user":
        return "Observation:" in str(message["content"])
    return bool(message["role"] == "tool")


def read_chat(_: str, request: Json) -> Ask:
    tools = request.get("tools") or []
    return Ask(
        request["model"],
        sum(map(is_tool_result, request["messages"])),
        bool(request.get("stream")),
        bool((request.get("stream_options") or {}).get("include_usage")),
        any(tool["function"]["name"] == "final_answer" for tool in tools),
    )


def write_chat(ask: Ask, words: list[str], call: Call | None) -> Json | list[str]:
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    message: Json = {"role": "assistant", "content": "".join(words)}
    deltas: list[Json] = [{"content": word} for word in words]
    finish = "stop"
    if call:
        function = {"name": call.name, "arguments": json.dumps(call.args)}
        item = {"id": f"call_{ask.done}", "type": "function", "function": function}
        message.update(content=None, tool_calls=[item])
        deltas, finish = [{"tool_calls": [{"index": 0, **item}]}], "tool_calls"

    base = {"id": f"chatcmpl-{ask.done}", "created": 1700000000, "model": ask.model}
    if not ask.stream:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return base | {"object": "chat.completion", "choices": [choice], "usage": usage}

    base["object"] = "chat.completion.chunk"
    deltas[0]["role"] = "assistant"
    choices = [{"index": 0, "delta": d, "finish_reason": None} for d in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    events = [json.dumps({**base, "choices": [choice]}) for choice in choices]
    if ask.usage:
        events.append(json.dumps({**base, "choices": [], "usage": usage}))
    return [f"data: {event}\n\n" for event in [*events, "[DONE]"]]


def read_anthropic(_: str, request: Json) -> Ask:
    contents = [m["content"] for m in request["messages"]]
    types = [block["type"] for c in contents if isinstance(c, list) for block in c]
    return Ask(request["model"], types.count("tool_result"), bool(request.get("stream")))


def write_anthropic(ask: Ask, words: list[str], call: Call | None) -> Json | list[str]:
    block: Json = {"type": "text", "text": "".join(words)}
    empty = block | {"text": ""}
    deltas = [{"type": "text_delta", "text": word} for word in words]
    if call:
        block = {"type": "tool_use", "id": f"toolu_{ask.done}", "name": call.name}
        empty, block = block | {"input": {}}, block | {"input": call.args}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(call.args)}]

    usage = {"input_tokens": 100, "output_tokens": 10}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    message = {"id": f"msg_{ask.done}", "type": "message", "role": "assistant"}
    message |= {"model": ask.model, "content": [block], **stop, "usage": usage}
    if not ask.stream:
        return message

    message |= {"content": [], "stop_reason": None}
    message |= {"usage": usage | {"output_tokens": 1}}
    return named(
        [
            ("message_start", {"message": message}),
            ("content_block_start", {"index": 0, "content_block": empty}),
            ("ping", {}),
            *(("content_block_delta", {"index": 0, "delta": d}) for d in deltas),
            ("content_block_stop", {"index": 0}),
            ("message_delta", {"delta": stop, "usage": usage}),
            ("message_stop", {}),
        ]
    )


def read_responses(_: str, request: Json) -> Ask:
    items = request["input"] if isinstance(request["input"], list) else []
    done = sum(item.get("type") == "function_call_output" for item in items)
    return Ask(request["model"], done, bool(request.get("stream")))


def write_responses(ask: Ask, words: list[str], call: Call | None) -> Json | list[str]:
    item: Json = {"id": f"{'fc' if call else 'msg'}_{ask.done}", "status": "completed"}
    at: Json = {"item_id": item["id"], "output_index": 0}
    if call:
        arguments = json.dumps(call.args)
        item |= {"type": "function_call", "call_id": f"call_{ask.done}"}
        item |= {"name": call.name, "arguments": arguments}
        empty = item | {"arguments": "", "status": "in_progress"}
        inner = [
            ("function_call_arguments.delta", at | {"delta": arguments}),
            ("function_call_arguments.done", at | {"arguments": arguments}),
        ]
    else:
        text = {"text": "".join(words), "logprobs": []}
        part = {"type": "output_text", "annotations": [], **text}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        empty = item | {"content": [], "status": "in_progress"}
        at["content_index"] = 0
        inner = [
            ("content_part.added", at | {"part": part | {"text": ""}}),
            *(("output_text.delta", at | {"delta": w, "logprobs": []}) for w in words),
            ("output_text.done", at | text),
            ("content_part.done", at | {"part": part}),
        ]

    usage: Json = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    base = {"id": f"resp_{ask.done}", "object": "response", "created_at": 1700000000}
    base |= {"model": ask.model, "error": None, "incomplete_details": None}
    base |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    response = base | {"status": "completed", "output": [item], "usage": usage}
    if not ask.stream:
        return response

    begun = base | {"status": "in_progress", "output": [], "usage": None}
    events = [
        ("created", {"response": begun}),
        ("in_progress", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": empty}),
        *inner,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": response}),
    ]
    numbered = enumerate(events)
    return named([(f"response.{k}", e | {"sequence_number": n}) for n, (k, e) in numbered])


def read_gemini(path: str, request: Json) -> Ask:
    model, method = path.rpartition("/")[2].split(":")
    parts = [part for content in request["contents"] for part in content["parts"]]
    # The API takes a field's name in either spelling, and clients use both.
    done = sum("functionResponse" in p or "function_response" in p for p in parts)
    return Ask(model, done, method.startswith("stream"))


def write_gemini(ask: Ask, words: list[str], call: Call | None) -> Json | list[str]:
    def chunk(part: Json, last: bool) -> Json:
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0}
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 10}
        return {
            "candidates": [candidate | {"finishReason": "STOP"} if last else candidate],
            "usageMetadata": usage | {"totalTokenCount": 110},
            "modelVersion": ask.model,
            "responseId": f"resp_{ask.done}",
        }

    parts: list[Json] = [{"text": w} for w in (words if ask.stream else ["".join(words)])]
    if call:
        parts = [{"functionCall": {"id": f"call_{ask.done}", **call._asdict()}}]
    chunks = [chunk(part, part is parts[-1]) for part in parts]
    return [f"data: {json.dumps(c)}\r\n\r\n" for c in chunks] if ask.stream else chunks[0]


def read_bedrock(path: str, request: Json) -> Ask:
    *_, model, method = path.split("/")
    done = sum("toolResult" in block for each in request["messages"] for block in each["content"])
    return Ask(model, done, method == "converse-stream")


def write_bedrock(ask: Ask, words: list[str], call: Call | None) -> Json | list[bytes]:
    totals = {
        "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
        "metrics": {"latencyMs": 1},
    }
    stop, at = {"stopReason": "tool_use" if call else "end_turn"}, {"contentBlockIndex": 0}
    block: Json = {"text": "".join(words)}
    events = [("contentBlockDelta", {"delta": {"text": word}, **at}) for word in words]
    if call:
        use = {"toolUseId": f"tooluse_{ask.done}", "name": call.name}
        block = {"toolUse": use | {"input": call.args}}
        events = [
            ("contentBlockStart", {"start": {"toolUse": use}, **at}),
            ("contentBlockDelta", {"delta": {"toolUse": {"input": json.dumps(call.args)}}, **at}),
        ]
    if not ask.stream:
        return {"output": {"message": {"role": "assistant", "content": [block]}}} | stop | totals
    ending = [("contentBlockStop", at), ("messageStop", stop), ("metadata", totals)]
    return [
        aws_frame(*each) for each in [("messageStart", {"role": "assistant"}), *events, *ending]
    ]


def aws_frame(kind: str, event: Json) -> bytes:
    names = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    payload = json.dumps(event).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def read_azure(path: str, request: Json) -> Ask:
    if path.endswith("/responses"):
        return read_responses(path, request)
    return read_chat(path, request)._replace(is_chat=True)


def write_azure(ask: Ask, words: list[str], call: Call | None) -> Json | list[str]:
    return (write_chat if ask.is_chat else write_responses)(ask, words, call)


GEMINI_METHOD = r"/models/[\w-]+:(generateContent|streamGenerateContent\?alt=sse)"
WIRES = {
    "chat": Wire(r"/v1/chat/completions", read_chat, write_chat),
    "anthropic": Wire(r"/v1/messages(\?beta=true)?", read_anthropic, write_anthropic),
    "responses": Wire(r"/v1/responses", read_responses, write_responses),
    "gemini": Wire(rf"/v1(beta)?{GEMINI_METHOD}", read_gemini, write_gemini),
    "bedrock": Wire(r"/model/[\w-]+/converse(-stream)?", read_bedrock, write_bedrock, b"AWS4-HMAC"),
    "vertex": Wire(
        rf"/v1(beta1)?/projects/bench/locations/[\w-]+/publishers/google{GEMINI_METHOD}",
        read_gemini,
        write_gemini,
        b"Bearer signed-in",
    ),
    "azure": Wire(
        r"/openai/v1/(responses|chat/completions)", read_azure, write_azure, b"Bearer signed-in"
    ),
}
