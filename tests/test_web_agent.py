"""An agent uses the web pack. The only page fetched is served by the test, on loopback."""

import functools
import json
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpcore
import pytest

from cyclops import Agent
from cyclops.tools.web import web_fetch_tool
from support.model_server import calls


@pytest.fixture
def page(tmp_path):
    (tmp_path / "index.html").write_text("<p>High tide is at six.</p>")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


@pytest.fixture
def public_page(page, monkeypatch):
    """The same page under a name that seems public. Every dial goes to the test's own site."""
    port, connect = httpcore.URL(page).port, httpcore.AnyIOBackend.connect_tcp

    def resolve(host, port, *_, **__):
        address = {"tides.test": "93.184.216.34", "127.0.0.1": host}[host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(
        httpcore.AnyIOBackend, "connect_tcp", lambda self, *_: connect(self, "127.0.0.1", port)
    )
    return "http://tides.test/"


def last_result(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_the_pack_works_by_name_and_taints_the_conversation(server, public_page):
    server.script(calls(("web_fetch", {"url": public_page})), "At six.")
    agent = Agent(server.config(), ["web"])
    assert agent.run("When is high tide?") == "At six."
    assert json.loads(last_result(server))["body"] == "High tide is at six."
    assert agent.state.taint == {"web_fetch"}


def test_the_model_reads_the_guards_refusal(server, page):
    server.script(calls(("web_fetch", {"url": page})), "I may not.")
    Agent(server.config(), ["web_fetch"]).run("Read it.")
    assert "not a public address" in last_result(server)


@pytest.mark.parametrize(("hosts", "fetched"), [(None, False), (["127.0.0.1"], True)])
def test_once_tainted_only_a_fetch_with_listed_hosts_goes_on(server, page, hosts, fetched):
    server.script(*(calls(("web_fetch", {"url": page})) for _ in range(2)), "Done.")
    fetch = web_fetch_tool(allowed_hosts=hosts, allow_private_hosts=["127.0.0.1/32"])
    Agent(server.config(taint_policy="block"), [fetch]).run("Read it twice.")
    assert ("High tide" in last_result(server)) is fetched


@pytest.mark.parametrize("variable", [None, "BRAVE_API_KEY", "TAVILY_API_KEY"])
def test_the_pack_has_search_when_a_key_is_set(server, monkeypatch, variable):
    for name in ("BRAVE_API_KEY", "TAVILY_API_KEY"):
        monkeypatch.setenv(name, "key-51c0ffee77" if name == variable else "")
    server.script("Hello.")
    Agent(server.config(), ["web"]).run("Hi")
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert offered == {"web_fetch", "html_to_markdown"} | ({"web_search"} if variable else set())
