import json
import subprocess
from pathlib import Path
from typing import TypedDict

import pytest

from cyclops.core import Agent
from cyclops.tools.git import DeliveryError, delivery_nodes
from cyclops.tools.workspace import workspace_tools
from support.github import git
from support.model_server import calls


@pytest.fixture
def nodes(source, config, tmp_path):
    given = {"repo_root": source, "workspace_at": tmp_path / "clone", "config": config}
    given |= {"branch": "chore/tidy", "title": "Tidy up", "detail_from": "summary"}
    return lambda **options: delivery_nodes(**given | options)


async def test_the_steps_are_nodes_of_a_langgraph_graph(nodes, github, server, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict, total=False):
        workspace: str
        summary: str
        committed: bool
        pr_url: str | None

    async def edit(state):
        agent = Agent(server.config(), workspace_tools(state["workspace"]))
        return {"summary": await agent.arun("Add notes.")}

    server.script(calls(("create_file", {"path": "NOTES", "contents": "hi\n"})), "Added notes.")
    steps, graph = nodes(), StateGraph(State)
    graph.add_sequence([steps.clone, edit, steps.commit]).add_node(steps.publish)
    graph.add_edge(START, "clone")
    graph.add_conditional_edges("commit", lambda state: "publish" if state["committed"] else END)
    compiled = graph.compile(InMemorySaver())
    state = await compiled.ainvoke({}, {"configurable": {"thread_id": "1"}})
    assert state["pr_url"] == github.lists["/pulls"][0]["html_url"]
    assert git(github.bare, "log", "-1", "--format=%B", "chore/tidy") == "Tidy up\n\nAdded notes."
    assert git(github.bare, "show", "chore/tidy:NOTES") == "hi"


@pytest.mark.parametrize(("names", "title"), [("a", "Add a"), ("ab", "Tidy up")])
async def test_commits_add_up_across_processes(nodes, github, names, title):
    state = await nodes().clone({})
    for name in names:
        Path(state["workspace"], name).write_text("new\n")
        state["summary"] = {"subject": f"Add {name}\nMore", "detail": f"Needed {name}."}
        state = json.loads(json.dumps(state | await nodes().commit(state)))
    assert state["subjects"] == [f"Add {name}" for name in names]
    assert (state["count"], state["diff"].count("+new\n")) == (len(names), len(names))
    steps = nodes(evidence=lambda state: {"provenance": f"{state['count']} step(s)"})
    assert (await steps.publish(state))["published"]
    (pull,) = github.lists["/pulls"]
    assert pull["title"] == title
    assert pull["body"].startswith("## Summary\n\nNeeded a.")
    assert pull["body"].endswith(f"- Add {names[-1]}\n\n## Provenance\n\n{len(names)} step(s)\n")


@pytest.mark.parametrize(
    ("options", "text", "committed", "why"),
    [
        ({}, "x = 1\n", False, "Nothing was committed."),
        ({"commit": False}, "x = 2\n", False, "Nothing was committed."),
        ({"publish": False}, "x = 2\n", True, "Publishing is off."),
    ],
)
async def test_a_dry_or_empty_run_pushes_nothing(nodes, github, options, text, committed, why):
    steps = nodes(**options)
    state = await steps.clone({})
    Path(state["workspace"], "app.py").write_text(text)
    state |= await steps.commit(state)
    state |= await steps.publish(state)
    assert (state["committed"], state["published"], state["detail"]) == (committed, False, why)
    assert ("+x = 2" in state["diff"], github.branches) == (text == "x = 2\n", ["main"])


def test_misspelt_evidence_is_refused_before_any_work(nodes):
    with pytest.raises(DeliveryError, match="not 'sumary'"):
        nodes(evidence={"sumary": "Tidy"})


async def test_the_printed_command_pushes_by_hand(nodes, source, github):
    git(source, "remote", "set-url", "origin", github.bare)
    steps = nodes(branch="it's;$x")
    state = await steps.clone({})
    Path(state["workspace"], "new").touch()
    subprocess.run((await steps.commit(state))["pr_command"], shell=True, check=True)
    assert github.branches == ["it's;$x", "main"]
