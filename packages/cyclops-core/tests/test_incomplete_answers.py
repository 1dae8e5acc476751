"""An incomplete or wrong answer is never returned as a good one."""

import json
import pickle

import pytest
from pydantic import BaseModel

from cyclops import Agent, AgentHooks, AgentOptions, IncompleteAnswer, Middleware, Stop, tool
from cyclops.core import ContextOverflowError, OutputError, RefusalError
from cyclops.core.testing import ScriptedModel, tool_call
from support.model_server import calls, error, say
from support.strict_servers import ResponsesServer, Turn

ADD = ("add", {"a": 1, "b": 2})


class Report(BaseModel):
    ok: bool


async def read(stream):
    return [piece async for piece in stream]


ENTRY_POINTS = {
    "run": lambda agent: agent.arun("Go."),
    "typed": lambda agent: agent.arun("Go.", Report),
    "stream": lambda agent: read(agent.astream("Go.")),
    "stream_output": lambda agent: read(agent.astream_output("Go.", Report)),
}
ENDINGS = {
    "max_iterations": [calls(ADD), '{"ok": true}'],
    "length": [say("The total you owe is 1", finish="length")],
    "empty": [say(), say(" \n")],
}


@pytest.mark.parametrize("reason", ENDINGS)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
async def test_every_method_that_returns_only_the_answer_raises(server, add, entry_point, reason):
    server.script(*ENDINGS[reason])
    agent = Agent(server.config(max_iterations=1, output_retries=0), [add])
    with pytest.raises(IncompleteAnswer) as raised:
        await ENTRY_POINTS[entry_point](agent)
    assert raised.value.response.stop_reason == reason and not server.replies


@pytest.mark.parametrize("reason", ENDINGS)
async def test_the_response_is_returned_and_a_resume_still_raises(server, add, store, reason):
    ended = []

    class Hooks(AgentHooks):
        def on_run_end(self, content):
            ended.append(content)

    def new_agent():
        config = server.config(max_iterations=1, hooks=Hooks())
        return Agent(config, [add], session=store.session("s"))

    server.script(*ENDINGS[reason])
    response = await new_agent().arun_with_response("Go.")
    with pytest.raises(IncompleteAnswer) as raised:
        await new_agent().aresume()
    assert response.stop_reason == pickle.loads(pickle.dumps(raised.value)).response.stop_reason
    assert response.stop_reason == reason and ended == [response.content] * 2


async def test_a_cut_at_the_users_own_max_tokens_is_an_answer(server):
    server.script(say("Once upon", finish="length"))
    assert await Agent(server.config(max_tokens=2)).arun("Go.") == "Once upon"


@pytest.mark.parametrize("empty", [Turn(), Turn(think="Hm.")])
async def test_an_empty_reply_is_asked_for_once_more(provider, empty):
    provider.script(empty, "42")
    assert await Agent(provider.config()).arun("Go.") == "42"
    assert len(provider.requests) == 2 and "Hm." not in str(provider.requests[1])


async def test_prompt_neither_raises_nor_asks_again(server):
    server.script(say())
    await (agent := Agent(server.config())).prompt("Go.")
    assert len(server.requests) == 1 and agent.state.error_message is None


async def test_a_sub_agents_empty_answer_is_marked(server):
    server.script(calls(("clerk", {"task": "Look."})), say(), say(), "Sorry.")
    clerk = Agent(server.config()).as_tool("clerk", ".")
    response = await Agent(server.config(), [clerk]).arun_with_response("Go.")
    assert response.tool_calls[0].result == "[The sub-agent gave no answer.]"


async def test_a_model_that_never_stops_calling_tools_meets_a_limit_with_agent_options(add):
    model = ScriptedModel(*[tool_call("add", a=1, b=2)] * 500, "Enough.")
    response = await Agent(AgentOptions(stream_fn=model), [add]).arun_with_response("Go.")
    assert (response.stop_reason, len(add.seen)) == ("max_iterations", 500)


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "id": "msg_1", "content": content, **fields}


SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


@pytest.mark.parametrize(
    ("before", "answer"),
    [
        ([message("42", phase="commentary")], "42"),
        ([message("42")], "42\n\n42"),
        ([message("42"), SEARCH], "42\n\n42"),
    ],
)
async def test_the_messages_of_one_reply_are_never_glued_together(before, answer):
    with ResponsesServer() as server:
        server.script(*[Turn("42", blocks=tuple(before))] * 3)
        assert await Agent(server.config()).arun("Go.", int) == 42
        assert await Agent(server.config()).arun("Go.") == answer
        streamed = "".join(await read((agent := Agent(server.config())).astream("Go.")))
    assert streamed == agent.state.messages[-1].text == "42\n\n42"


async def test_a_result_that_overflows_the_window_is_summarised_by_default(server):
    @tool
    def read_log() -> str:
        return "line of the log " * 2000

    too_long = error(400, "prompt is too long")
    server.script(calls(("read_log", {})))
    server.default = lambda request: too_long if len(json.dumps(request)) > 12_000 else "Short."
    agent = Agent(server.config(), [read_log])
    assert [await agent.arun("Read."), await agent.arun("And?")] == ["Short."] * 2

    server.script(calls(("read_log", {})))
    with pytest.raises(ContextOverflowError):
        await Agent(server.config(compaction=False), [read_log]).arun("Read.")


@pytest.mark.parametrize("is_in_a_result", [False, True])
async def test_what_a_content_filter_refused_is_not_sent_again(server, store, is_in_a_result):
    @tool
    def look_up() -> str:
        return "Forbidden words."

    def new_agent():
        return Agent(server.config(), [look_up], session=store.session("s"))

    refusal = error(400, "Filtered.", code="content_filter")
    server.script("Hello.", *[calls(("look_up", {}))] * is_in_a_result)
    server.default = lambda request: refusal if "Forbidden" in str(request) else "Fine."
    await new_agent().arun("Hi.")
    with pytest.raises(RefusalError):
        await new_agent().arun("Look it up." if is_in_a_result else "Forbidden words.")
    with pytest.raises(RefusalError):
        await new_agent().aresume()  # That asks for the same again.
    assert [await new_agent().arun("Next.") for _ in range(2)] == ["Fine."] * 2
    assert "Hi." in str(server.requests[-1]) and "Forbidden" in str(new_agent().messages)


async def test_with_output_guardrails_no_unchecked_text_reaches_a_listener(server, add):
    server.script(calls(ADD, text="The secret is 7."), "The secret, again.", '{"ok": true}')
    agent = Agent(server.config(output_guardrails=[lambda *_: None]), [add])
    events = await read(agent.events("Go.", response_model=Report))
    assert "secret" not in str(events) + str(agent.messages) and '{"ok": true}' in str(events)
    assert str(server.requests[-1]).count("The secret") == 2

    server.default = "The secret."
    with pytest.raises(OutputError) as raised:
        await agent.arun("Again.", Report)
    assert "secret" not in str(raised.value) + str(agent.state.messages)


def test_text_beside_the_tool_calls_that_a_middleware_stops_at_is_no_answer(add):
    class StopAtOnce(Middleware):
        def after_turn(self, turn, context):
            return Stop("enough")

    model = ScriptedModel(["Let me add that.", tool_call("add", a=1, b=2)], "It is 3.")
    agent = Agent(AgentOptions(stream_fn=model, middleware=[StopAtOnce()]), [add])
    with pytest.raises(IncompleteAnswer, match="enough") as raised:
        agent.run("Go.")
    assert raised.value.response.content == "Let me add that."
    assert agent.resume() == "It is 3."
