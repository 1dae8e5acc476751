"""Bedrock, Vertex and Azure, with the vendors' real libraries signing in at a server of ours."""

import asyncio
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cyclops.core import (
    Agent,
    AgentConfig,
    AuthenticationError,
    ConfigurationError,
    ContextOverflowError,
    FileContent,
    ModelRequest,
    ProviderError,
    RateLimitError,
    RefusalError,
    UserMessage,
    get_model,
)
from cyclops.core._models.routes import find_route
from cyclops.core.testing import Recording
from cyclops.memory import open_store
from support.model_server import Reply, error
from support.strict_servers import (
    ChatServer,
    ConverseServer,
    GeminiServer,
    MessagesServer,
    ResponsesServer,
    Turn,
    aws_frame,
)

ADD = ("add", {"a": 1, "b": 2})


class TokenService(ThreadingHTTPServer):
    """Gives numbered credentials, as AWS's container endpoint, Google's and Azure's do."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.count, self.lifetime, self.status = 0, 3600, 200
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()


class TokenHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server
        self.rfile.read(int(self.headers.get("content-length", 0)))
        service.asked.set()
        service.may_answer.wait(20)
        service.count += 1
        token, end = f"token-number-{service.count}", int(time.time() + service.lifetime)
        body = {"access_token": token, "expires_in": service.lifetime, "expires_on": end}
        body |= {"AccessKeyId": "AKID", "SecretAccessKey": "secret-key", "Token": token}
        body["Expiration"] = datetime.fromtimestamp(end, UTC).isoformat()
        data = json.dumps(body if service.status == 200 else {"error": "invalid_grant"}).encode()
        if self.path.startswith("/sts"):
            body["SessionToken"] = token
            fields = "".join(f"<{name}>{value}</{name}>" for name, value in body.items())
            result = f"<AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult>"
            data = f"<AssumeRoleResponse>{result}</AssumeRoleResponse>".encode()
        self.send_response(service.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    guards = ("AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS")
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "VERTEX")) and name not in guards:
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def tokens():
    with TokenService() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.may_answer.set()
        service.shutdown()


@pytest.fixture(scope="module")
def private_key():
    import trustme

    return trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()


@pytest.fixture(params=["bedrock", "vertex_ai", "azure"])
def cloud(request, tokens, monkeypatch, tmp_path, private_key):
    """A strict server, with only the variables that a deployed program would have."""
    kinds = {"bedrock": ConverseServer, "vertex_ai": GeminiServer, "azure": ResponsesServer}
    with kinds[request.param]() as server:
        url = server.url.removesuffix("/v1")
        account = {"type": "service_account", "project_id": "acme", "token_uri": tokens.url}
        account |= {"client_email": "agent@example.com", "private_key": private_key}
        (tmp_path / "account.json").write_text(json.dumps(account))
        variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": tokens.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
            "AWS_REGION": "eu-west-1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json"),
            "VERTEXAI_API_BASE": url,
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": tokens.url,
            "IDENTITY_HEADER": "ours",
            "AZURE_API_BASE": url,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        names = {"vertex_ai": "vertex_ai/gemini-3-flash-preview", "azure": "azure/gpt-5.5"}
        server.name = names.get(request.param, ConverseServer.model)
        server.otherwise = "Hello."
        yield server


def tokens_sent(server):
    sent = (h.get("x-amz-security-token") or h["authorization"] for h in server.headers)
    return [int(token.rpartition("-")[2]) for token in sent]


async def test_many_agents_share_one_sign_in_that_leaves_the_loop_free(cloud, tokens):
    tokens.may_answer.clear()
    runs = asyncio.gather(*(Agent(cloud.name).arun_with_response("Hi.") for _ in range(5)))
    while not tokens.asked.is_set():
        await asyncio.sleep(0.01)
    assert tokens.count == 0  # The loop has turned while the library waits for its answer.
    tokens.may_answer.set()
    assert all(each.content == "Hello." and each.cost > 0 for each in await runs)
    assert tokens_sent(cloud) == [1] * 5


async def test_a_token_that_runs_out_in_mid_run_is_renewed(cloud, tokens, add):
    tokens.lifetime = 2

    def slow_call(request):
        tokens.lifetime = 3600
        time.sleep(1.05)
        return Turn(calls=[ADD])

    cloud.script(slow_call, "3")
    assert await Agent(cloud.name, [add]).arun("Add.") == "3"
    first, second = tokens_sent(cloud)
    assert second > first and cloud.refusals == []


async def test_a_refused_token_is_replaced_once_and_never_shown(cloud):
    cloud.script(error(401, "token-number-1 has expired"), "Hello.")
    assert await Agent(cloud.name).arun("Hi.") == "Hello."
    cloud.otherwise = error(403, "token-number-3 has expired")
    with pytest.raises(AuthenticationError, match=r"\[key\] has expired. Set [A-Z_]+"):
        await Agent(cloud.name).arun("Hi.")
    assert tokens_sent(cloud) == [1, 2, 2, 3]


@pytest.mark.parametrize(
    ("model", "variable"),
    [
        ("bedrock/amazon.nova-pro-v1:0", "AWS_PROFILE"),
        ("vertex_ai/gemini-2.5-pro", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azure/gpt-5.5", "AZURE_CLIENT_SECRET"),
    ],
)
async def test_missing_credentials_say_what_to_set(model, variable, server, monkeypatch):
    for name in ("AZURE_API_BASE", "VERTEXAI_API_BASE", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, server.url)
    with pytest.raises(AuthenticationError, match=f"Cannot sign in.* Set .*{variable}"):
        await Agent(model).arun("Hi.")
    assert server.requests == []


@pytest.mark.parametrize("cloud", ["vertex_ai"], indirect=True)
async def test_a_revoked_account_is_an_authentication_error(cloud, tokens):
    tokens.status = 400
    with pytest.raises(AuthenticationError, match="invalid_grant.*gcloud auth"):
        await Agent(cloud.name).arun("Hi.")


@pytest.mark.parametrize("cloud", ["vertex_ai", "azure"], indirect=True)
async def test_the_machines_token_goes_to_no_other_address(cloud, server, tokens):
    with pytest.raises(AuthenticationError, match="not the provider's address"):
        await Agent(AgentConfig(model=cloud.name, api_base=server.url)).arun("Hi.")
    assert (server.requests, tokens.count) == ([], 0)


@pytest.mark.parametrize(
    ("kind", "model", "service", "path"),
    [
        (
            ConverseServer,
            "bedrock/converse/us.amazon.nova-pro-v1:0",
            "bedrock",
            "/model/us.amazon.nova-pro-v1%3A0/converse-stream",
        ),
        (
            ConverseServer,
            "bedrock/arn:aws:bedrock:eu-west-1:1:inference-profile/x",
            "bedrock",
            "inference-profile%2Fx/converse-stream",
        ),
        (
            MessagesServer,
            "bedrock/mantle/anthropic.claude-sonnet-5",
            "bedrock-mantle",
            "/anthropic/v1/messages",
        ),
        (
            ResponsesServer,
            "bedrock_mantle/openai.gpt-5.5",
            "bedrock-mantle",
            "/openai/v1/responses",
        ),
        (ChatServer, "bedrock_mantle/qwen.qwen3-32b", "bedrock-mantle", "/v1/chat/completions"),
    ],
)
async def test_what_arrives_has_the_signature_that_botocore_gives_it(kind, model, service, path):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    keys = {
        "aws_access_key_id": "AKID",
        "aws_secret_access_key": "s3cret",
        "aws_session_token": "t0ken",
    }
    with kind() as server:
        server.script("Grüezi.")
        url, params = server.url.removesuffix("/v1"), keys | {"aws_region_name": "eu-west-1"}
        config = AgentConfig(model=model, api_base=url, model_params=params)
        assert await Agent(config).arun("Grüezi?") == "Grüezi."
    sent = server.headers[0]
    scope, names, signature = (part.partition("=")[2] for part in sent["authorization"].split(", "))
    signed = {name: sent[name] for name in names.split(";")}
    request = AWSRequest("POST", url + server.paths[0], signed, server.last_body)
    request.context["timestamp"] = sent["x-amz-date"]
    auth = SigV4Auth(Credentials(*keys.values()), service, "eu-west-1")
    text = auth.string_to_sign(request, auth.canonical_request(request))
    assert signature == auth.signature(text, request) and f"eu-west-1/{service}/" in scope
    assert server.paths[0].endswith(path) and signed["x-amz-security-token"] == "t0ken"
    assert b"aws_" not in server.last_body and b"mantle/" not in server.last_body


async def test_a_role_is_assumed_before_signing(bedrock, tokens, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", tokens.url.replace("/token", "/sts"))
    keys = {
        "aws_access_key_id": "OWN",
        "aws_secret_access_key": "s",
        "aws_region_name": "us-east-1",
    }
    role = {"aws_role_name": "arn:aws:iam::123456789012:role/agent"}
    bedrock.script("Hello.")
    await Agent(bedrock.config(api_key=None, model_params=keys | role)).arun("Hi.")
    assert "Credential=AKID/" in bedrock.headers[0]["authorization"] and tokens_sent(bedrock) == [1]


async def test_a_profile_gives_the_keys_and_the_region(monkeypatch, tmp_path):
    profile = "[profile work]\nregion=ap-south-1\naws_access_key_id=WORK\naws_secret_access_key=s"
    (tmp_path / "AWS_CONFIG_FILE").write_text(profile)
    monkeypatch.setenv("AWS_PROFILE", "work")
    with ConverseServer() as server:
        server.script("Hello.")
        await Agent(server.config(api_key=None)).arun("Hi.")
    assert "WORK/" in server.headers[0]["authorization"]
    assert "/ap-south-1/bedrock/" in server.headers[0]["authorization"]


@pytest.mark.parametrize(
    ("model", "key", "params", "url"),
    [
        ("bedrock/amazon.nova-pro-v1:0", "k", {}, "bedrock-runtime.us-east-2.amazonaws.com"),
        ("bedrock/cn-north-1/zai.glm-5", "k", {}, "bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        ("bedrock/us-iso-east-1/zai.glm-5", "k", {}, "bedrock-runtime.us-iso-east-1.c2s.ic.gov"),
        (
            "vertex_ai/gemini-2.5-pro",
            "AIza1",
            {"vertex_location": "europe-west4"},
            "europe-west4-aiplatform.googleapis.com/v1beta1/publishers/google",
        ),
        ("bedrock_mantle/openai.gpt-oss-120b", "k", {}, "bedrock-mantle.us-east-2.api.aws/v1"),
        (
            "vertex_ai/gemini-2.5-pro",
            "AIza1",
            {},
            "aiplatform.googleapis.com/v1beta1/publishers/google",
        ),
        (
            "vertex_ai/gemini-2.5-pro",
            "ya29.1",
            {"vertex_project": "p"},
            "us-central1-aiplatform.googleapis.com/v1beta1/projects/p/locations/us-central1/publishers/google",
        ),
        (
            "vertex_ai/claude-opus-5",
            "ya29.1",
            {"vertex_project": "p", "vertex_location": "eu"},
            "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic",
        ),
    ],
)
async def test_each_clouds_own_address(model, key, params, url, monkeypatch):
    """Through the router alone, since nothing may be sent there."""
    monkeypatch.setenv("AWS_REGION", "us-east-2")
    described = get_model(*model.split("/", 1), api_key=key, model_params=params)
    route = await find_route(ModelRequest(model=described))
    assert (route.model.base_url, route.sign_in) == (f"https://{url}", None)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, "Set AWS_REGION"),
        ({"aws_region_name": "x.example.com/"}, "not the name of a region"),
        ({"aws_web_identity_token": "t"}, "only LiteLLM knows"),
        ({"aws_secret_access_key": "s"}, "needs aws_access_key_id"),
        ({"api_key": "t"}, "only LiteLLM knows"),
    ],
)
async def test_a_bad_setting_is_refused_before_anything_is_sent(params, words):
    model = get_model("bedrock", "zai.glm-5", api_key="k", model_params=params)
    with pytest.raises(ConfigurationError, match=words):
        await find_route(ModelRequest(model=model))


class VertexClaudeServer(MessagesServer):
    def check(self, request):
        assert "model" not in request and request["anthropic_version"] == "vertex-2023-10-16"
        super().check(request | {"model": "claude-sonnet-4-6"})


async def test_claude_on_vertex_thinks_and_calls_tools_at_its_regions_price(add):
    costs = []
    for location in ("global", "us-east5"):
        with VertexClaudeServer() as server:
            server.script(Turn(think="Hm.", calls=[ADD]), "3")
            place = {"vertex_project": "p", "vertex_location": location}
            config = server.config(
                model="vertex_ai/claude-sonnet-4-6", model_params=place, thinking_level="low"
            )
            costs.append((await Agent(config, [add]).arun_with_response("Add.")).cost)
    assert server.paths[1].endswith(
        "/publishers/anthropic/models/claude-sonnet-4-6:streamRawPredict"
    )
    assert server.headers[1]["authorization"] == "Bearer x" and server.refusals == []
    assert "signature" in json.dumps(server.requests[1])
    assert costs[1] == pytest.approx(costs[0] * 1.1)


@pytest.mark.parametrize(("key", "header"), [("eyJ0.a.b", "authorization"), ("0a1b", "api-key")])
async def test_azure_tells_a_token_from_a_key(key, header):
    with ResponsesServer() as server:
        server.script("Hello.")
        url = server.url.removesuffix("/v1")
        await Agent(AgentConfig(model="azure/gpt-5.5", api_base=url, api_key=key)).arun("Hi.")
    assert key in server.headers[0][header] and server.paths == ["/openai/v1/responses"]


@pytest.fixture
def bedrock():
    with ConverseServer() as started:
        yield started


def test_the_test_servers_frames_are_those_that_botocore_reads(bedrock):
    from botocore.eventstream import EventStreamBuffer

    events = list(bedrock.events(Turn("Hi", "Hm.", [ADD]), {}))
    buffer = EventStreamBuffer()
    buffer.add_data(bedrock.encode(events))
    assert [(m.headers[":event-type"], json.loads(m.payload)) for m in buffer] == events


async def test_a_damaged_frame_and_throttling_in_the_stream_are_retried(bedrock):
    start = aws_frame("messageStart", {"role": "assistant"})
    damaged = aws_frame("contentBlockDelta", {"delta": {"text": "No"}}).replace(b"No", b"Oh")
    throttled = aws_frame("throttlingException", {"message": "Too many tokens"}, "exception")
    bedrock.script(
        Reply([start, damaged]),
        "Hello.",
        Reply([start, throttled], headers={"x-amzn-requestid": "r-7"}),
    )
    assert await Agent(bedrock.config()).arun("Hi.") == "Hello."
    with pytest.raises(RateLimitError, match="request id r-7.*Too many tokens") as caught:
        await Agent(bedrock.config(max_retries=0)).arun("Hi.")
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Turn("Not here.", end="guardrail_intervened"), RefusalError, "guardrail.*Not here"),
        (Reply([b"<html>Sign in to the proxy</html>"]), ProviderError, "Sign in to the proxy"),
    ],
)
async def test_bedrocks_other_failures_name_their_cause(bedrock, reply, kind, words):
    bedrock.script(reply)
    with pytest.raises(kind, match=words):
        await Agent(bedrock.config()).arun("Hi.")


async def test_llama_gets_tools_unstreamed_and_results_in_a_turn_of_their_own(bedrock, add):
    def whole(block, reason):
        usage = {"inputTokens": 9, "outputTokens": 1}
        body = {"output": {"message": {"content": [block]}}, "stopReason": reason, "usage": usage}
        return Reply([json.dumps(body).encode()])

    def call_and_steer(request):
        agent.steer("Be brief.")
        return whole({"toolUse": {"toolUseId": "t1", "name": "add", "input": ADD[1]}}, "tool_use")

    refusal = error(400, "This model doesn't support tool use in streaming mode.")
    bedrock.script(refusal, call_and_steer, whole({"text": "3"}, "end_turn"))
    agent = Agent(bedrock.config(model="bedrock/us.meta.llama3-1-70b-instruct-v1:0"), [add])
    assert (await agent.arun("Add."), add.seen) == ("3", [(1, 2)])
    assert bedrock.paths[-1].endswith("/converse") and len(bedrock.refusals) == 1


async def test_documents_get_names_that_bedrock_takes_and_requests_get_cache_points(bedrock, add):
    bedrock.script(Turn(calls=[ADD]), "3")
    pdf = FileContent(b"%PDF-1.4", "application/pdf", "Q3 résumé_v2.pdf")
    config = bedrock.config(system_prompt="Be brief.", prompt_cache="1h")
    await Agent(config, [add]).arun(UserMessage(content=[pdf, pdf]))
    sent = json.dumps(bedrock.requests[1])
    assert bedrock.refusals == [] and sent.count('"document"') == 2 and sent.count('"1h"') == 3


def test_a_dump_has_the_parameters_but_not_the_secrets_among_them():
    names = ["aws_secret_access_key", "aws_session_token", "client_secret", "api_key"]
    secrets = dict.fromkeys(names, "hidden") | {"vertex_credentials": {"private_key": "hidden"}}
    schema = {"properties": {"password": {"type": "string"}}}
    plain = {"top_p": 0.9, "max_tokens": 5, "prompt_cache_key": "a", "schema": schema}
    servers = {"mcp_servers": [{"name": "a", "authorization_token": "hidden"}]}
    model = get_model("bedrock", "zai.glm-5", model_params=secrets | plain | servers)
    config = AgentConfig(model=model, fallback_models=[model], model_params=secrets)
    assert "hidden" not in f"{config!r} {config.model_dump()} {config.model_dump_json()}"
    assert model.model_dump()["model_params"] == plain | {"mcp_servers": [{"name": "a"}]}
    assert model.model_params["client_secret"] == "hidden"


async def test_secret_parameters_reach_no_event_session_or_recording(bedrock, tmp_path):
    keys = {"aws_access_key_id": "AKID", "aws_secret_access_key": "hidden-1"}
    params = keys | {"aws_region_name": "us-east-1"}
    params["additionalModelRequestFields"] = {"access_token": "hidden-2"}
    recording, events = Recording(tmp_path / "calls.jsonl"), []
    bedrock.script("Hello.", error(400, "hidden-1 and hidden-2 are wrong"))
    with open_store(f"sqlite:///{tmp_path}/agents.db") as store:
        config = bedrock.config(api_key=None, model_params=params, recording=recording)
        agent = Agent(config, session=store.session("s"))
        agent.subscribe(lambda event, _: events.append(repr(event)))
        await agent.arun("Hi.")
        assert "hidden" not in (tmp_path / "calls.jsonl").read_text()
        with pytest.raises(ProviderError, match=r"\[key\] and \[key\] are wrong"):
            await agent.arun("Again.")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    assert b"Hello." in stored and b"hidden" not in stored and "hidden" not in str(events)


@pytest.mark.parametrize(
    ("cloud", "params", "words"),
    [
        ("vertex_ai", {"vertex_credentials": None}, "not the provider's address"),
        ("azure", {"client_secret": ""}, "not the provider's address"),
        ("azure", {"client_secret": "s3cret", "client_id": "app"}, "needs tenant_id"),
    ],
    indirect=["cloud"],
)
async def test_blank_or_partial_credentials_do_not_send_the_machines_token_elsewhere(
    cloud, params, words, server, tokens
):
    config = AgentConfig(model=cloud.name, api_base=server.url, model_params=params)
    with pytest.raises((AuthenticationError, ConfigurationError), match=words):
        await Agent(config).arun("Hi.")
    assert (server.requests, tokens.count) == ([], 0)


@pytest.mark.parametrize("cloud", ["vertex_ai"], indirect=True)
async def test_a_stalled_renewal_delays_no_request_while_the_token_is_good(
    cloud, tokens, monkeypatch
):
    await Agent(cloud.name).arun("Hi.")
    tokens.asked.clear()
    tokens.may_answer.clear()
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + tokens.lifetime - 200)
    await Agent(cloud.name).arun("Hi.")
    assert await asyncio.to_thread(tokens.asked.wait, 20)
    assert (tokens_sent(cloud), tokens.count) == ([1, 1], 1)


@pytest.mark.parametrize("cloud", ["vertex_ai"], indirect=True)
@pytest.mark.parametrize("form", [os.fspath, lambda path: path.read_text("utf-8"), "dict"])
async def test_vertex_credentials_are_a_path_json_or_a_dict(cloud, form, tmp_path, monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    path = tmp_path / "account.json"
    given = json.loads(path.read_text()) if form == "dict" else form(path)
    await Agent(AgentConfig(model=cloud.name, model_params={"vertex_credentials": given})).arun("?")
    assert "/projects/acme/" in cloud.paths[0] and tokens_sent(cloud) == [1]
    assert b"PRIVATE" not in cloud.last_body


class EntraHandler(TokenHandler):
    """Answers as AD FS does, for which the library asks nothing of Microsoft's own servers."""

    def do_GET(self):
        base = f"https://localhost:{self.server.server_port}/adfs"
        places = {"authorization_endpoint": f"{base}/authorize", "token_endpoint": f"{base}/token"}
        self.answer(200, places | {"issuer": base})

    def do_POST(self):
        form = self.rfile.read(int(self.headers["content-length"])).decode()
        if "client_secret=right-secret" in form and "cognitiveservices.azure.com" in form:
            self.answer(200, {"access_token": "token-number-1", "expires_in": 3600})
        else:
            self.answer(401, {"error": "invalid_client", "error_description": form})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.mark.parametrize("cloud", ["azure"], indirect=True)
async def test_entra_takes_a_client_secret_and_never_shows_it(cloud, tmp_path, monkeypatch):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("https_proxy", cloud.url)  # So that a request for any other host stays here.
    monkeypatch.setenv("no_proxy", "localhost")

    def agent(secret):
        params = {"tenant_id": "adfs", "client_id": "app", "client_secret": secret}
        return Agent(AgentConfig(model=cloud.name, model_params=params))

    with ThreadingHTTPServer(("127.0.0.1", 0), EntraHandler) as entra:
        entra.socket = context.wrap_socket(entra.socket, server_side=True)
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"https://localhost:{entra.server_port}")
        threading.Thread(target=entra.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert await agent("right-secret").arun("Hi.") == "Hello."
            with pytest.raises(AuthenticationError, match=r"client_secret=\[key\]"):
                await agent("wrong-secret").arun("Hi.")
        finally:
            entra.shutdown()
    assert tokens_sent(cloud) == [1] and b"secret" not in cloud.last_body


async def test_the_fips_variable_chooses_the_endpoint(monkeypatch):
    monkeypatch.setenv("AWS_USE_FIPS_ENDPOINT", "True")
    model = get_model("bedrock", "us-east-1/zai.glm-5", api_key="k")
    route = await find_route(ModelRequest(model=model))
    assert route.model.base_url == "https://bedrock-runtime-fips.us-east-1.amazonaws.com"


async def test_azures_chat_address_works_as_its_portal_shows_it():
    path = "/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview"
    with ChatServer() as server:
        server.script("Hello.")
        url = server.url.removesuffix("/v1") + path
        model = get_model("azure", "mine", api="openai-completions", base_url=url, api_key="k")
        await Agent(model).arun("Hi.")
    assert server.paths == [path]


NOVA = "us.amazon.nova-2-lite-v1:0"


def nova_effort(level):
    return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}


@pytest.mark.parametrize(
    ("model", "level", "limit", "reasoning", "sampling"),
    [
        (NOVA, "off", None, None, {"temperature": 0.5}),
        (NOVA, "minimal", None, nova_effort("low"), {"temperature": 0.5}),
        (NOVA, "xhigh", None, nova_effort("high"), {}),
        (NOVA, "high", 900, nova_effort("medium"), {"temperature": 0.5, "maxTokens": 900}),
        ("openai.gpt-oss-120b-1:0", "off", None, {"reasoning_effort": "low"}, {"temperature": 0.5}),
        ("us.openai.gpt-5.6-sol", "high", None, {"reasoning": {"effort": "high"}}, None),
    ],
)
async def test_each_vendors_reasoning_fields(bedrock, model, level, limit, reasoning, sampling):
    bedrock.script("Hello.")
    settings = {"thinking_level": level, "max_tokens": limit, "temperature": 0.5}
    await Agent(bedrock.config(model=f"bedrock/{model}", **settings)).arun("Hi.")
    [sent] = bedrock.requests
    assert sent.get("additionalModelRequestFields") == reasoning
    assert sampling is None or sent["inferenceConfig"] == sampling


async def test_json_on_s3_is_sent_as_a_text_document(bedrock):
    bedrock.script("Read.")
    await Agent(bedrock.config()).arun(
        UserMessage(content=[FileContent.from_url("s3://abc/a.json")])
    )
    assert bedrock.requests[0]["messages"][0]["content"][0]["document"]["format"] == "txt"


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("vertex_ai/gemini-2.5-pro", FileContent.from_id("files/a", "application/pdf")),
        ("vertex_ai/claude-sonnet-4-6", FileContent.from_url("https://example.com/a.pdf")),
        ("bedrock_mantle/anthropic.claude-sonnet-5", FileContent.from_id("a", "application/pdf")),
    ],
)
async def test_a_reference_that_the_cloud_cannot_follow_is_refused(model, file, server):
    agent = Agent(AgentConfig(model=model, api_base=server.url, api_key="k"))
    with pytest.raises(ConfigurationError, match="Send its contents"):
        await agent.arun(UserMessage(content=[file]))


def test_keys_in_the_environment_sign_without_a_botocore_session(bedrock):
    bedrock.script("Hello.")
    keys = {"AWS_ACCESS_KEY_ID": "ENVKEY", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "t-7"}
    place = {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL": bedrock.url.removesuffix("/v1")}
    program = (
        f"import sys, cyclops; cyclops.Agent({bedrock.model!r}).run('Hi.');"
        "assert 'botocore.session' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | keys | place, check=True)
    assert "ENVKEY/" in bedrock.headers[0]["authorization"] and tokens_sent(bedrock) == [7]


@pytest.mark.parametrize("code", ["too_many_requests", "no_capacity"])
async def test_azures_throttling_inside_a_stream_is_retried(code):
    throttled = {"type": "error", "error": {"code": code, "message": "Try again in 1ms."}}
    with ResponsesServer() as server:
        server.script(Reply([throttled]), "Hello.")
        assert await Agent(server.config(model="azure/gpt-5.5")).arun("Hi.") == "Hello."


async def test_bedrocks_throttling_is_no_overflow_whatever_its_status(bedrock):
    body = json.dumps({"message": "Too many tokens, please wait."}).encode()
    bedrock.script(Reply([body], status=400, headers={"x-amzn-errortype": "ThrottlingException"}))
    with pytest.raises(RateLimitError):
        await Agent(bedrock.config(max_retries=0)).arun("Hi.")


async def test_vertexs_words_for_an_overflow_are_understood():
    with GeminiServer() as server:
        server.script(error(400, "The input token count is 9 but model only supports up to 8."))
        with pytest.raises(ContextOverflowError):
            await Agent(server.config()).arun("Hi.")


@pytest.mark.parametrize(
    "url, dumped",
    [
        ("https://me:p@ss@example.com/v1", "https://example.com/v1"),
        ("https://example.com/v1?key=k&api-version=1", "https://example.com/v1?api-version=1"),
        ("https://example.com/@team/v1", "https://example.com/@team/v1"),
    ],
)
def test_a_dump_has_no_password_or_key_from_a_url(url, dumped):
    config = AgentConfig(model=get_model("openai", "m", base_url=url), api_base=url)
    for dump in config.model_dump(), json.loads(config.model_dump_json()):
        assert dump["api_base"] == dump["model"]["base_url"] == dumped
    assert config.api_base == config.model.base_url == url
