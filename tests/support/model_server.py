"""A scripted model on loopback. Like real providers, it refuses an invalid conversation.

server.script(calls(("add", {"a": 1, "b": 2})), "It is 3.")
Agent(server.config(), [add]).run("1 + 2?")
"""

import contextlib
import itertools
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
STALL = object()
_ids = itertools.count()


@dataclass
class Reply:
    """`parts` are sent one by one: dicts as events, bytes as they are. STALL goes silent."""

    parts: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {
        "id": "r1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }


def stream(*chunks, finish="stop", usage=USAGE):
    counted = [chunk() | {"choices": [], "usage": usage}] if usage else []
    return Reply([*chunks, chunk(finish), *counted, b"data: [DONE]\n\n"])


def say(*pieces, **ending):
    return stream(*(chunk(content=piece) for piece in pieces), **ending)


def call_delta(name, arguments, **fields):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def calls(*wanted, text=None, finish="tool_calls", **ending):
    """Each of `wanted` is a name and its arguments, as a dict or as raw text."""
    deltas = [
        call_delta(
            name, args if isinstance(args, str) else json.dumps(args), index=i, id=f"c{next(_ids)}"
        )
        for i, (name, args) in enumerate(wanted)
    ]
    said = [chunk(content=text)] if text else []
    return stream(*said, *(chunk(tool_calls=[delta]) for delta in deltas), finish=finish, **ending)


def error(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return Reply([body], status, {"content-type": "application/json", **(headers or {})})


def problem_in(messages):
    """Why a provider would refuse these chat messages, or None."""
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return "a tool result has no call"
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        made = message.get("tool_calls") or []
        if message["role"] == "assistant" and not (made or message.get("content")):
            return "an assistant message is empty"
        unanswered = [call["id"] for call in made]
        if len(set(unanswered)) < len(made) or "" in unanswered:
            return "tool call ids are blank or repeated"
        for call in made:
            json.loads(call["function"]["arguments"])
    return "a tool call has no result" if unanswered else None


class ModelServer(ThreadingHTTPServer):
    """A scripted reply is text, a `Reply`, or a function of the request that returns one."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests, self.headers, self.paths = deque(), [], [], []
        self.default = error(400, "The script has no more replies")
        self.stalled, self.closing = threading.Event(), threading.Event()

    def script(self, *replies):
        self.replies.extend(replies)

    def config(self, **settings):
        from cyclops.core import AgentConfig

        return AgentConfig(
            **{"model": "openai/m", "api_base": self.url, "api_key": "x", **settings}
        )

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server
        server.last_body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(server.last_body)
        server.requests.append(request)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        if self.path.endswith("/chat/completions") and (problem := problem_in(request["messages"])):
            reply = error(400, problem)
        else:
            reply = server.replies.popleft() if server.replies else server.default
        reply = reply(request) if callable(reply) else reply
        reply = say(reply) if isinstance(reply, str) else reply
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in reply.parts:
            if part is STALL:
                server.stalled.set()
                server.closing.wait()
                continue
            data = part if isinstance(part, bytes) else f"data: {json.dumps(part)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
