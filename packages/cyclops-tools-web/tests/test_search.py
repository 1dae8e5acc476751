import json
from urllib.parse import parse_qs, urlsplit

import pytest

from cyclops.toolkit import ToolDefinitionError
from cyclops.tools.web import SearchError, SearchResult, web_search_tool

KEY = "key-51c0ffee77"
PATHS = {"brave": "/res/v1/web/search", "tavily": "/search"}
HIT = {"title": "Tides & times", "url": "https://sea.test/", "snippet": "High at six"}
BRAVE_HIT = HIT | {"title": "Tides &amp; times", "description": "High at <strong>six</strong>"}


@pytest.fixture
def search(site):
    async def answered(provider, reply, status=200, headers=None, **arguments):
        body = reply if isinstance(reply, str) else json.dumps(reply)
        site.page(PATHS[provider], body, "application/json", status, **headers or {})
        tool = web_search_tool(provider=provider, api_key=KEY, base_url=f"{site.url}/")
        assert tool.taints and KEY not in str(tool.definition)
        return await tool.execute(**{"query": "tides & é", **arguments})

    return answered


async def test_brave(site, search):
    result = await search("brave", {"web": {"results": [BRAVE_HIT] * 3}}, maxResults=2)
    assert result == {"provider": "brave", "query": "tides & é", "results": [HIT] * 2}
    (request,) = site.requests
    asked = parse_qs(urlsplit(request.path).query)
    assert asked == {"q": ["tides & é"], "count": ["2"], "text_decorations": ["false"]}
    assert request.headers["x-subscription-token"] == KEY


async def test_tavily(site, search):
    result = await search("tavily", {"results": [HIT | {"content": "High at six"}]}, max_results=20)
    assert result == {"provider": "tavily", "query": "tides & é", "results": [HIT]}
    (request,) = site.requests
    assert json.loads(request.body) == {"query": "tides & é", "max_results": 5}
    assert request.headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(("provider", "reply"), [("brave", {}), ("tavily", {"results": []})])
async def test_no_hits_is_no_error(search, provider, reply):
    assert (await search(provider, reply))["results"] == []


def month(left):
    return {"x_ratelimit_limit": "1, 2000", "x_ratelimit_remaining": f"0, {left}"}


@pytest.mark.parametrize(
    ("provider", "status", "text", "headers", "reason"),
    [
        ("brave", 422, "SUBSCRIPTION_TOKEN_INVALID", None, "bad_key"),
        ("brave", 422, "VALIDATION", None, "failed"),
        ("brave", 429, "", month(7), "rate_limit"),
        ("brave", 429, "", month(0), "quota"),
        ("brave", 200, "<html>", None, "failed"),
        ("tavily", 401, "", None, "bad_key"),
        ("tavily", 429, "", None, "rate_limit"),
        ("tavily", 432, "", None, "quota"),
        ("tavily", 433, "", None, "quota"),
        ("tavily", 307, "", {"location": "/elsewhere"}, "failed"),
    ],
)
async def test_failures_are_told_apart_without_the_key(
    site, search, provider, status, text, headers, reason
):
    with pytest.raises(SearchError) as caught:
        await search(provider, f"{text} for {KEY}", status, headers)
    assert caught.value.reason == reason
    assert KEY not in str(caught.value) and len(site.requests) == 1


async def test_another_provider_plugs_in():
    class Shelf:
        name = "shelf"

        async def search(self, query, max_results):
            return [SearchResult(**HIT)] * 9

    result = await web_search_tool(provider=Shelf(), max_results=2).execute(query="tides")
    assert result == {"provider": "shelf", "query": "tides", "results": [HIT] * 2}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"provider": "brave"}, "BRAVE_API_KEY"),
        ({"provider": "other"}, "provider must be"),
        ({"provider": "brave", "api_key": KEY, "max_results": 21}, "1 to 20"),
        ({"provider": "brave", "api_key": KEY, "base_url": "sea.test"}, "base_url"),
    ],
)
def test_a_bad_option_is_named(monkeypatch, options, why):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    with pytest.raises(ToolDefinitionError, match=why):
        web_search_tool(**options)


@pytest.mark.parametrize(
    ("provider", "query", "limit"),
    [
        ("brave", "x" * 450, "400 char"),
        ("tavily", "x" * 401, "400 char"),
        ("brave", "x " * 51, "50 w"),
    ],
    ids=["brave", "tavily", "words"],
)
async def test_a_query_over_the_services_limit_is_not_sent(site, search, provider, query, limit):
    with pytest.raises(SearchError, match=limit):
        await search(provider, {}, query=query)
    assert not site.requests
