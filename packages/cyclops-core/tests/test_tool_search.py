import json

import pytest

from cyclops.core import Agent, ApprovalRequired, ToolSearch
from cyclops.toolkit import Tool
from support.model_server import calls

THINGS = """issue branch commit release label invoice customer refund payment coupon channel
message calendar event contact folder document sheet ticket alert"""
ACTIONS = "create delete list update get archive export share restore count"


def act(id: str, note: str = "") -> str:
    return f"Done with {id}."


TOOLS = [
    Tool(f"{action}_{thing}", f"{action.title()} one of the account's {thing}s.", act)
    for thing in THINGS.split()
    for action in ACTIONS.split()
]


def search(query):
    return calls(("search_tools", {"query": query}))


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


async def test_the_first_request_is_a_tenth_and_later_ones_only_add_to_its_tools(server):
    server.script("Hi.", search("refund_count, count_refund"), search("get_issue"), "Done.")
    await Agent(server.config(), TOOLS).arun("Hi.")
    await Agent(server.config(middleware=[ToolSearch(["list_alert"])]), TOOLS).arun("Hi.")
    whole, first, *later = server.requests
    assert len(json.dumps(first)) < len(json.dumps(whole)) / 10
    assert offered(later[1]) == ["list_alert", "search_tools", "count_refund", "get_issue"]
    assert offered(first) == offered(later[0])[:2] and offered(later[0]) == offered(later[1])[:3]
    assert first["messages"] == later[1]["messages"][:2]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("delete old branches", "delete_branch"),
        ("Creating an invoice for Acme", "create_invoice"),
        ("listCustomers", "list_customer"),
        ("zebra", None),
    ],
)
async def test_the_best_match_comes_first(server, query, best):
    server.script(search(query), "Done.")
    await Agent(server.config(middleware=[ToolSearch(limit=3)]), TOOLS).arun("Go.")
    found = offered(server.requests[1])[1:]
    assert found[:1] == ([best] if best else []) and len(found) <= 3


async def test_a_tool_is_refused_until_it_is_offered(server):
    server.script(*[calls(("get_issue", {"id": "7"})) for _ in range(2)], "Done.")
    agent = Agent(server.config(middleware=[ToolSearch()]), TOOLS)
    first, second = (await agent.arun_with_response("Go.")).tool_calls
    assert (first.is_error, second.result) == (True, "Done with 7.")


async def test_a_search_survives_a_pause_and_ends_with_a_reset(server, pay, tmp_path):
    from cyclops.memory import open_store

    both = calls(("pay", {"to": "Ann"}), ("search_tools", {"query": "share_folder"}))
    server.script(search("pay"), both, "Done.", "Hi.")
    config = server.config(middleware=[ToolSearch()])
    tools = [*TOOLS, pay.with_options(sequential=True)]
    with open_store(f"sqlite:///{tmp_path}/a.db") as store:
        with pytest.raises(ApprovalRequired) as paused:
            await Agent(config, tools, session=store.session("s")).arun("Pay.")
        later = Agent(config, tools, session=store.session("s"))
        assert await later.aresume({paused.value.calls[0].id: True}) == "Done."
        await later.areset()
        await later.arun("Hi.")
    assert offered(server.requests[2])[1:].count("pay") == 1 and pay.seen == [("Ann", 1)]
    assert offered(server.requests[2])[-1] == "share_folder"
    assert offered(server.requests[3]) == ["search_tools"]


async def test_handoffs_need_no_search_and_each_agent_searches_its_own_tools(server):
    config = server.config(middleware=[ToolSearch()], long_results="page")
    target = Agent(server.config(middleware=[ToolSearch()]), TOOLS[100:])
    server.script(calls(("billing", {})), search("get_ticket"), "Done.")
    await Agent(config, [*TOOLS[:100], target.as_handoff("billing", "Bills.")]).arun("Go.")
    assert set(offered(server.requests[0])) == {"billing", "read_result", "search_tools"}
    assert offered(server.requests[2])[-1] == "get_ticket"
