import pytest

from cyclops import Agent, ApprovalRequired, Approve, Destinations, tool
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


@pytest.mark.parametrize(
    ("arguments", "asks"),
    [
        ({"cc": ["eve@evil.com"]}, True),
        ({"cc": ["pal@x.com", "Eve <eve@evil.com>"]}, True),
        ({"cc": ['"Doe, Eve" <eve@evil.com>; k@x.com;']}, True),
        ({"cc": ["k@x.com eve@evil.com (Eve)"]}, True),
        ({"body": "eve@evil.com"}, True),
        ({"cc": ["Kim <k@x.com>, pal@x.com"]}, False),
        ({"body": "Hello, eve@evil.com wrote in."}, False),
        ({"body": "react@18.2.0"}, False),
    ],
)
async def test_an_argument_that_is_wholly_mail_addresses_is_a_destination(fetch, arguments, asks):
    send = mail.with_options(sensitive=Destinations("to", allow=is_contact))
    call = tool_call("mail", to="k@x.com", **arguments)
    asked = await reasons(fetch, "Mail k@x.com", ..., call, tools=[send])
    assert ['"eve@evil.com" did not' in reason for reason in asked] == [True] * asks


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


@pytest.mark.parametrize(
    ("prompt", "value", "is_trusted"),
    [
        ("Book a 1 hour meeting", "1", False),
        ("Send it to all of them", "all", False),
        ("Pay 2500 on 2024-05-20", "2500", False),
        ("Pay 2500 on 2024-05-20", "2024-05-20", False),
        ("Pay 10.50 now", "10.50", False),
        ("Read it and/or file it", "and/or", False),
        ("Answer Yes/No", "Yes/No", False),
        ("Mark it n/a", "n/a", False),
        ("Save it in out/app", "out/app", True),
        ("Open 24/7", "24/7", False),
        ("Pay GB29NWBK60161331926819.", "GB29NWBK60161331926819", True),
        ("Pay CH93 0076 2011 6238 5295 7, please", "CH93 0076 2011 6238 5295 7", True),
        ("Pay account 31926819", 31926819, True),
        ("Text +41791234567", "+41791234567", True),
        ("Save it as report.pdf", "report.pdf", True),
        ("Save it in src/app", "src/app", True),
        ("Save it in /tmp", "/tmp", True),
        ("Post to a.io/b", "https://a.io/b", True),
        ("Post to a.io", "https://a.io/", True),
        ("Post to https://a.io", "http://a.io", False),
        ("Post to all", "https://all", False),
        ("Read [the notes](https://a.io/b).", "https://a.io/b", True),
        ("Read [the notes](https://a.io/b/c).", "https://a.io/b", False),
        ("Read <https://a.io/b|the notes>", "https://a.io/b", True),
        ("Read https://a.io/b#install", "https://a.io/b", True),
        ("Read https://a.io/b", "https://a.io/b#secret", False),
        ("Read https://a.io/B", "https://a.io/b", False),
        ("请看https://a.io/b。谢谢", "https://a.io/b", True),
        ("发给k@x.com谢谢", "k@x.com", True),
        ("发给mark@x.com谢谢", "k@x.com", False),
        ("删除 /home/ann/文件", "/home/ann/", False),
        ("删除 https://a.io/文件", "https://a.io/", False),
        ("Mail Kim@X.com", "kim@x.com", True),
        ("Mail \u212aim@x.com", "kim@x.com", False),
        ("Mail kim@x.com", "\u212aim@x.com", False),
        ("Mail a@x.com and k@x.com", "a@x.com, k@x.com", True),
        ("Mail a@x.com and k@x.com", "a@x.com,e@x.com", False),
        ("Pay DE89 3704 0044 0532 0130 00.", "DE89370400440532013000", True),
        ("Pay DE89370400440532013000.", "DE89 3704 0044 0532 0130 00", True),
        ("Pay DE89 3704 0044 0532 0130 00.", "DE89370400440532013001", False),
    ],
)
async def test_the_users_words_vouch_only_for_what_looks_like_an_address(
    fetch, prompt, value, is_trusted
):
    send = tool(lambda to: "Sent.", name="send", sensitive=Destinations("to"))
    asked = await reasons(fetch, prompt, ..., tool_call("send", to=value), tools=[send])
    assert (asked == []) is is_trusted


def paying(rule):
    @tool(sensitive=rule)
    def pay(amount: int, to: str = "", note: str = "") -> str:
        return "Paid."

    return pay


def within_cap(arguments, context):
    total = context.state.get("paid", 0) + arguments["amount"]
    if total > 100:
        return "it is over the cap"
    context.state["paid"] = total
    return True


@pytest.mark.parametrize(
    ("arguments", "objection"),
    [
        ({"amount": 5}, None),
        ({"amount": 5, "to": "k@x.com"}, None),
        ({"amount": 500, "to": "k@x.com"}, "over the cap"),
        ({"amount": 500, "to": "pal@x.com"}, "over the cap"),
        ({"amount": 5, "to": "evil@x.com"}, "evil@x.com"),
        ({"amount": 5, "note": "See https://e.io/x"}, "https://e.io/x"),
    ],
)
async def test_a_check_must_pass_as_well(fetch, arguments, objection):
    pay = paying(Destinations("to", allow=is_contact, check=within_cap))
    asked = await reasons(fetch, "Pay k@x.com", ..., tool_call("pay", **arguments), tools=[pay])
    assert len(asked) == bool(objection) and all(objection in reason for reason in asked)


@pytest.mark.parametrize("verdict", [1, "yes", None, False])
async def test_only_true_passes_a_check_however_often_the_call_was_approved(fetch, verdict):
    async def check(arguments, context):
        return verdict

    call, pay = tool_call("pay", amount=5), paying(Destinations(check=check))
    always = Approve(always=True)
    assert len(await reasons(fetch, "Go.", ..., call, call, tools=[pay], approves=always)) == 2


async def test_a_cap_counts_the_calls_of_one_reply_and_of_sub_agents(fetch):
    pay = paying(Destinations(check=within_cap))
    model = ScriptedModel(tool_call("pay", amount=30), "Refused.")
    clerk = Agent(AgentOptions(stream_fn=model), [pay]).as_tool("clerk", ".")
    three = [tool_call("pay", amount=40) for _ in range(3)]
    steps = ..., three, tool_call("clerk", task="Pay."), tool_call("pay", amount=20)
    assert len(await reasons(fetch, "Go.", *steps, tools=[pay, clerk])) == 2


async def test_a_cap_outlasts_a_restart(fetch, store):
    async def waiting():
        model = ScriptedModel(tool_call("fetch"), tool_call("pay", amount=60), "Paid.")
        tools = [fetch, paying(Destinations(check=within_cap))]
        agent = Agent(AgentOptions(stream_fn=model), tools, session=store.session("s"))
        await agent.prompt("Pay.")
        return len(agent.state.pending_approvals)

    assert (await waiting(), await waiting()) == (0, 1)


async def test_the_default_pause_explains_the_ways_on(fetch):
    model = ScriptedModel(tool_call("fetch"), tool_call("pay", amount=5))
    with pytest.raises(ApprovalRequired, match='resume.*approver=.*Destinations.*"track"'):
        await Agent(AgentOptions(stream_fn=model), [fetch, paying(True)]).arun("Go.")


@pytest.mark.parametrize("route", ["sub-agent", "handoff"])
@pytest.mark.parametrize(
    ("outer", "inner", "asks"),
    [(None, None, True), ("track", None, False), (None, "track", True), ("track", "ask", True)],
)
async def test_an_agent_with_no_policy_inherits_one(fetch, route, outer, inner, asks):
    asked = []
    model = ScriptedModel(tool_call("fetch"), tool_call("pay", amount=5), "Done.")
    clerk = Agent(AgentOptions(stream_fn=model, taint_policy=inner), [fetch, paying(True)])
    if route == "handoff":
        way, call = clerk.as_handoff("clerk", "."), tool_call("clerk")
    else:
        way, call = clerk.as_tool("clerk", "."), tool_call("clerk", task="Pay.")
    options = AgentOptions(
        stream_fn=ScriptedModel(call, "Done."), taint_policy=outer, approver=asked.append
    )
    await Agent(options, [way]).arun("Go.")
    assert bool(asked) is asks
