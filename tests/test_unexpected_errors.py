"""An exception in a tool: the developer sees its traceback, and nobody its credentials."""

import pytest

from cyclops import Agent, ToolContext, ToolError, tool
from support.model_server import calls
from support.programs import start_python

SECRET = "hunter2Hunter2hunter2"


@pytest.mark.parametrize(
    "message",
    [
        f"postgresql://app:{SECRET}@db.internal/shop",
        f"redis://:p@ss/{SECRET}@cache:6379",
        f"https://{SECRET}@git.example.com/shop.git",
        f"host=db user=app password={SECRET} dbname=shop",
        f"Server=db;Pwd={SECRET};Database=shop",
        f"401 for url 'https://api.example.com/v1?q=1&api_key={SECRET}'",
        f"https://maps.example.com/?key={SECRET}",
        f"https://bucket.example.com/a?X-Amz-Signature={SECRET}",
        f"{{'Authorization': 'Bearer {SECRET}'}}",
        f"Authorization: Basic {SECRET}",
        f'{{"client_secret": "two {SECRET}"}}',
        f"Incorrect key sk-proj-{SECRET}",
        f"Expired: eyJhbGciOi.{SECRET}.c2ln",
        "The service refused from-the-environment",
    ],
)
async def test_credentials_reach_no_model_session_or_log(server, caplog, monkeypatch, message):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")

    @tool
    def look_up() -> str:
        raise ConnectionError(message)

    server.script(calls(("look_up", {})), "Sorry.")
    await (agent := Agent(server.config(), [look_up])).arun("Go.")
    everything = f"{server.requests} {agent.state.messages} {caplog.text}"
    assert "***" in agent.messages[2]["content"] and "in look_up" in caplog.text
    assert SECRET not in everything and "from-the-environment" not in everything


@pytest.mark.parametrize(
    "message",
    [
        "Unexpected token: '}' at https://example.com:8080/a?page=2",
        "No user ann@example.com. Reset the password and try again.",
        "Cannot read /srv/task-0123456789abcdefgh/key.txt",
        "a" * 99_000,
    ],
    ids=lambda message: message[:20],
)
async def test_an_error_with_no_credential_is_left_as_it_is(server, message):
    @tool
    def look_up() -> str:
        raise ValueError(message)

    server.script(calls(("look_up", {})), "Sorry.")
    await (agent := Agent(server.config(), [look_up])).arun("Go.")
    assert agent.state.messages[2].text == message


async def test_only_the_text_of_a_tool_error_counts_as_expected(server):
    @tool
    def refuse() -> str:
        raise ToolError("No such order.")

    @tool
    def crash() -> str:
        raise KeyError("order")

    @tool
    async def relay(context: ToolContext) -> str:
        return await context.call_tool(crash, {})

    server.script(calls(("refuse", {}), ("crash", {}), ("relay", {})), "Sorry.")
    await (agent := Agent(server.config(), [refuse, crash, relay])).arun("Go.")
    assert [each.is_unexpected for each in agent.state.messages[2:5]] == [False, True, True]


def test_a_bug_in_a_tool_prints_its_traceback_with_no_logging_set_up():
    program = """
        from cyclops import Agent, AgentOptions, tool
        from cyclops.core.testing import ScriptedModel, tool_call

        @tool
        def look_up() -> str:
            return {}["order"]

        model = ScriptedModel(tool_call("look_up"), "Sorry.")
        Agent(AgentOptions(stream_fn=model), [look_up]).run("Go.")
    """
    with start_python(program, stderr=-1) as process:
        printed = process.communicate()[1]
    assert "Traceback" in printed and "in look_up" in printed and "KeyError: 'order'" in printed
