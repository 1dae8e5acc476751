"""Model output that ended early is never taken as whole, wherever it is used."""

import pytest

from cyclops import Agent
from cyclops.core import Compaction, IncompleteAnswer, ProviderError
from support.strict_servers import Turn

pytestmark = pytest.mark.parametrize("end", ["length", "refusal", "unknown", "failure", "early"])


async def test_an_answer(provider, end):
    provider.script(Turn("Half a", end=end))
    work = Agent(provider.config(max_retries=0)).arun_with_response("Go.")
    if end == "length":
        assert (await work).stop_reason == "length"
    else:
        with pytest.raises(ProviderError):
            await work


@pytest.mark.parametrize(("text", "kind"), [("12", int), ("Say [1]. So: [1, 2", list[int])])
async def test_a_typed_value(provider, end, text, kind):
    provider.script(Turn(text, end=end))
    with pytest.raises(IncompleteAnswer if end == "length" else ProviderError):
        await Agent(provider.config(max_retries=0, output_retries=0)).arun("Go.", kind)


async def test_a_sub_agents_answer(provider, end):
    provider.script(Turn(calls=[("clerk", {"task": "Go."})]), Turn("Half a", end=end), "Done.")
    clerk = Agent(provider.config(max_retries=0)).as_tool("clerk", "Works.")
    agent = Agent(provider.config(), [clerk])
    await agent.arun("Go.")
    result = agent.state.messages[2]
    assert "cut off" in result.text if end == "length" else result.is_error


async def test_a_summary(provider, end):
    agent = Agent(provider.config(max_retries=0, compaction=Compaction(context_window=1000)))
    long, more = ({"role": "assistant", "content": "Word. " * n} for n in (280, 90))
    agent.messages = ["First.", long, "Second.", more]
    provider.script(Turn("Half a", end=end), Turn("Half a", end=end), "Done.")
    await agent.prompt("Go.")
    if end == "length":
        assert "The summary was cut off" in str(provider.requests[-1])
    else:
        assert agent.state.error_message and len(provider.requests) == 1
