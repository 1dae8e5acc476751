"""Citations of documents, together with sessions, approvals, taint, sub-agents and scripts."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from cyclops import Agent, ApprovalRequired, FileContent, Middleware, tool
from cyclops.core import RunAborted, TextContent
from cyclops.memory import document_search_tool, open_store
from cyclops.tools.sandbox import code_tool
from support.model_server import calls

HANDBOOK = b"# Holiday\n\nYou get 27 days.\n\n# Wifi\n\nThe password is kestrel."
HOLIDAY, WIFI = (("document_search", {"query": word}) for word in ("holiday", "password"))


@pytest.fixture
def store():
    with open_store("sqlite:///:memory:") as opened:
        yield opened


@pytest.fixture
async def search(store):
    await store.documents().add(FileContent(HANDBOOK, "text/markdown", "handbook.md"))
    return document_search_tool(store.documents(), max_results=1)


@tool(sensitive=True)
def send() -> str:
    return "Sent."


def cited(response):
    return [(source.number, source.heading) for source in response.citations]


@pytest.mark.parametrize(
    ("answer", "numbers"),
    [
        ("Kestrel [2], and 27 days[1][2].", [2, 1]),
        ("Both [1, 2].", [1, 2]),
        ("Both [1-3].", [1, 2]),
        ("【2】 and [^1]", [2, 1]),
        ("Kestrel [2, p. 1].", [2]),
        ("Kestrel【2†L1-L3】", [2]),
        ("Kestrel \\[2\\], 27 \uff3b1\uff3d", [2, 1]),
        ("Invented [3], in [2024], within [0, 1].", []),
        ("Use `days[1]` or\n```\nx[2]\n```", []),
    ],
)
async def test_only_numbers_that_the_tool_gave_are_cited(server, search, answer, numbers):
    server.script(calls(HOLIDAY), calls(WIFI), answer)
    response = await Agent(server.config(), [search]).arun_with_response("?")
    assert [source.number for source in response.citations] == numbers


async def test_calls_of_one_round_give_each_passage_one_number(server, search):
    server.script(calls(HOLIDAY, WIFI, HOLIDAY), "[1] and [2]")
    response = await Agent(server.config(), [search]).arun_with_response("?")
    shown = {
        (passage["number"], passage["heading"])
        for call in response.tool_calls
        for passage in call.result["passages"]
    }
    assert set(cited(response)) == shown and len(shown) == 2


async def test_numbers_last_through_an_approval_and_a_new_agent(server, store, search):
    def agent():
        return Agent(server.config(), [search, send], session=store.session("s"))

    server.script(calls(HOLIDAY), calls(("send", {})), "27 [1]", calls(WIFI), "[1] [2]")
    with pytest.raises(ApprovalRequired) as pause:
        await agent().arun("?")
    await (resumed := agent()).aresume({pause.value.calls[0].id: True})
    (source,) = resumed.state.messages[-1].citations
    assert (source.document_id, source.text) == ("handbook.md", "You get 27 days.")
    assert cited(await agent().arun_with_response("?")) == [(1, "Holiday"), (2, "Wifi")]


async def test_numbers_last_through_a_history_of_chat_dicts(server, search):
    first, second = (Agent(server.config(), [search]) for _ in range(2))
    server.script(calls(HOLIDAY), "27 [1]", calls(WIFI), "[1] [2]")
    await first.arun("?")
    second.messages = json.loads(json.dumps(first.messages))
    assert cited(await second.arun_with_response("?")) == [(1, "Holiday"), (2, "Wifi")]
    assert "sources" not in str(server.requests[-1])


async def test_an_aborted_search_cites_nothing_and_the_next_run_works(server, store, search):
    async def abort(query, passages):
        agent.abort()
        await asyncio.Event().wait()

    stalling = document_search_tool(store.documents(), rerank=abort, name="stalling")
    agent = Agent(server.config(), [search, stalling], session=store.session("s"))
    server.script(calls(("stalling", {"query": "holiday"})), calls(WIFI), "[1] [2]")
    with pytest.raises(RunAborted):
        await agent.arun("?")
    assert cited(await agent.arun_with_response("?")) == [(1, "Wifi")]


async def test_trusted_documents_do_not_taint(server, store, search):
    server.script(calls(HOLIDAY), calls(("send", {})), "Done.")
    agent = Agent(server.config(), [document_search_tool(store.documents(), trusted=True), send])
    assert await agent.arun("?") == "Done." and not agent.state.taint


async def test_a_sub_agents_marks_get_the_callers_numbers(server, search):
    helper = Agent(server.config(), [search]).as_tool(name="helper", description="Helps.")
    ask = calls(("helper", {"task": "Wifi?"}))
    server.script(calls(HOLIDAY), ask, calls(WIFI), "Kestrel [1], since [2024].", "Kestrel [2].")
    response = await Agent(server.config(), [search, helper]).arun_with_response("?")
    assert response.tool_calls[1].result == "Kestrel [2], since (2024)."
    assert cited(response) == [(2, "Wifi")]


async def test_a_search_in_a_script_can_be_cited(server, search):
    script = code_tool([search])
    code = "return await tools.document_search({query: 'password'})"
    server.script(calls((script.name, {"code": code})), "Kestrel [1].")
    assert cited(await Agent(server.config(), [script]).arun_with_response("?")) == [(1, "Wifi")]


async def test_structured_output_cites_in_its_strings_only(server, search):
    class Answer(BaseModel):
        text: str
        days: list[int]

    server.script(calls(HOLIDAY), calls(WIFI), json.dumps({"text": "Kestrel [2]", "days": [1]}))
    agent = Agent(server.config(), [search])
    assert cited(await agent.arun_with_response("?", response_model=Answer)) == [(2, "Wifi")]


async def test_what_a_middleware_redacts_is_in_no_citation_or_session(server, store, search):
    class Redact(Middleware):
        async def wrap_tool_call(self, call, call_next, context):
            result = await call_next(call)
            text = TextContent(text=result.text.replace("kestrel", "***"))
            return result.model_copy(update={"content": [text]})

    server.script(calls(HOLIDAY), calls(WIFI), "[1] [2]")
    session = store.session("s")
    agent = Agent(server.config(middleware=[Redact()]), [search], session=session)
    response = await agent.arun_with_response("?")
    assert [source.text for source in response.citations] == ["You get 27 days.", ""]
    assert "kestrel" not in "".join(await session.read())
