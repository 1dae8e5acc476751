"""The middleware and the adapter in the guides, as a package outside the checkout.

Each goes through streaming, a sub-agent, a script, compaction, and an approval that another process
resumes.
"""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest

from support.examples import blocks_of
from support.model_server import ModelServer, Reply, calls, say
from support.programs import forked_python

DOCS = Path(__file__).parents[1] / "docs/guides"
ADDRESS = "ann@example.com"
PROGRAM = """
import json, sys
from acme import *
from cyclops import Agent, AgentConfig, ApprovalRequired, CyclopsError, get_model, tool
from cyclops.core import Compaction
from cyclops.memory import open_store
from cyclops.tools.sandbox import code_tool

step, url, other_url, extension = sys.argv[1:]
store, seen = open_store("sqlite:///agents.db"), {"looked_up": [], "paid": [], "streamed": ""}

@tool
def look_up(who: str) -> dict:
    seen["looked_up"].append(who)
    return {"orders": 41, "contact": who}

@tool(requires_approval=True)
def pay(to: str) -> str:
    seen["paid"].append(to)
    return "Paid."

extension, model = eval(extension), get_model("openai", "m", base_url=url, api_key="first-key")
if isinstance(extension, AcmeAdapter):
    extension, model = None, get_model("acme", "m", adapter=extension, base_url=url, api_key="k")
tools = [look_up, pay, code_tool([look_up]), Agent(model, [look_up]).as_tool("research", ".")]
tools.append(tool(lambda: "Filler. " * 900, name="read"))
config = AgentConfig(model=model, compaction=Compaction(context_window=4000))
config.middleware = [extension] if extension else []
agent = Agent(config, tools, session=store.session("s"), deps="tenant")

def listen(event, cancellation):
    if event.type == "message_update" and event.assistant_message_event.type == "text_delta":
        seen["streamed"] += event.assistant_message_event.delta

agent.subscribe(listen)
try:
    if step == "start":
        seen["streamed"] = "".join(agent.stream("Pay ann@example.com now."))
    else:
        agent.load()
        seen["answer"] = agent.resume({agent.state.pending_approvals[0].id: True})
except CyclopsError as error:
    seen["error"] = type(error).__name__
seen["results"] = [m.text for m in agent.state.messages if m.role == "toolResult"]
print(json.dumps(seen))
"""


def package_from_guides():
    """The imports, constants, functions and classes of the guides, without their sample runs."""
    kept = []
    for page in ("middleware.md", "custom-models.md"):
        for source, _ in blocks_of(DOCS / page):
            for node in ast.parse(source).body:
                is_constant = isinstance(node, ast.Assign) and node.targets[0].id.isupper()
                is_definition = ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef
                kept += (
                    [ast.unparse(node)] if is_constant or isinstance(node, is_definition) else []
                )
    source = "\n".join(kept)
    assert not re.search(r"\._(?!_)", source)
    return source


class Model:
    """It takes its steps in order, and names the person as the requests do."""

    def __init__(self):
        self.steps = iter(
            [
                "look_up",
                "research",
                "look_up",
                "Found",
                "run_code",
                "read",
                "pay",
                "look_up",
                "Paid",
            ]
        )
        self.summaries = 0

    def __call__(self, request):
        who = re.search(rf"{ADDRESS}|<mail0>", json.dumps(request))[0]
        if "Summarise this" in json.dumps(request):
            self.summaries += 1
            return self.reply(request, f"We are paying {who}.")
        arguments = {
            "look_up": {"who": who},
            "research": {"task": f"Find {who}."},
            "run_code": {"code": f"return (await tools.look_up({{who: '{who}'}})).orders + 1"},
            "read": {},
            "pay": {"to": who},
        }
        step = next(self.steps)
        if step not in arguments:
            return self.reply(request, f"{step} {who}.")
        return self.reply(request, f"For {who}. ", step, arguments[step])

    def reply(self, request, text, name=None, arguments=None):
        if "turns" not in request:
            return calls((name, arguments), text=text) if name else say(text[:7], text[7:])
        call = [{"call": "c1", "tool": name, "with": arguments}] if name else []
        lines = [{"say": text[:7]}, {"say": text[7:]}, *call, {"read": 7, "wrote": 3}]
        return Reply([json.dumps(line).encode() + b"\n" for line in lines])


@pytest.fixture
def other():
    with ModelServer() as started:
        yield started


@pytest.fixture
def run_with(server, other, tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text(package_from_guides())
    server.default = other.default = model = Model()

    def run(extension):
        def process(step):
            command = [*forked_python(), "-c", PROGRAM, step, server.url, other.url, extension]
            return json.loads(subprocess.check_output(command, cwd=tmp_path))

        first = process("start")
        assert (first["error"], first["streamed"]) == ("ApprovalRequired", f"For {ADDRESS}. " * 5)
        assert first["results"][1:3] == [f"Found {ADDRESS}.", "42"] and model.summaries
        second = process("resume")
        assert second["paid"] == [ADDRESS]
        return first, second

    return run


def test_redaction_hides_the_address_from_every_request_and_restores_it(run_with, server):
    first, second = run_with("Redact()")
    assert ADDRESS not in json.dumps(server.requests) and first["looked_up"] == [ADDRESS] * 3
    assert second["answer"] == f"Paid {ADDRESS}." and second["streamed"].endswith(second["answer"])


def test_the_cache_serves_the_sub_agent_the_script_and_the_next_process(run_with):
    first, second = run_with("Cache('look_up')")
    assert (first["looked_up"], second["looked_up"]) == ([ADDRESS], [])
    assert second["results"][-1] == first["results"][0]


def test_routing_sends_summaries_and_sub_agents_elsewhere_with_their_own_key(
    run_with, server, other
):
    run_with("Route(get_model('groq', 'small', base_url=other_url, api_key='other-key'))")
    assert {headers["authorization"] for headers in other.headers} == {"Bearer other-key"}
    assert {headers["authorization"] for headers in server.headers} == {"Bearer first-key"}
    assert len(server.requests) == 7 and "Summarise" not in json.dumps(server.requests)


def test_a_tenants_budget_counts_every_call_in_both_processes(run_with, server):
    _, second = run_with("TenantBudget(store, tokens=100)")  # Each call uses 10.
    assert (second["error"], len(server.requests)) == ("GuardrailError", 10)


def test_repeats_are_counted_in_the_sub_agent_the_script_and_the_next_process(run_with):
    _, second = run_with("StopRepeats(limit=4)")
    assert second["looked_up"] == [ADDRESS] and second["error"] == "IncompleteAnswer"


def test_an_adapter_for_another_protocol_does_all_of_it(run_with, server):
    _, second = run_with("AcmeAdapter()")
    assert second["answer"] == f"Paid {ADDRESS}." and server.headers[0]["x-acme-key"] == "k"
