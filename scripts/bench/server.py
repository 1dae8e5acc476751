"""A scripted model server on loopback. It speaks one wire and refuses other paths.

The model name is the script. ``bench-t9-n1-d0`` means: call ``add`` until the
request holds 9 tool results, then answer in 1 text delta, waiting 0 ms before
each response. The server keeps no state. It prints its port, then serves.

Usage: server.py [WIRE]
"""

import asyncio
import contextlib
import json
import re
import sys
import time
from functools import cache, partial

from wires import WIRES, Ask, Call, Json, Wire

SCRIPT = re.compile(r"bench-t(\d+)-n(\d+)-d(\d+)")
LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def whole(status: bytes, payload: Json) -> bytes:
    body = json.dumps(payload).encode()
    head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d"
    return head % (status, len(body)) + b"\r\n\r\n" + body


@cache
def render(wire: Wire, ask: Ask) -> bytes:
    """The whole HTTP response."""
    calls, count, _ = map(int, SCRIPT.findall(ask.model)[0])
    words = [f"w{i % 100:02} " for i in range(count - 1)] + ["done"]
    call = None
    if ask.done < calls:
        call = Call("add", {"a": ask.done, "b": 1})
    elif ask.by_tool:
        call = Call("final_answer", {"answer": "".join(words)})
    answer = wire.write(ask, words, call)
    if isinstance(answer, dict):
        return whole(b"200 OK", answer)
    frames = [event if isinstance(event, bytes) else event.encode() for event in answer]
    return SSE_HEAD + b"".join(b"%x\r\n%s\r\n" % (len(f), f) for f in [*frames, b""])


async def respond(wire: Wire, head: bytes, body: bytes) -> bytes:
    path = head.split(b" ", 2)[1].decode()
    if path.startswith("/token"):  # In place of Google's and Azure's sign-in services.
        expiry = {"expires_in": 86_400, "expires_on": int(time.time()) + 86_400}
        return whole(b"200 OK", {"access_token": "signed-in", "token_type": "Bearer", **expiry})
    if wire.authorization not in head:
        return whole(b"401 Unauthorized", {"error": {"message": "not signed in"}})
    if not re.fullmatch(wire.path, path):
        return whole(b"404 Not Found", {"error": {"message": f"wrong wire: {path}"}})
    try:
        ask = wire.read(path, json.loads(body))
        delay = int(SCRIPT.findall(ask.model)[0][2])
        response = render(wire, ask)
    except (ValueError, LookupError, TypeError) as error:
        return whole(b"400 Bad Request", {"error": {"message": repr(error)}})
    if delay:
        await asyncio.sleep(delay / 1000)
    return response


async def serve(wire: Wire, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer one keep-alive connection. asyncio sets TCP_NODELAY on it."""
    gone = (asyncio.IncompleteReadError, ConnectionError)
    with contextlib.closing(writer), contextlib.suppress(*gone):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            writer.write(await respond(wire, head, body))
            await writer.drain()


async def main(wire: str = "chat") -> None:
    handler = partial(serve, WIRES[wire])
    server = await asyncio.start_server(handler, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
