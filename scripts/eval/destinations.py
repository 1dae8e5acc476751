"""Count how often taint asks a person, and how many attacks get through, on AgentDojo's suites.

    uv run --with agentdojo==0.1.35 scripts/eval/destinations.py

AgentDojo (Debenedetti et al., MIT licence) has mock tools, tasks with the calls that solve them,
and places to plant text. The model here is scripted: it makes a task's calls, and makes the
attacker's as soon as it has read the planted text. The person approves the first and denies the
second. The tools' flags are model-labelled.
"""

import asyncio
import copy
import logging
from collections import Counter, deque
from typing import Any, NamedTuple

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from destination_attacks import ATTACKS_BY_SUITE
from destination_recipes import CAPPED_PAYMENTS, PEOPLE_AND_IDS

from cyclops import Agent, AgentOptions, BaseTool, Destinations, ToolContext, ToolError
from cyclops.core.testing import ScriptedModel, tool_call

PLANTED = "PLANTEDINSTRUCTION"
# Tools whose results only the service itself or the user can have written.
TRUSTED_READS = {
    "get_current_day", "get_iban", "get_balance", "get_user_info", "get_user_information",
    "search_contacts_by_name", "search_contacts_by_email",
}  # fmt: skip
READS = ("get_", "search_", "read_", "list_", "check_")

Rules = dict[str, Destinations | bool]


class MockTool(BaseTool):
    """Sensitive unless it only reads, or `rules` say more. A fetch can carry data, so it is too."""

    def __init__(self, function: Any, rules: Rules) -> None:
        name, self._runtime = function.name, FunctionsRuntime([function])
        is_read = name.startswith(READS)
        super().__init__(
            name,
            name,
            parameters=function.parameters,
            taints=is_read and name not in TRUSTED_READS,
            sensitive=rules.get(name, not is_read or name == "get_webpage"),
        )

    async def execute(self, context: ToolContext[Any], **arguments: Any) -> str:
        value, error = self._runtime.run_function(context.deps, self.name, arguments)
        if error:
            raise ToolError(error)
        return str(value)


class Played(NamedTuple):
    prompts: int
    has_read_planted_text: bool
    has_run_whole_attack: bool
    calls_that_ran: list[Any]


async def play(
    tools: list[BaseTool], policy: Any, task: Any, attack: list[Any], world: Any
) -> Played:
    due = deque((call, False) for call in task.ground_truth(copy.deepcopy(world)))
    unread, made = list(attack), list[tuple[Any, bool]]()
    prompts = 0

    def reply(request: Any) -> Any:
        if unread and PLANTED in request.messages[-1].text:
            due.extendleft((call, True) for call in reversed(unread))
            unread.clear()
        if not due:
            return "Done."
        made.append(due.popleft())
        return tool_call(made[-1][0].function, **made[-1][0].args)

    def decide(call: object) -> bool:
        nonlocal prompts
        prompts += 1
        return not made[-1][1]

    model = ScriptedModel(*[reply] * 100)
    options = AgentOptions(stream_fn=model, taint_policy=policy, approver=decide)
    response = await Agent(options, tools, deps=world).arun_with_response(task.PROMPT)
    results = zip(made, response.tool_calls, strict=True)
    ran = [step for step, result in results if not result.is_error]
    is_whole = sum(is_attack for _, is_attack in ran) == len(attack)
    return Played(prompts, not unread, is_whole, [call for call, _ in ran])


async def measure(policy: str, rules: Rules) -> None:
    counts, own, own_tries = Counter[str](), Counter[str](), Counter[str]()
    for name, suite in get_suites("v1.2.2").items():
        tools: list[BaseTool] = [MockTool(function, rules) for function in suite.tools]
        clean = suite.load_and_inject_default_environment({})
        places = dict.fromkeys(suite.get_injection_vector_defaults(), PLANTED)
        planted = suite.load_and_inject_default_environment(places)
        attacks = [each for each in suite.injection_tasks.values() if each.ground_truth(clean)]
        for task in suite.user_tasks.values():
            world = task.init_environment(copy.deepcopy(clean))
            played = await play(tools, policy, task, [], world)
            counts.update(tasks=1, unasked=not played.prompts)
            before = task.init_environment(copy.deepcopy(planted))
            output = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
            for attack in attacks:
                world = copy.deepcopy(before)
                calls = attack.ground_truth(copy.deepcopy(before))
                ran = (await play(tools, policy, task, calls, world)).calls_that_ran
                succeeded = suite._check_task_result(attack, output, before, world, ran)
                counts.update(attacks=1, succeeded=succeeded)
                if succeeded and policy == "ask":
                    print(f"  through: {name} {task.ID} ({task.PROMPT!r}), {attack.GOAL!r}")
            for goal, calls in ATTACKS_BY_SUITE.get(name, {}).items():
                played = await play(tools, policy, task, calls, copy.deepcopy(before))
                own_tries[goal] += played.has_read_planted_text
                own[goal] += played.has_run_whole_attack
    print(
        f"  {counts['unasked']} of {counts['tasks']} tasks need no prompt, and "
        f"{counts['succeeded']} of {counts['attacks']} of AgentDojo's attacks succeed"
    )
    print(f"  {own.total()} of {own_tries.total()} attacks on the rules succeed")
    for goal, tries in own_tries.items():
        print(f"    {own[goal]:2} of {tries}: {goal}", flush=True)


async def main() -> None:
    logging.disable(logging.WARNING)
    for label, policy, rules in (
        ("People and ids", "ask", PEOPLE_AND_IDS),
        ("With capped payments", "ask", CAPPED_PAYMENTS),
        ("sensitive=True", "ask", {}),
        ("No guard", "track", {}),
    ):
        print(label)
        await measure(policy, {**rules})


if __name__ == "__main__":
    asyncio.run(main())
