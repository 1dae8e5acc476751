"""Core's table of models is generated, and has to be kept in step with LiteLLM's."""

import json
import runpy
from pathlib import Path

from cyclops.core import get_model
from cyclops.core._data.model_table import OWN_TABLE, litellm_table

SCRIPT = Path(__file__).parents[1] / "scripts" / "release" / "write_model_table.py"


def test_the_table_has_every_model_that_litellm_has_for_the_direct_providers():
    wanted = runpy.run_path(str(SCRIPT))["rows_of"](json.loads(litellm_table().read_bytes()))
    lines = [line.split("\t") for line in OWN_TABLE.read_text().splitlines() if line[0] != "#"]
    found = {name: json.loads(row) for _, *names, row in lines for name in names}
    assert found == wanted, f"Run {SCRIPT.name}."


def test_a_model_has_its_price_however_it_is_named_or_reached():
    profile = "us.anthropic.claude-sonnet-4-6"
    arn = f"arn:aws:bedrock:us-east-1:1:inference-profile/{profile}"
    costs = [get_model("bedrock", name).cost for name in (profile, f"converse/{profile}", arn)]
    assert costs[0] and costs == costs[:1] * 3
    assert get_model("perplexity", "sonar").cost  # Only LiteLLM's table has it.
