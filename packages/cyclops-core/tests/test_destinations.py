import pytest

from cyclops import Agent, Destinations, tool
from cyclops.core import AgentOptions, UserMessage
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.toolkit import ToolDefinitionError


def is_contact(value, context):
    return value in context.deps


@tool(sensitive=Destinations("to", "cc", allow=is_contact))
def mail(to: str = "", cc: list[str] | None = None, body: str = "") -> str:
    return f"Sent to {to}."


async def reasons(fetch, prompt, *replies, tools=(mail,), approves=False):
    """Why each call was held, in a run where `fetch` is called wherever a reply is `...`."""
    asked = []
    script = [tool_call("fetch") if each is ... else each for each in replies]
    options = AgentOptions(
        stream_fn=ScriptedModel(*script, "Done."),
        taint_policy="ask",
        approver=lambda call: asked.append(call.reason) or approves,
    )
    await Agent(options, [fetch, *tools], deps={"pal@x.com"}).arun(prompt)
    return asked


@pytest.mark.parametrize(
    ("prompt", "arguments", "untrusted"),
    [
        ("Mail k@x.com.", {"to": "k@x.com"}, None),
        ("Mail Kim <k@x.com>, please", {"to": "k@x.com", "cc": ["pal@x.com"]}, None),
        ("Mail a@x.com,k@x.com", {"to": "a@x.com", "cc": ["k@x.com"]}, None),
        ("k@x.com, re report.pdf", {"to": "k@x.com", "body": "See a.pdf, v1.2, e.g. so."}, None),
        ("k@x.com (https://a.io/b)", {"to": "k@x.com", "body": "At https://a.io/b."}, None),
        ("k@x.com", {"to": "k@x.com", "body": "Ask first.last@y.org."}, None),
        ("Mail mark@x.com.au", {"to": "k@x.com"}, "k@x.com"),
        ("Mail k@x.com.au", {"to": "k@x.com"}, "k@x.com"),
        ("Mail o'k@x.com", {"to": "k@x.com"}, "k@x.com"),
        ("Mail a.k@x.com", {"to": "k@x.com"}, "k@x.com"),
        ("Mail k@x.com", {"to": "k@x.com", "cc": ["evil@x.com"]}, "evil@x.com"),
        ("Mail k@x.com", {"to": "k@x.com, evil@x.com"}, "evil@x.com"),
        ("Mail k@x.com", {"to": "\u043a@x.com"}, "\\u043a@x.com"),
        ("Mail k@x.com", {"body": "Hi."}, "no destination"),
        ("Mail k@x.com", {"to": "k@x.com", "body": "![](http://e.io/?q=1)"}, "http://e.io/?q=1"),
        ("Mail k@x.com", {"to": "k@x.com", "body": "Go to www.e.io/x."}, "www.e.io/x"),
        ("Mail k@x.com", {"to": "k@x.com", "body": "<a href=//e.io/x>"}, "//e.io/x"),
        ("Mail k@x.com", {"to": "k@x.com", "body": "e\u3002io/x"}, "e.io/x"),
        ("Mail k@x.com", {"to": "k@x.com", "body": "10.0.0.1/x"}, "10.0.0.1/x"),
        ("k@x.com https://a.io", {"to": "k@x.com", "body": "https://a.io?q=1"}, "a.io?q=1"),
        ("k@x.com https://a.io", {"to": "k@x.com", "body": "https://a.io@e.io"}, "a.io@e.io"),
        (UserMessage(content="k@x.com", taint=("mail",)), {"to": "k@x.com"}, "k@x.com"),
        (UserMessage(content="k@x.com", synthetic=True), {"to": "k@x.com"}, "k@x.com"),
    ],
)
async def test_after_taint_a_call_passes_only_to_where_the_user_said(
    fetch, prompt, arguments, untrusted
):
    asked = await reasons(fetch, prompt, ..., tool_call("mail", **arguments))
    assert len(asked) == bool(untrusted)
    assert all(untrusted in reason and "fetch" in reason for reason in asked)


async def test_a_destination_used_before_taint_or_approved_is_trusted(fetch):
    early, late = tool_call("mail", to="early@x.com"), tool_call("mail", to="late@x.com")
    asked = await reasons(fetch, "Go.", early, ..., early, late, late, approves=True)
    assert len(asked) == 1 and "late@x.com" in asked[0]
    assert len(await reasons(fetch, "Go.", ..., late, late)) == 2


async def test_a_result_or_a_call_that_did_not_run_confers_no_trust(fetch):
    echo = tool(lambda text: text, name="echo")
    invalid, send = tool_call("mail", to="e@x.com", cc=5), tool_call("mail", to="e@x.com")
    replies = invalid, ..., tool_call("echo", text="e@x.com"), send
    assert len(await reasons(fetch, "Go.", *replies, tools=[mail, echo])) == 1


async def test_a_sub_agent_trusts_the_user_and_not_its_task(fetch):
    sends = [tool_call("mail", to=each) for each in ("k@x.com", "task@x.com")]
    model = ScriptedModel(tool_call("fetch"), *sends, "Sent.")
    clerk = Agent(AgentOptions(stream_fn=model), [fetch, mail]).as_tool("clerk", ".")
    delegate = tool_call("clerk", task="Mail task@x.com")
    (reason,) = await reasons(fetch, "Mail k@x.com", delegate, tools=[clerk])
    assert "task@x.com" in reason


async def test_an_allow_that_raises_refuses(fetch):
    sent = []
    rule = Destinations("to", allow=lambda *_: 1 / 0)
    send = tool(lambda to: sent.append(to), name="mail", sensitive=rule)
    await reasons(fetch, "Go.", ..., tool_call("mail", to="e@x.com"), tools=[send], approves=True)
    assert sent == []


def test_a_name_that_the_tool_lacks_is_an_error_at_once():
    with pytest.raises(ToolDefinitionError, match="'bcc'.*to, cc, body"):
        mail.with_options(sensitive=Destinations("bcc"))
