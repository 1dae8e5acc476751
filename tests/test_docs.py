"""Every Python example in the README files and the guides runs.

Each block runs as `__main__`, with no names or files from another. A page's blocks share a process,
to save the time of imports. A block after `<!-- not run: REASON -->` is only checked for its syntax
and for undefined names.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.examples import blocks_of
from support.model_server import calls

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")]
RUNNER = """
import os, runpy, sys

for script in sys.argv[1:]:
    folder = script.removesuffix(".py")
    os.mkdir(folder)
    os.chdir(folder)
    runpy.run_path(script, run_name="__main__")
"""


def name_of(page):
    return str(page.relative_to(ROOT))


def save(page, number, source, folder):
    """Write a block to a file, whose line numbers are the page's."""
    script = folder / f"{page.parent.name}-{page.stem}-{number}.py"
    # The tutorial's model is a large download, so the scripted server stands in for it.
    source = source.replace("local/ibm-granite/granite-4.0-350m", "openai/m")
    script.write_text(source, encoding="utf-8")
    return script


def test_no_example_uses_an_undefined_name(tmp_path):
    """Running misses the blocks that are not run, and the functions that no block calls."""
    for page in PAGES:
        for number, (source, _) in enumerate(blocks_of(page)):
            compile(source, page, "exec")
            save(page, number, source, tmp_path)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821"]
    checked = subprocess.run([*ruff, *tmp_path.glob("*.py")], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("page", sorted(filter(blocks_of, PAGES)), ids=name_of)
def test_the_examples_run(page, server, tmp_path):
    server.default = "A scripted answer."
    if page.name == "tutorial.md":
        refund = calls(("refund", {"order": 17}))
        delivery = '{"order": 17, "days": 2}'
        server.script("Shipped.", "Shipped.", delivery, "Shipped.", "Order 42.", refund)
    blocks = enumerate(blocks_of(page))
    scripts = [save(page, number, source, tmp_path) for number, (source, runs) in blocks if runs]
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    ran = subprocess.run(
        [sys.executable, "-c", RUNNER, *scripts],
        cwd=tmp_path,
        env=keyless | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"},
        stdin=subprocess.DEVNULL,  # An MCP server runs until its input ends.
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", sorted(PAGES), ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
