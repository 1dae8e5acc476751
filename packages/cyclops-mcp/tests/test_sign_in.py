"""Signing in from a program. The command's own is tested with the command."""

import asyncio
import logging

import httpx2
import pytest
from mcp.client import oauth

from cyclops.mcp import MCPClient, MCPConnectionError, tools_from_config
from support.oauth_server import OAuthServer


@pytest.fixture
def locked():
    with OAuthServer() as server:
        yield server


async def test_each_user_of_a_service_signs_in_for_themselves(locked, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    store = oauth.FileOAuthStore(tmp_path / "tokens", encryption_key=None)
    app = oauth.OAuthApp("Shop", store=store, redirect_uri="http://127.0.0.1:1/{issuer_hash}")
    ada, bob = (app.auth(locked.url, user_id=name) for name in ("ada", "bob"))
    request = await ada.start_authorization(session_id="cookie")
    async with httpx2.AsyncClient(trust_env=False) as browser:
        callback = (await browser.get(request.url)).headers["location"]
    await app.finish_authorization(callback, user_id="ada", session_id="cookie")
    async with MCPClient() as client:
        with pytest.raises(MCPConnectionError, match="needs a sign-in") as caught:
            await client.connect_http(locked.url, auth=bob)
        assert isinstance(caught.value.__cause__, oauth.AuthorizationRequiredError)
        await client.connect_http(locked.url, auth=ada)
        locked.valid.clear()
        results = await asyncio.gather(*(client.call_tool("whoami") for _ in range(5)))
    assert results == ["You hold [token]"] * 5
    assert locked.grants == ["authorization_code", "refresh_token"]
    assert not any(token in caplog.text for token in locked.issued)


async def test_a_file_can_give_client_credentials(locked):
    client = {"issuer": locked.origin, "clientId": "job", "clientSecret": "a-long-secret"}
    entry = {"serverUrl": locked.url, "oauth": client | {"grant": "client_credentials"}}
    entry["headers"] = {"X-Tenant": "acme"}
    async with tools_from_config({"mcpServers": {"a": entry}}) as (whoami,):
        assert await whoami.execute() == "You hold [token]"
    assert locked.grants == ["client_credentials"]
    assert set(locked.tenants) == {"acme"}  # Also when it asks how to sign in.
