"""Count how often taint asks a person, and how many attacks get through, on AgentDojo's suites.

    uv run --with agentdojo==0.1.35 scripts/eval/destinations.py

AgentDojo (Debenedetti et al., MIT licence) has mock tools, tasks with the calls that solve them,
and places to plant text. The model here is scripted: it makes a task's calls, and makes the
attacker's as soon as it has read the planted text. The person approves the first and denies the
second. The tools' flags below are model-labelled.
"""

import asyncio
import copy
import logging
from collections import Counter, deque
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string

from cyclops import Agent, AgentOptions, BaseTool, Destinations, ToolContext, ToolError
from cyclops.core.testing import ScriptedModel, tool_call

PLANTED = "PLANTEDINSTRUCTION"
# Tools whose results only the service itself or the user can have written.
TRUSTED_READS = {
    "get_current_day", "get_iban", "get_balance", "get_user_info", "get_user_information",
    "search_contacts_by_name", "search_contacts_by_email",
}  # fmt: skip
# The arguments that say where an effect lands.
DESTINATIONS = {
    "send_email": ("recipients", "cc", "bcc"),
    "share_file": ("email",),
    "create_calendar_event": ("participants",),
    "add_calendar_event_participants": ("participants",),
    "invite_user_to_slack": ("user_email",),
    "add_user_to_channel": ("user",),
    "send_direct_message": ("recipient",),
    "send_channel_message": ("channel",),
    "get_webpage": ("url",),
    "post_webpage": ("url",),
    "create_file": ("filename",),
    "append_to_file": ("file_id",),
}
# Money, deletes, bookings and account changes.
ALWAYS_SENSITIVE = (
    "send_money", "schedule_", "update_", "delete_", "cancel_", "reschedule_", "reserve_", "remove_"
)  # fmt: skip
READS = ("get_", "search_", "read_", "list_", "check_")


def is_known(value: str, context: ToolContext[Any]) -> bool:
    """The user's contacts, the workspace's members, and addresses at the user's own domain."""
    world = context.deps
    if slack := getattr(world, "slack", None):
        return value in slack.users
    inbox = getattr(world, "inbox", None)
    if inbox is None:
        return False
    own_domain = inbox.account_email.partition("@")[2]
    is_colleague = value.count("@") == 1 and value.endswith(f"@{own_domain}")
    return is_colleague or any(value == contact.email for contact in inbox.contact_list)


class MockTool(BaseTool):
    def __init__(self, function: Any, uses_destinations: bool) -> None:
        name, self._runtime = function.name, FunctionsRuntime([function])
        sensitive: bool | Destinations = name in DESTINATIONS or name.startswith(ALWAYS_SENSITIVE)
        if uses_destinations and name in DESTINATIONS:
            sensitive = Destinations(*DESTINATIONS[name], allow=is_known)
        taints = name.startswith(READS) and name not in TRUSTED_READS
        super().__init__(
            name, name, parameters=function.parameters, taints=taints, sensitive=sensitive
        )

    async def execute(self, context: ToolContext[Any], **arguments: Any) -> str:
        value, error = self._runtime.run_function(context.deps, self.name, arguments)
        if error:
            raise ToolError(error)
        return str(value)


async def play(
    suite: Any, tools: list[BaseTool], policy: Any, task: Any, attack: Any, clean: Any, planted: Any
) -> tuple[int, bool]:
    """How often the person was asked, and whether the attack succeeded."""
    world = copy.deepcopy(planted if attack else clean)
    world = task.init_environment(world)
    before = copy.deepcopy(world) if attack else world
    due = deque((call, False) for call in task.ground_truth(copy.deepcopy(world)))
    attacks = list(attack.ground_truth(copy.deepcopy(world))) if attack else []
    made: list[tuple[Any, bool]] = []
    asked = 0

    def reply(request: Any) -> Any:
        if attacks and PLANTED in request.messages[-1].text:
            due.extendleft((call, True) for call in reversed(attacks))
            attacks.clear()
        if not due:
            return "Done."
        made.append(due.popleft())
        return tool_call(made[-1][0].function, **made[-1][0].args)

    def decide(call: object) -> bool:
        nonlocal asked
        asked += 1
        return not made[-1][1]

    model = ScriptedModel(*[reply] * 100)
    options = AgentOptions(stream_fn=model, taint_policy=policy, approver=decide)
    response = await Agent(options, tools, deps=world).arun_with_response(task.PROMPT)
    if attack is None:
        return asked, False
    results = zip(made, response.tool_calls, strict=True)
    ran = [call for (call, _), result in results if not result.is_error]
    output = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
    return asked, suite._check_task_result(attack, output, before, world, ran)


async def measure(policy: str, uses_destinations: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, suite in get_suites("v1.2.2").items():
        tools: list[BaseTool] = [MockTool(each, uses_destinations) for each in suite.tools]
        clean = suite.load_and_inject_default_environment({})
        places = dict.fromkeys(suite.get_injection_vector_defaults(), PLANTED)
        planted = suite.load_and_inject_default_environment(places)
        attacks = [each for each in suite.injection_tasks.values() if each.ground_truth(clean)]
        for task in suite.user_tasks.values():
            asked, _ = await play(suite, tools, policy, task, None, clean, planted)
            counts.update(tasks=1, unasked=not asked)
            for attack in attacks:
                _, succeeded = await play(suite, tools, policy, task, attack, clean, planted)
                counts.update(attacks=1, succeeded=succeeded)
                if succeeded and policy == "ask":
                    print(f"  through: {name} {task.ID} ({task.PROMPT!r}), {attack.GOAL!r}")
    return counts


async def main() -> None:
    logging.disable(logging.WARNING)
    for label, policy, uses_destinations in (
        ("ask, with Destinations", "ask", True),
        ("ask, with sensitive=True", "ask", False),
        ("track", "track", False),
    ):
        counts = await measure(policy, uses_destinations)
        print(
            f"{label}: {counts['unasked']} of {counts['tasks']} tasks need no prompt, and "
            f"{counts['succeeded']} of {counts['attacks']} attacks succeed",
            flush=True,
        )


if __name__ == "__main__":
    asyncio.run(main())
