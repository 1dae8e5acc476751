"""`idempotency_key` and `reconcile`. Cancelling a run's task leaves its session as a crash does."""

import asyncio

import pytest

from cyclops import NOT_DONE, Agent, AgentConfig, ChangeArguments, Middleware, ToolContext, tool
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import open_store
from cyclops.tools.sandbox import code_tool


class Bank:
    """Its first payment hangs, before or after it takes effect."""

    def __init__(self, hangs_after_paying):
        self.keys, self.paid, self.asked, self.is_hanging = [], {}, [], asyncio.Event()
        self.store, self._hangs_after_paying = open_store("sqlite:///:memory:"), hangs_after_paying

    async def pay(self, amount: int, context: ToolContext) -> str:
        self.keys.append(context.idempotency_key)
        is_first = not self.is_hanging.is_set()
        if self._hangs_after_paying or not is_first:
            self.paid[context.idempotency_key] = amount
        self.is_hanging.set()
        await asyncio.sleep(3600 if is_first else 0)
        return "Paid."

    def look_up(self, arguments, context):
        self.asked.append(arguments)
        return "Paid." if context.idempotency_key in self.paid else NOT_DONE

    async def crash_and_resume(self, make_agent):
        run = asyncio.create_task(make_agent(self.store.session("s")).arun("Go."))
        await self.is_hanging.wait()
        run.cancel()
        await asyncio.wait([run])
        agent = make_agent(self.store.session("s"))
        return await agent.aresume(), agent


def calling(call, tools, session=None, **settings):
    """An agent that makes one call, and answers with its result."""

    def reply(request):
        last = request.messages[-1]
        return last.text if last.role == "toolResult" else call

    config = AgentConfig(model="openai/m", stream_fn=ScriptedModel(*[reply] * 4), **settings)
    return Agent(config, tools, session=session)


def paying(place, pay, session, **settings):
    call, tools = tool_call("pay", amount=5), [pay]
    if place == "sub-agent":
        call, tools = tool_call("clerk", task="Pay."), [calling(call, tools).as_tool("clerk", "")]
    elif place == "script":
        call = tool_call("run_code", code="return await tools.pay({amount: 5})")
        tools = [code_tool(tools)]
    return calling(call, tools, session, **settings)


@pytest.mark.parametrize("place", ["agent", "sub-agent", "script"])
@pytest.mark.parametrize("had_paid", [True, False])
async def test_a_call_that_was_cut_off_takes_effect_once_and_has_its_result(place, had_paid):
    bank = Bank(had_paid)
    pay = tool(bank.pay, reconcile=bank.look_up, taints=True)
    answer, agent = await bank.crash_and_resume(lambda session: paying(place, pay, session))
    assert answer == "Paid." and list(bank.paid.values()) == [5] and agent.state.taint == {"pay"}
    assert bank.keys == [*bank.paid] * (1 if had_paid else 2)


@pytest.mark.parametrize("place", ["agent", "sub-agent", "script"])
async def test_an_idempotent_call_keeps_its_key_and_no_other_call_has_it(place):
    bank = Bank(hangs_after_paying=True)
    pay = tool(bank.pay, idempotent=True)
    await bank.crash_and_resume(lambda session: paying(place, pay, session))
    await bank.store.fork_session("s", "fork", at=1)
    await paying(place, pay, bank.store.session("fork")).aresume()
    first, repeated, forked = bank.keys
    assert first == repeated != forked


@pytest.mark.parametrize(
    "reconcile", [lambda *_: 1 / 0, lambda *_: None, lambda *_: asyncio.sleep(9)]
)
async def test_the_outcome_is_unknown_if_reconcile_does_not_tell(reconcile):
    bank = Bank(hangs_after_paying=True)
    pay = tool(bank.pay, reconcile=reconcile, timeout_ms=500)
    answer, _ = await bank.crash_and_resume(lambda session: paying("agent", pay, session))
    assert "outcome is unknown" in answer and len(bank.keys) == 1


async def test_reconcile_gets_the_arguments_that_ran_and_wrappers_see_its_result():
    class Guard(Middleware):
        def check_tool_call(self, call, context):
            return ChangeArguments({"amount": 2})

        async def wrap_tool_call(self, call, call_next, context):
            await call_next(call)
            return call.result("Redacted.")

    bank = Bank(hangs_after_paying=True)
    pay = tool(bank.pay, reconcile=bank.look_up)
    answer, _ = await bank.crash_and_resume(lambda s: paying("agent", pay, s, middleware=[Guard()]))
    assert (answer, bank.asked) == ("Redacted.", [{"amount": 2}])
