"""Workflows that a release left open must replay on every later one. Never record these again."""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from cyclops.temporal._workflow import ConversationWorkflow

STORED = Path(__file__).parents[3] / "tests" / "stored"


@pytest.mark.parametrize("name", ["finished", "paused", "queued"])
async def test_a_history_of_the_first_release_replays(name):
    recorded = (STORED / "1" / "temporal" / f"{name}.json").read_text(encoding="utf-8")
    history = WorkflowHistory.from_json(f"cyclops/{name}", recorded)
    result = await Replayer(workflows=[ConversationWorkflow]).replay_workflow(history)
    assert result.replay_failure is None
