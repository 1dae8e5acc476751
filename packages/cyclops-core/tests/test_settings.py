"""What can be set is taken up, and what the manual promises is so."""

import asyncio

import pytest

from cyclops import Agent, AgentConfig, AgentHooks, AgentOptions, Budget, Middleware, tool
from cyclops.core import AgentTool, BudgetExceeded, Compaction, ConfigurationError, RunAborted
from cyclops.core.testing import ScriptedModel, tool_call
from support.model_server import STALL, Reply, calls


async def test_a_stream_fn_needs_no_model():
    assert await Agent(AgentOptions(stream_fn=ScriptedModel("Hi."))).arun("Go.") == "Hi."


async def test_an_agent_tool_needs_no_subclass_and_takes_options():
    plain = AgentTool(name="a", label="A", description="Does nothing.", parameters={})
    held = plain.with_options(name="b", requires_approval=True)
    model = ScriptedModel([tool_call("a"), tool_call("b")])
    agent = Agent(AgentOptions(stream_fn=model), [plain, held])
    await agent.prompt("Go.")
    assert agent.state.messages[2].is_error and "no execute" in agent.state.messages[2].text
    assert [call.name for call in agent.state.pending_approvals] == ["b"]


async def test_a_setting_assigned_on_an_agent_reaches_its_next_request_and_no_other_agents():
    model = ScriptedModel("One.", "Two.")
    config = AgentOptions(stream_fn=model, session_id="a")
    agent = Agent(config)
    agent.session_id, agent.system_prompt = "b", "Be brief."
    await agent.prompt("Go.")
    await Agent(config).prompt("Go.")
    sent = [(each.options.session_id, each.system_prompt) for each in model.requests]
    assert sent == [("b", "Be brief."), ("a", "")]
    with pytest.raises(ValueError, match="timeout"):
        agent.timeout = -1


def test_a_subclass_takes_settings_as_agent_does(fetch):
    class Mine(Agent):
        pass

    send = tool(lambda: "Sent.", name="send", sensitive=True)
    model = ScriptedModel(tool_call("fetch"), tool_call("send"), "Done.")
    agent = Mine(AgentOptions(stream_fn=model), [fetch, send])
    agent.taint_policy = "block"
    assert agent.run_with_response("Go.").tool_calls[1].is_error
    agent.budget = Budget(total_tokens=0)
    with pytest.raises(BudgetExceeded):
        agent.run("Again.")


def test_a_subclass_cannot_set_a_setting_where_it_has_no_effect():
    with pytest.raises(ConfigurationError, match="Strict.taint_policy"):

        class Strict(Agent):
            taint_policy = "block"

    class Early(Agent):
        def __init__(self):
            self.budget = Budget(cost=1)
            super().__init__()

    with pytest.raises(ConfigurationError, match="self.budget"):
        Early()


async def test_a_second_prompt_says_that_one_is_being_processed():
    agent = Agent(AgentOptions(stream_fn=ScriptedModel(lambda _: agent.prompt("Again."))))
    await agent.prompt("Go.")
    assert "already processing a prompt" in agent.state.error_message


async def test_the_scripted_model_reports_usage_so_a_budget_can_be_tried(add):
    model = ScriptedModel(tool_call("add", a=1, b=2), "3.")
    with pytest.raises(BudgetExceeded):
        await Agent(AgentOptions(stream_fn=model, budget=Budget(total_tokens=5)), [add]).arun("Go.")


async def test_a_time_budget_interrupts_a_server_that_only_keeps_the_connection_alive(server):
    server.script(Reply([b": keep-alive\n\n", STALL]))
    with pytest.raises(BudgetExceeded, match="seconds"):
        await Agent(server.config(budget=Budget(seconds=0.3), timeout=None)).arun("Go.")


async def test_an_aborted_model_call_gets_its_error_hook(server):
    heard = []

    class Hooks(AgentHooks):
        def on_llm_error(self, error):
            heard.append(type(error))

    server.script(Reply([STALL]))
    agent = Agent(server.config(hooks=Hooks()))
    running = asyncio.create_task(agent.prompt("Go."))
    await asyncio.to_thread(server.stalled.wait)
    agent.abort()
    await running
    assert heard == [RunAborted]


async def test_a_reset_during_a_tool_call_leaves_no_stray_result_and_keeps_the_taint(server):
    @tool(taints=True)
    async def clear():
        agent.reset()
        return "A page."

    server.script(calls(("clear", {})), "The page says so.")
    agent = Agent(server.config(), [clear])
    await agent.arun("Go.")
    assert [each.role for each in agent.state.messages] == ["assistant"]
    assert agent.state.taint == {"clear"}


async def test_a_sub_agent_takes_its_parents_compaction_and_a_list_prompt_stays_whole():
    def worker(request):
        if "Summarise" in request.system_prompt:
            return "A summary."
        return "Done." if "A summary." in str(request.messages) else tool_call("read")

    read = tool(lambda: "Text. " * 150, name="read")
    child, parent = ScriptedModel(*[worker] * 12), ScriptedModel(*[worker] * 12)
    clerk = Agent(AgentOptions(stream_fn=child), [read]).as_tool("clerk", "Reads.")
    config = AgentConfig(
        model="test/m", stream_fn=parent, compaction=Compaction(context_window=900)
    )
    await Agent(config, [read]).arun(["Some context.", "The task."])
    assert [each.text for each in parent.requests[-1].messages[:2]] == [
        "Some context.",
        "The task.",
    ]
    config.stream_fn = ScriptedModel(tool_call("clerk", task="Read."), "Done.")
    response = await Agent(config, [clerk]).arun_with_response("Go.")
    assert response.tool_calls[0].result == "Done."


def test_a_class_in_place_of_an_instance_is_named():
    class Timing(Middleware): ...

    with pytest.raises(ValueError, match=r"Timing is a class. Pass an instance of it: Timing\(\)"):
        AgentConfig(model="test", middleware=[Timing])
