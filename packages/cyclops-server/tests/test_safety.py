import base64
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cyclops.core import Agent
from cyclops.memory import open_store
from cyclops.server import create_app
from cyclops.toolkit import ToolError, tool
from support.model_server import STALL, Reply, calls, error

JSON = {"content-type": "application/json"}
POSTS = ["/ag-ui", "/ai-sdk", "/api/inbox/x"]
POSTS += [f"/api/conversations/t/{action}" for action in ("messages", "steer", "fork")]


def test_every_route_needs_a_user(serve):
    nobody = serve()("")
    for path in "/", "/api/inbox", "/api/conversations", "/api/conversations/t/events", "/ai-sdk/t":
        assert nobody.get(path).status_code == 401
    assert {nobody.post(path, json={}).status_code for path in POSTS} == {401}


def test_another_sites_page_is_refused(ana, server):
    server.script("Hello.")
    for origin in "https://evil.example", "null", "http://127.0.0.1:1", "":
        assert (
            ana.post("/ag-ui", json=ana.body("Hi"), headers={"origin": origin}).status_code == 403
        )
    for path in [*POSTS, "/api/conversations/t/stop"]:
        assert (
            ana.post(path, content="{}", headers={"content-type": "text/plain"}).status_code == 415
        )
    downgraded = {"origin": ana.url, "x-forwarded-proto": "https"}
    assert ana.post("/ag-ui", json=ana.body("Hi"), headers=downgraded).status_code == 403
    proxied = {"origin": "https://shop.example", "x-forwarded-host": "shop.example"}
    for headers in {"origin": ana.url}, proxied:
        assert ana.post("/ag-ui", json=ana.body("Hi"), headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("host", "peer", "status"),
    [
        ("localhost:8000", "127.0.0.1", 200),
        ("[::1]:8000", "::1", 200),
        ("evil.example", "127.0.0.1", 403),
        ("localhost.evil.example", "127.0.0.1", 403),
        ("localhost", "192.0.2.7", 403),
    ],
)
async def test_with_no_sign_in_only_this_machine_is_served(shop, host, peer, status):
    app = create_app(shop.make_agent, open_store("sqlite:///:memory:"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(peer, 1))) as client:
        reply = await client.get("http://localhost/", headers={"host": host})
    assert reply.status_code == status
    assert "default-src 'none'" in reply.headers["content-security-policy"]


def test_a_malformed_body_gets_its_cause_and_a_large_one_413(ana):
    for path in POSTS:
        for body in b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"a": NaN}':
            assert ana.post(path, content=body, headers=JSON).status_code == 400, (path, body)
    for body, cause in [
        ({"messages": []}, "threadId: Field required"),
        (ana.body({"id": 1, "role": "user"}), "messages.0.id"),
        (ana.body(" "), "empty"),
        (ana.body("Hi", thread="../x"), "1 to 200"),
        (ana.body("Hi", tools=[{"name": "a b"}]), "tools.0.name"),
        (ana.body("Hi", tools=[{"name": "a", "parameters": {"anyOf": 5}}]), "no JSON Schema"),
    ]:
        reply = ana.post("/ag-ui", json=body)
        assert reply.status_code == 400 and cause in reply.json()["error"]
    for path in "/api/inbox?after=x", "/api/conversations?after=%00":
        assert ana.get(path).status_code == 400
    for content in b" " * (2**25 + 1), iter([b" " * 2**20] * 33):
        assert ana.post("/ag-ui", content=content, headers=JSON).status_code == 413


def test_odd_characters_are_saved_on_both_databases(serve, store_url, server):
    ana, server.default = serve(store_url)("ana"), "Hi."
    body = rb'{"id": "m", "text": "a\u0000b \ud800 \ud83d\ude00"}'
    assert ana.post("/api/conversations/t/messages", content=body, headers=JSON).status_code == 202
    assert ana.settled()["count"] == 2
    assert ana.get("/api/conversations").json()["conversations"][0]["title"].endswith("😀")


def test_no_reply_holds_a_key_or_a_traceback(serve, shop, server, caplog):
    def fail(*_):
        raise KeyError("hunter2")

    ana, key = serve()("ana"), "sk-secret-1234567890"
    shop.settings["api_key"] = key
    server.script(error(401, f"Bad key {key}"))
    replies = [ana.run("One")]
    assert "Tell whoever runs this site" in replies[0][-1]["message"]
    shop.settings["transform_context"] = fail
    replies += [ana.run("Two"), ana.run("Two"), ana.settled(), ana.run(), ana.get("/ai-sdk/t").text]
    replies += [
        ana.get("/api/conversations/t/timeline").text,
        serve(identify=fail)("a").get("/").text,
    ]
    for shop.make_agent in fail, lambda session, user: Agent():
        replies.append(serve()("bo").post("/ag-ui", json=ana.body("Hi")).text)
        assert "went wrong on our side" in replies[-1]
    assert not any(secret in str(replies) for secret in (key, "hunter2", "Traceback"))
    assert "Bad key" in caplog.text and key not in caplog.text
    assert "hunter2" in caplog.text and "session=session" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        f"[a]: https://example.com/{'x' * 5000}\n\n{'[a] ' * 1000}",
        f"{'|a' * 250}\n{'|-' * 250}\n" + "b\n" * 250,
    ],
    ids=["references", "padded rows"],
)
def test_markdown_that_would_swell_is_shown_as_text(ana, server, text):
    server.script(text)
    ana.run("Hi")
    assert ana.settled()["messages"][-1]["html"] == f"<pre>{text}</pre>"


def test_only_a_tool_errors_text_reaches_a_browser(serve, shop, server):
    @tool
    def look_up(is_bug: bool) -> str:
        raise OSError("db.internal is down") if is_bug else ToolError("No such order.")

    shop.tools.append(look_up)
    server.script(calls(("look_up", {"is_bug": True}), ("look_up", {"is_bug": False})), "Sorry.")
    ann = serve()("ann")
    for shown in (ann.run("Go."), ann.run("Go."), ann.settled()):
        assert "No such order." in str(shown) and "db.internal" not in str(shown)
    assert "db.internal" in str(server.requests)


def test_a_wrong_method_is_told_the_right_ones(ana):
    reply = ana.put("/api/inbox/x")
    assert (reply.status_code, reply.headers["allow"]) == (405, "GET, HEAD, POST")


def test_long_lists_are_refused_before_their_items_are_read(ana):
    for path, body, cause in [
        ("/api/conversations/t/messages", {"id": "m", "files": [{}] * 2_000_000}, "100,000 values"),
        ("/api/conversations/t/messages", {"id": "m", "files": [{}] * 21}, "at most 20 items"),
        ("/ag-ui", {"threadId": "t", "messages": [0] * 10_001}, "at most 10,000 items"),
        ("/ag-ui", ana.body(*map(str, range(4000))), "at most 50 new messages"),
        (
            "/ai-sdk",
            {"id": "t", "messages": [{"id": "m", "role": "user", "parts": [0] * 2001}]},
            "2,000",
        ),
    ]:
        reply = ana.post(path, json=body)
        assert reply.status_code == 400 and cause in reply.text
    assert ana.act("messages", id="m", text='{"a", ' * 200_000).status_code == 202


def test_a_user_has_limits_on_runs_and_requests_that_bind_no_other(serve, server, shop):
    as_user = serve(max_runs_per_user=2, max_requests_per_minute=20, two=False)
    ana, server.default = as_user("ana"), Reply([STALL])
    with ThreadPoolExecutor(6) as pool:
        sent = pool.map(lambda n: ana.act("messages", f"t{n}", id="m", text="Go"), range(6))
        assert sorted(reply.status_code for reply in sent) == [202] * 2 + [429] * 4
    assert [ana.get("/api/inbox").status_code for _ in range(15)] == [200] * 14 + [429]
    assert ana.get("/api/inbox").headers["retry-after"] == "60"
    assert as_user("bo").act("messages", id="m", text="Go").status_code == 202


def test_a_file_opens_for_its_owner_and_never_as_a_page(serve, server):
    as_user, server.default = serve(), "Seen."
    page = base64.b64encode(b"<script>alert(1)</script>").decode()
    files = [{"name": 'a"\n.html', "mimeType": "text/html", "data": page}]
    as_user("ana").act("messages", id="m", text="Look", files=files)
    path = f"/api/conversations/t/files/{as_user('ana').settled()['messages'][0]['id']}"
    opened = as_user("ana").get(f"{path}/0")
    assert opened.text.startswith("<script>") and opened.headers["content-type"].startswith(
        "text/plain"
    )
    assert (
        as_user("bo").get(f"{path}/0").status_code
        == as_user("ana").get(f"{path}/1").status_code
        == 404
    )
