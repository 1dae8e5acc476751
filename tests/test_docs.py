"""Every Python example in the README files and the guides runs.

A page's blocks run in order as one plain script, in a process and a folder of their own.
A block after `<!-- not run: REASON -->` is only compiled.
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
import sys
sys.path.insert(0, sys.argv[2])
from support.examples import blocks_of

page = sys.modules.setdefault("example", type(sys)("example")).__dict__
for source, runs in blocks_of(sys.argv[1]):
    # The tutorial's model is a large download, so the scripted server stands in for it.
    source = source.replace("local/ibm-granite/granite-4.0-350m", "openai/m")
    code = compile(source, sys.argv[1], "exec")
    if runs:
        exec(code, page)
"""


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", sorted(filter(blocks_of, PAGES)), ids=name_of)
def test_the_examples_run(page, server, tmp_path):
    server.default = "A scripted answer."
    if page.name == "tutorial.md":
        refund = calls(("refund", {"order": 17}))
        server.script("Shipped.", '{"order": 17, "days": 2}', "Shipped.", "Order 42.", refund)
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    ran = subprocess.run(
        [sys.executable, "-c", RUNNER, page, ROOT / "tests"],
        cwd=tmp_path,
        env=keyless | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", sorted(PAGES), ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
