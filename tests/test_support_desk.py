"""docs/examples/support_desk.py, as its customer and its staff would use it, and under mypy."""

import os
import subprocess
import sys
from pathlib import Path

from support.model_server import calls
from support.programs import forked_python

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "docs/examples/support_desk.py"


def test_staff_edit_a_refund_while_the_customer_keeps_writing(server, tmp_path):
    def desk(*arguments):
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"}
        command = [*forked_python(), EXAMPLE, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    server.script(calls(("to_billing", {})), calls(("refund", {"order": "A17", "amount": 40})))
    waiting = desk("say", "ann", "Refund A17 to 4111 1111 1111 1111.")
    assert "Waiting for staff" in waiting and desk("say", "ann", "Any news?") == waiting
    server.script("It is refunded.", "A17: 25 is refunded.")
    assert desk("approve", "ann", "25").endswith("A17: 25 is refunded.\n")
    sent = str(server.requests[-1])
    assert all(text in sent for text in ("for Ann", "[card]", "Refunded 25.00", "Any news?"))
    assert b"4111" not in b"".join(path.read_bytes() for path in tmp_path.glob("support.db*"))
    assert len(EXAMPLE.read_text().splitlines()) <= 120


MISTAKES = """
def wrong_prompt(context: RunContext[int]) -> str:
    return ""

def wrong_tool(context: ToolContext[Customer]) -> object:
    return context.deps.age  # error

Agent(TRIAGE, deps=17)  # error
Agent[Customer](deps="Ann")  # error
AgentConfig(model=MODEL, system_prompt=wrong_prompt, input_guardrails=[mask_cards])  # error
AgentConfig(model=MODEL, input_guardrails=[lambda message: None])  # error
name: str = billing.run("Who?", Customer).name
age: int = billing.run("Who?", Customer).name  # error
partial: int = next(billing.stream_output("Who?", Customer))  # error
"""


def test_mypy_passes_the_example_and_catches_wrong_deps_and_answer_types(tmp_path, cache):
    source = EXAMPLE.read_text() + MISTAKES
    (tmp_path / "program.py").write_text(source)
    paths = [ROOT / f"packages/cyclops-{name}/src" for name in ("core", "toolkit", "memory")]
    options = ["--strict", "--follow-imports=silent", "--cache-dir", cache.mkdir("mypy-desk")]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "program.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    found = {int(line.split(":")[1]) for line in checked.stdout.splitlines() if ": error" in line}
    wrong = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# error")}
    assert found == wrong, checked.stdout
