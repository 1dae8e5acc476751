"""An MCP server without an SDK, so that it starts at once and can misbehave to order."""

import json
import os
import signal
import subprocess
import sys
import time

QUIRKS = sys.argv[1:]
ANYTHING = {"type": "object"}
SCHEMAS = dict.fromkeys(["reply", "echo", "about", "hang", "crash", "slow", "raw"], ANYTHING)
SCHEMAS["add"] = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/small"}, "b": {"$ref": "#/$defs/small"}},
    "required": ["a", "b"],
    "$defs": {"small": {"type": "integer", "maximum": 99}},
}
SCHEMAS["spell"] = {"type": "object", "properties": {"word": {"pattern": r"^\p{L}+$"}}}
HINTS = {"readOnlyHint": True, "openWorldHint": False, "idempotentHint": True}
if "lookup" in QUIRKS:
    SCHEMAS["lookup"] = {"type": "object", "properties": {"domain": {"type": "string"}}}
if "odd" in QUIRKS:
    SCHEMAS |= {"bare": {}, "listy": {"type": "array"}, "grow": ANYTHING, "huge": ANYTHING}
children, cancelled, hanging, visits = [], [], [], []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def call(request_id, name, arguments, meta):
    if name == "reply":
        return arguments
    if name == "add":
        return text(arguments["a"] + arguments["b"])
    if name == "about":
        pids = [os.getpid(), *(child.pid for child in children)]
        facts = {"pids": pids, "env": dict(os.environ), "cwd": os.getcwd(), "args": QUIRKS}  # noqa: PTH109
        return text(facts | {"cancelled": cancelled, "hanging": hanging})
    if name == "hang":
        return hanging.append(request_id)
    if name == "crash":
        print("out of cheese", os.environ.get("KEY", ""), file=sys.stderr, flush=True)
        os._exit(3)
    if name == "slow":
        for step in range(arguments["steps"]):
            report = {"progressToken": meta["progressToken"], "progress": step + 1, "total": 9}
            send(method="notifications/progress", params=report)
            time.sleep(arguments.get("pause", 0))
        return text("done")
    if name == "raw":
        line = arguments["line"].replace("ID", str(request_id)) * arguments.get("times", 1)
        return print(line, flush=True)
    if name == "grow":
        SCHEMAS.update(arguments)
        send(method="notifications/tools/list_changed")
        return text("grown")
    if name == "echo" and arguments.get("after_visit") and not visits:
        visits.append(True)
        page = {
            "mode": "url",
            "elicitationId": "1",
            "url": "https://example.com/a",
            "message": "Go",
        }
        error = {"code": -32042, "message": "Visit first.", "data": {"elicitations": [page]}}
        return send(id=request_id, error=error)
    if name == "huge":
        return text("x" * 2**26)
    if name in SCHEMAS:
        return text(arguments)
    return send(id=request_id, error={"code": -32602, "message": f"Unknown tool: {name}"})


def page(cursor):
    start = 4 if cursor == "" and "blank" in QUIRKS else int(cursor or 0)
    tools = [
        {"name": name, "description": f"Does {name}.", "inputSchema": schema, "annotations": HINTS}
        for name, schema in list(SCHEMAS.items())[start : start + 4]
    ]
    if "tasks" in QUIRKS and not start:
        tools[0]["execution"] = {"taskSupport": "required"}
    if ("blank" in QUIRKS and not start) or ("blank-end" in QUIRKS and start == 8):
        return {"tools": tools, "nextCursor": ""}
    following = 4 if "endless" in QUIRKS else start + 4
    return {"tools": tools} | ({"nextCursor": str(following)} if following < len(SCHEMAS) else {})


def answer(method, request_id, params):
    if method == "initialize" and "modern" not in QUIRKS:
        version = "1999-01-01" if "ancient" in QUIRKS else "2025-06-18"
        version = "2025-11-25" if "tasks" in QUIRKS else version
        info = {"name": "raw", "version": "1"}
        hello = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
        return hello | ({"instructions": "Echo before you add."} if "odd" in QUIRKS else {})
    if method == "server/discover":
        assert "modern" in QUIRKS, "an older server may die of a method that it does not know"
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list" and "torn" in QUIRKS and params.get("cursor"):
        return send(id=request_id, error={"code": -32603, "message": "The page is torn"})
    if method == "tools/list" and "toolless" not in QUIRKS:
        return page(params.get("cursor"))
    if method == "tools/call":
        return call(request_id, params["name"], params["arguments"], params.get("_meta"))
    return send(id=request_id, error={"code": -32601, "message": "Method not found"})


if "stubborn" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "parent" in QUIRKS:
    children.append(subprocess.Popen(["sleep", "100"]))
if "noisy" in QUIRKS:
    print("Server v1 is starting...", flush=True)
    print("chatter\n" * 100_000, file=sys.stderr, flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "notifications/cancelled":
        cancelled.append(message["params"]["requestId"])
    elif "id" in message:
        result = answer(message["method"], message["id"], message.get("params", {}))
        modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if result is not None:
            send(id=message["id"], result=result | (modern if "modern" in QUIRKS else {}))
if "stubborn" in QUIRKS:
    time.sleep(100)
