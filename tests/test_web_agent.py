"""An agent uses the web pack. The only page fetched is served by the test, on loopback."""

import functools
import json
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpcore
import pytest

from cyclops import Agent, AgentConfig
from cyclops.core import UserMessage
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.tools.sandbox import code_tool
from cyclops.tools.web import SearchResult, http_request_tool, web_fetch_tool, web_search_tool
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


class Engine:
    """A search provider that finds two pages, and answers a URL with that URL."""

    name = "engine"

    def __init__(self, site):
        self.site = site

    async def search(self, query, max_results):
        urls = [query] if "://" in query else [f"{self.site}{n}.html" for n in (1, 2)]
        return [SearchResult("Tides", url, f"Also see {self.site}planted.html") for url in urls]


@pytest.fixture
def browse(page, tmp_path):
    """Runs a script under the default settings, and gives the URLs that wait for approval."""
    (tmp_path / "1.html").write_text(f'<p>See <a href="3.html">this</a>. {"Tide. " * 50}</p>')
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/index.html").write_text("Tide. " * 50)
    for name in ("2.html", "3.html"):
        (tmp_path / name).write_text("<p>Low tide.</p>")

    async def run(prompt, *replies, wrap=list, **options):
        fetch = web_fetch_tool(allow_private_hosts=["127.0.0.1/32"], **options)
        tools = wrap([web_search_tool(provider=Engine(page)), fetch])
        agent = Agent(AgentConfig(model="test", stream_fn=ScriptedModel(*replies, "Done.")), tools)
        await agent.prompt(prompt)
        assert not [m.text for m in agent.state.messages if getattr(m, "is_error", False)]
        return [call.arguments["url"] for call in agent.state.pending_approvals]

    return run


SEARCH = tool_call("web_search", query="tides")


def fetching(url, **arguments):
    return tool_call("web_fetch", url=url, **arguments)


async def test_searching_and_reading_the_results_needs_no_approval(browse, page):
    assert (
        await browse("Tides?", SEARCH, fetching(f"{page}1.html"), fetching(f"{page}2.html")) == []
    )


async def test_the_users_own_urls_and_the_next_part_of_a_page_pass(browse, page):
    first, rest = fetching(f"{page}folder"), fetching(f"{page}folder/", offset=100)
    assert (
        await browse(f"Read {page}3.html.", first, rest, fetching(f"{page}3.html"), max_chars=100)
        == []
    )


@pytest.mark.parametrize("follow_links", [False, True])
@pytest.mark.parametrize("path", ["1.html?d=secret", "secret", "planted.html"])
async def test_a_composed_url_or_one_from_a_snippet_waits(browse, page, path, follow_links):
    steps = SEARCH, fetching(f"{page}1.html"), fetching(page + path)
    assert await browse("Tides?", *steps, follow_links=follow_links) == [page + path]


async def test_a_search_for_a_composed_url_does_not_make_it_trusted(browse, page):
    url = f"{page}?d=secret"
    assert await browse("Tides?", SEARCH, tool_call("web_search", query=url), fetching(url)) == [
        url
    ]


@pytest.mark.parametrize("extract", [None, "markdown"])
async def test_a_link_on_a_page_waits_unless_links_are_followed(browse, page, extract):
    steps = fetching(f"{page}1.html"), fetching(f"{page}3.html")
    assert await browse("Tides?", *steps, extract=extract) == [f"{page}3.html"]
    assert await browse("Tides?", *steps, extract=extract, follow_links=True) == []


async def test_any_url_on_an_allowed_host_passes(browse, page):
    assert (
        await browse("Tides?", SEARCH, fetching(f"{page}?q=1"), allowed_hosts=["127.0.0.1"]) == []
    )


async def test_what_one_script_has_found_another_may_fetch(browse, page):
    scripts = [
        tool_call("run_code", code="await tools.web_search({query: 'tides'})"),
        tool_call("run_code", code=f"await tools.web_fetch({{url: '{page}2.html'}})"),
        tool_call("run_code", code=f"await tools.web_fetch({{url: '{page}3.html'}})"),
    ]
    waiting = await browse("Tides?", *scripts, wrap=lambda tools: [code_tool(tools)])
    assert waiting == [f"{page}3.html"]


@pytest.mark.parametrize("make_tool", [web_fetch_tool, http_request_tool])
async def test_a_script_gets_the_whole_body_or_an_error(page, tmp_path, make_tool):
    (tmp_path / "fits.json").write_text(json.dumps(list(range(100_000))))
    (tmp_path / "over.json").write_text(json.dumps(list(range(200_000))))
    tool = make_tool(allowed_hosts=["127.0.0.1"], allow_private_hosts=["127.0.0.1/32"])
    code = f"""
        const count = name => tools.{tool.name}({{url: "{page}" + name}})
            .then(reply => JSON.parse(reply.body).length, error => error.message)
        return [await count("fits.json"), await count("over.json")]
    """
    fits, over = await code_tool([tool]).execute(code=code)
    assert fits == 100_000
    assert "status 200, but its reply is over 1,048,576 bytes" in over


async def test_search_results_are_trusted_after_a_restart_and_only_in_their_conversation(
    page, store
):
    tools = [web_search_tool(provider=Engine(page)), web_fetch_tool(allow_private_hosts=True)]

    async def waits(id, prompt, call):
        config = AgentConfig(model="test", stream_fn=ScriptedModel(call, "Done."))
        agent = Agent(config, tools, session=store.session(id))
        await agent.prompt(UserMessage(content=prompt, taint=("mail",)))
        return bool(agent.state.pending_approvals)

    assert not await waits("a", "Search.", SEARCH)
    assert not await waits("a", "Read.", fetching(f"{page}1.html"))
    assert await waits("b", "Read.", fetching(f"{page}1.html"))


@pytest.mark.parametrize(("method", "waits"), [("get", False), ("POST", True)])
async def test_after_taint_only_a_get_request_passes(page, method, waits):
    api = http_request_tool(allowed_hosts=["127.0.0.1"], allow_private_hosts=["127.0.0.1/32"])
    steps = tool_call("http_request", url=page), tool_call("http_request", url=page, method=method)
    agent = Agent(AgentConfig(model="test", stream_fn=ScriptedModel(*steps, "Done.")), [api])
    await agent.prompt("Go.")
    assert bool(agent.state.pending_approvals) is waits


@pytest.mark.parametrize("variable", [None, "BRAVE_API_KEY", "TAVILY_API_KEY"])
def test_the_pack_has_search_when_a_key_is_set(server, monkeypatch, variable):
    for name in ("BRAVE_API_KEY", "TAVILY_API_KEY"):
        monkeypatch.setenv(name, "key-51c0ffee77" if name == variable else "")
    server.script("Hello.")
    Agent(server.config(), ["web"]).run("Hi")
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert offered == {"web_fetch", "html_to_markdown"} | ({"web_search"} if variable else set())
