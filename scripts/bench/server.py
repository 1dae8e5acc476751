"""A scripted OpenAI-compatible Chat Completions server on loopback.

The model name is the script. ``bench-t9-n1-d0`` means: call ``add`` until the
request holds 9 tool results, then answer in 1 text delta, waiting 0 ms before
each response. The server keeps no state. It prints its port, then serves.
"""

import asyncio
import contextlib
import json
import re
import resource
from functools import cache
from typing import Any

Json = dict[str, Any]

SCRIPT = re.compile(r"bench-t(\d+)-n(\d+)-d(\d+)")
LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def whole(status: bytes, payload: Json) -> bytes:
    body = json.dumps(payload).encode()
    head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d"
    return head % (status, len(body)) + b"\r\n\r\n" + body


def is_tool_result(message: Json) -> bool:
    """smolagents sends tool results as user messages; everyone else uses "tool"."""
    if message["role"] == "user":
        return "Observation:" in str(message["content"])
    return bool(message["role"] == "tool")


@cache
def render(model: str, done: int, stream: bool, usage: bool, by_tool: bool) -> bytes:
    """The whole HTTP response to a request that holds `done` tool results."""
    calls, count, _ = map(int, SCRIPT.findall(model)[0])
    words = [f"w{i % 100:02} " for i in range(count - 1)] + ["done"]
    message: Json = {"role": "assistant", "content": "".join(words)}
    deltas: list[Json] = [{"content": word} for word in words]
    finish = "stop"
    if done < calls or by_tool:
        name = "add" if done < calls else "final_answer"
        args = {"a": done, "b": 1} if done < calls else {"answer": message["content"]}
        function = {"name": name, "arguments": json.dumps(args)}
        call = {"id": f"call_{done}", "type": "function", "function": function}
        message.update(content=None, tool_calls=[call])
        deltas, finish = [{"tool_calls": [{"index": 0, **call}]}], "tool_calls"

    base: Json = {"id": f"chatcmpl-{done}", "created": 1700000000, "model": model}
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        base.update(object="chat.completion", choices=[choice], usage=USAGE)
        return whole(b"200 OK", base)

    base["object"] = "chat.completion.chunk"
    deltas[0]["role"] = "assistant"
    choices = [{"index": 0, "delta": d, "finish_reason": None} for d in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    events = [json.dumps({**base, "choices": [choice]}) for choice in choices]
    if usage:
        events.append(json.dumps({**base, "choices": [], "usage": USAGE}))
    frames = [f"data: {event}\n\n".encode() for event in [*events, "[DONE]"]]
    return SSE_HEAD + b"".join(b"%x\r\n%s\r\n" % (len(f), f) for f in [*frames, b""])


async def respond(body: bytes) -> bytes:
    try:
        request = json.loads(body)
        delay = int(SCRIPT.findall(request["model"])[0][2])
        tools = request.get("tools") or []
        response = render(
            request["model"],
            sum(map(is_tool_result, request["messages"])),
            bool(request.get("stream")),
            bool((request.get("stream_options") or {}).get("include_usage")),
            any(tool["function"]["name"] == "final_answer" for tool in tools),
        )
    except (ValueError, LookupError, TypeError) as error:
        return whole(b"400 Bad Request", {"error": {"message": repr(error)}})
    if delay:
        await asyncio.sleep(delay / 1000)
    return response


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer one keep-alive connection. asyncio sets TCP_NODELAY on it."""
    gone = (asyncio.IncompleteReadError, ConnectionError)
    with contextlib.closing(writer), contextlib.suppress(*gone):
        while True:
            length = LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
            body = await reader.readexactly(int(length[1]) if length else 0)
            writer.write(await respond(body))
            await writer.drain()


async def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=8192)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
