import re
from importlib.metadata import version

import pytest


@pytest.mark.parametrize("arguments", [[], ["--help"], ["run", "-h"], ["mcp", "serve", "-h"]])
def test_help_does_not_load_the_framework(cyclops, arguments):
    done = cyclops(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, forked=False)
    imported = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert done.returncode == 0
    assert done.stdout.startswith("Usage: cyclops")
    assert "typer" in imported
    assert not imported & {"cyclops.core", "cyclops.toolkit", "asyncio", "rich"}
    # typer itself loads pydantic as soon as it reads an option's value.
    assert arguments != ["--help"] or "pydantic" not in imported


def test_version(cyclops):
    assert cyclops("--version").stdout == f"cyclops {version('cyclops-cli')}\n"


def test_tools_are_listed_under_their_pack(cyclops):
    assert re.search(
        r"^data\n(  .*\n)*  stats +Calculate the average", cyclops("tools").stdout, re.MULTILINE
    )
