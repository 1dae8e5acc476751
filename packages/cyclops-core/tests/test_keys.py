"""A key goes only to the server that it was meant for."""

import pytest

from cyclops import Agent, AgentConfig, Middleware, get_model
from cyclops.core import AuthenticationError
from cyclops.core._models.providers import is_own_address
from support.model_server import ModelServer, error
from support.strict_servers import ResponsesServer

KEY = "key-from-the-environment"


@pytest.mark.parametrize("transport", ["direct", "litellm"])
@pytest.mark.parametrize("provider", ["openai", "groq", "anthropic"])
async def test_a_providers_variable_is_not_sent_to_another_address(
    server, monkeypatch, provider, transport
):
    for name in {"OPENAI", provider.upper()}:
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    server.default = error(401, "No key.")
    agent = Agent(server.config(model=f"{provider}/m", api_key=None, transport=transport))
    with pytest.raises(AuthenticationError, match=f"{provider.upper()}_API_KEY was not sent"):
        await agent.arun("Hi.")
    assert KEY not in str([dict(headers) for headers in server.headers])


@pytest.mark.parametrize("transport", ["direct", "litellm"])
async def test_it_is_sent_to_the_address_in_the_providers_own_variable(
    server, monkeypatch, transport
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.default = "Hello."
    await Agent(server.config(api_key=None, transport=transport)).arun("Hi.")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


async def test_litellm_does_not_lend_openais_key_to_a_provider_that_has_none(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("SAMBANOVA_API_BASE", server.url)
    server.default = "Hello."
    await Agent("sambanova/m").arun("Hi.")
    assert KEY not in str(dict(server.headers[0]))


# These hosts cannot be served on loopback, so the rule itself is asked.
@pytest.mark.parametrize(
    ("provider", "url", "is_own"),
    [
        ("openai", "https://eu.api.openai.com/v1", True),
        ("azure", "https://shop.openai.azure.com", True),
        ("azure", "https://shop.services.ai.azure.com/openai/v1", True),
        ("ollama", "http://localhost:11434/v1", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com.example.com/v1", False),
        ("openai", "https://notopenai.com/v1", False),
        ("openai", "https://api.openai.com@example.com/v1", False),
        ("gemini", "https://storage.googleapis.com/bucket", False),
        ("ollama", "http://localhost:8000", False),
    ],
)
def test_which_addresses_are_a_providers_own(provider, url, is_own):
    assert is_own_address(provider, url) == is_own


async def test_a_model_with_its_own_key_keeps_its_own_address(server, monkeypatch):
    with ModelServer() as usual:
        monkeypatch.setenv("OPENAI_BASE_URL", usual.url)
        usual.default, spare = "Spare.", get_model("openai", "spare", api_key="own-key")
        assert await Agent(server.config(fallback_models=[spare])).arun("Hi.") == "Spare."
    assert [headers["authorization"] for headers in server.headers] == ["Bearer x"]


async def test_a_key_stays_behind_when_the_configs_model_is_changed(server, monkeypatch):
    monkeypatch.setenv("GROQ_API_BASE", server.url)
    server.default = "Hello."
    agent = Agent(AgentConfig(model="openai/m", api_key="key-for-openai"))
    agent.config.model = "groq/m"
    await agent.arun("Hi.")
    agent.config.api_key = "key-for-groq"
    await agent.arun("Hi.")
    assert [each["authorization"] for each in server.headers] == [None, "Bearer key-for-groq"]


async def test_a_routed_request_leaves_the_first_providers_tools_behind(claude):
    class Route(Middleware):
        def wrap_model_call(self, request, call_next, context):
            other = get_model("anthropic", "claude-haiku-4-5", base_url=claude.url, api_key="x")
            return call_next(request.replace(model=other))

    mcp = {"type": "mcp", "server_label": "shop", "authorization": "token-for-the-shop"}
    claude.script("Hello.")
    with ResponsesServer() as first:
        await Agent(first.config(provider_tools=[mcp], middleware=[Route()])).arun("Hi.")
    assert "token-for-the-shop" not in str(claude.requests)
