"""What a release made public stays: a line may be added to the snapshot, never taken out."""

import importlib

import pytest

from support.public_api import SNAPSHOT, describe


def test_public_names_signatures_and_flags_match_the_snapshot():
    assert describe() == SNAPSHOT.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("tool", "BaseTool"),
        ("decorators", "tool"),
        ("registry", "ToolRegistry"),
        ("plugins", "Toolkit"),
        ("types", "ToolResult"),
    ],
)
def test_the_toolkits_module_paths_work(module, name):
    found = getattr(importlib.import_module(f"cyclops.toolkit.{module}"), name)
    assert found is getattr(importlib.import_module("cyclops.toolkit"), name)
