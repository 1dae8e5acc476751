"""A coding agent that edits one folder and runs its tests. It gets no shell.

It asks before its first change with each tool, and before the first test run.

python coding_agent.py my_project "Make the tests pass."
"""

import os
import sys

from cyclops import Agent, AgentConfig, Approve, Budget
from cyclops.core import AgentEvent, PendingApproval
from cyclops.tools.workspace import coding_tools, diagnostics_tool


def show(event: AgentEvent, cancellation: object) -> None:
    if event.type == "tool_execution_end":
        print(event.tool_name, "failed" if event.is_error else "done")


def ask(call: PendingApproval) -> Approve | bool:
    answer = input(f"Run {call.name} with {call.arguments!r}, and later calls like it? [y/N] ")
    return Approve(always=True) if answer.strip() == "y" else False


def main(folder: str, task: str) -> None:
    # The tests run code that the model wrote, with your rights. Use a container for strangers.
    tests = diagnostics_tool(folder, sys.executable, ["-B", "-m", "unittest"], name="run_tests")
    config = AgentConfig(
        model=os.environ.get("MODEL", "openai/gpt-5.4-mini"),
        system_prompt="Read a file before you edit it. Run the tests before you answer.",
        max_iterations=40,
        budget=Budget(total_tokens=500_000),
        compaction=True,
        long_results="page",
        approver=ask,
    )
    agent = Agent(config, [*coding_tools(folder), tests])
    agent.subscribe(show)
    print(agent.run(task))


if __name__ == "__main__":
    main(*sys.argv[1:])
