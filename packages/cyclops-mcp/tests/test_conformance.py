"""The protocol's own conformance kit, against the server and against the client."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import time
import uuid

import httpx2
import jwt
import pytest
from mcp.client import oauth

from cyclops.cli._mcp.accounts import log_in
from cyclops.mcp import MCPClient, tools_from_config
from cyclops.toolkit import CyclopsError
from support.programs import forked_python

SERVER_EXCEPTIONS = {
    "logging-set-level": "logging is deprecated",
    "tools-call-with-logging": "logging is deprecated",
    "tools-call-sampling": "sampling is deprecated",
}
SERVER_WARNINGS = {
    "server-sse-polling": "resuming a stream is optional, and would keep every result in memory"
}
# The SDK's defaults are stricter than these two scenarios' servers, so a program must opt in.
CLIENT_SETTINGS = {
    # The server does not name itself in its redirects (RFC 9207).
    "auth/basic-cimd": {"allow_fixed_redirect_uri": True},
    # The server's metadata names another issuer than its own address.
    "auth/2025-03-26-oauth-metadata-backcompat": {"skip_issuer_metadata_validation": True},
}
# Only a name that the kit looks for. Nobody fetches it.
METADATA_URL = "https://conformance-test.local/client-metadata.json"

# The kit starts a program for each scenario. This one hands it to the test's own process, which
# saves importing the SDK 26 times.
RELAY = """
import json, os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link:
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    link.sendall(json.dumps([scenario, sys.argv[2], context]).encode())
    link.shutdown(socket.SHUT_WR)
    link.recv(1)
"""


async def run_kit(peers, folder, *arguments):
    """The statuses of each scenario's checks."""
    kit = peers.installed("node_modules/@modelcontextprotocol/conformance/dist/index.js")
    command = [peers.installed("node/bin/node"), kit, *arguments, "-o", "results"]
    await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True, timeout=200)
    found = {}
    for file in sorted((folder / "results").rglob("checks.json")):  # The latest run comes last.
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(file.parent.relative_to(folder / "results")))
        checks = json.loads(file.read_text())
        found[name] = {check["status"] for check in checks} - {"INFO"}
    return found


async def test_the_server_passes(peers, tmp_path):
    command = [*forked_python(), str(peers.folder / "conformance_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            found = await run_kit(peers, tmp_path, "server", "--url", url, "--suite", "all")
        finally:
            server.kill()
    assert len(found) == 32
    assert {k.removeprefix("server-"): v for k, v in found.items() if v != {"SUCCESS"}} == {
        **{name: {"FAILURE"} for name in SERVER_EXCEPTIONS},
        **{name: {"WARNING"} for name in SERVER_WARNINGS},
    }


@pytest.mark.timeout(300)
@pytest.mark.parametrize("through_file", [False, True], ids=["python", "file"])
async def test_the_client_passes(peers, tmp_path, monkeypatch, through_file):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", lambda url: asyncio.run(consent(url)))
    # The kit uses no TLS, and each of the many HTTP clients would read the system's certificates.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    # The kit starts all scenarios at once. On one busy loop, their requests would time out.
    errors, one_at_a_time = {}, asyncio.Lock()

    async def serve(reader, writer):
        scenario, url, context = json.loads(await reader.read())
        try:
            async with one_at_a_time:
                if through_file:
                    await act_through_file(tmp_path / "mcp.json", scenario, url, context)
                else:
                    await act_as_client(scenario, url, context)
        except CyclopsError as error:
            errors[scenario] = str(error)
        finally:
            writer.close()

    (tmp_path / "relay.py").write_text(RELAY)
    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        command = shlex.join([sys.executable, "-S", "relay.py", str(port)])
        options = "client", "--command", command, "--timeout", "180000"
        found = await run_kit(peers, tmp_path, *options, "--suite", "all")
        # This one times a reconnection, which a busy machine can make too late.
        for _ in range(3):
            if "FAILURE" in found["sse-retry"]:
                found = await run_kit(peers, tmp_path, *options, "--scenario", "sse-retry")
    assert len(found) == 26
    found["sse-retry"] -= {"WARNING"}  # Late by less than half a second.
    assert {k: v for k, v in found.items() if v != {"SUCCESS"}} == {}, json.dumps(errors)
    # In these, giving up is what the kit wants.
    assert errors.keys() == {"auth/scope-retry-limit", "auth/resource-mismatch"}, errors


async def act_as_client(scenario, url, context):
    auth = await auth_for(scenario, url, context) if scenario.startswith("auth/") else None
    async with MCPClient(on_elicitation=lambda question: True) as client:
        await client.connect_http(url, auth=auth)
        for listed in await client.list_tools():
            numbers = dict.fromkeys(listed["input_schema"].get("required", ()), 2)
            await client.call_tool(listed["name"], numbers)


async def act_through_file(file, scenario, url, context):
    """As a user does: run, and when told to, sign in with the command that the error gives."""
    entry = {"url": url, "oauth": await oauth_entry(scenario, url, context)}
    file.write_text(json.dumps({"mcpServers": {"kit": entry}}))
    for sign_ins_left in reversed(range(4)):
        try:
            async with tools_from_config(file, on_elicitation=lambda question: True) as tools:
                for tool in tools:
                    await tool.execute(
                        **dict.fromkeys(tool.parameters_schema.get("required", ()), 2)
                    )
            return
        except CyclopsError as error:
            if "cyclops mcp login" not in str(error) or not sign_ins_left:
                raise
            scopes = re.findall(r"--scope ([^ `]+)", str(error))
        await log_in("kit", [file], scopes, opens_browser=True)


async def oauth_entry(scenario, url, context):
    entry = dict(CLIENT_SETTINGS.get(scenario, {}), clientMetadataUrl=METADATA_URL)
    if "client_id" not in context:
        return entry
    entry = {"issuer": await issuer_of(url), "clientId": context["client_id"]}
    if "private_key_pem" in context:
        entry["privateKey"] = context["private_key_pem"]
        entry["signingAlgorithm"] = context["signing_algorithm"]
    else:
        entry["clientSecret"] = context["client_secret"]
    if "client-credentials" in scenario:
        entry["grant"] = "client_credentials"
    if "idp_id_token" in context:
        entry["grant"] = "jwt_bearer"
        entry["tokenExchange"] = {
            "tokenEndpoint": context["idp_token_endpoint"],
            "clientId": context["idp_client_id"],
            "idToken": context["idp_id_token"],
        }
    return entry


async def issuer_of(url):
    anonymous = oauth.OAuthApp("Kit", store=oauth.InMemoryOAuthStore()).auth(url, user_id="a")
    return (await anonymous.discover()).authorization_server.issuer


async def auth_for(scenario, url, context):
    settings = oauth.ServerSettings(**CLIENT_SETTINGS.get(scenario, {}))
    if "client_id" in context:
        identity = {"issuer": await issuer_of(url), "client_id": context["client_id"]}
        if "private_key_pem" in context:
            identity["assertion_provider"] = signer(context)
        else:
            identity["client_secret"] = context["client_secret"]
        if "client-credentials" in scenario:
            return oauth.ClientCredentialsAuth(url, scopes=[], **identity)
        grant = oauth.jwt_bearer(exchanger(context)) if "idp_id_token" in context else None
        client = oauth.RegisteredClient(**identity)
        settings = oauth.ServerSettings(client=client, grant=grant, scopes=[] if grant else None)
    return oauth.BrowserAuth(
        "Kit",
        open_url=consent,
        client_metadata_url=METADATA_URL,
        server_settings={url: settings},
    )


async def consent(url):
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as browser:
        await browser.get(url)


def signer(context):
    async def sign(audience):
        who, now = context["client_id"], int(time.time())
        claims = {"iss": who, "sub": who, "aud": audience, "exp": now + 60, "jti": uuid.uuid4().hex}
        return jwt.encode(claims, context["private_key_pem"], context["signing_algorithm"])

    return sign


def exchanger(context):
    """The company's identity provider turns the user's ID token into a grant for the server."""

    async def exchange(grant):
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": context["idp_id_token"],
            "client_id": context["idp_client_id"],
            "audience": grant.issuer,
            "resource": grant.resource,
        }
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            return (await http.post(context["idp_token_endpoint"], data=form)).json()[
                "access_token"
            ]

    return exchange
