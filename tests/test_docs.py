"""Every example in the README files and the manual runs, and prints what its page shows.

Each Python block runs as `__main__`, with no names or files from another. A page's blocks share a
process, to save the time of imports. docs/contributing.md says how to write one.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from markdown.extensions.toc import slugify

from support.examples import blocks_of, examples_of, matches, unchecked_outputs_of
from support.model_server import ModelServer, calls, chunk, error, say, stream
from support.programs import TOOLS, forked_python, require

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")])
# The modules that `pip install . packages/*` does not bring, and what a page must tell the reader.
NOT_INSTALLED = {
    "fastapi": "pip install fastapi",
    "langgraph": "pip install langgraph",
    "opentelemetry": "cyclops-core[otel]",
    "pydantic_evals": "pip install pydantic-evals",
    "pytest": "pip install pytest",
}
RUNNER = """
import logging, os, pathlib, runpy, sys

for script, url in zip(sys.argv[1::2], sys.argv[2::2]):
    folder = script.removesuffix(".py")
    os.mkdir(folder)
    os.chdir(folder)
    if "invoice.pdf" in pathlib.Path(script).read_text("utf-8"):  # The reader brings their own.
        pathlib.Path("invoice.pdf").write_bytes(b"%PDF-1.4")
    os.environ["OPENAI_BASE_URL"] = url
    with open(folder + ".out", "wb") as output:
        os.dup2(output.fileno(), 1)
    runpy.run_path(script, run_name="__main__")
    sys.stdout.flush()
    logging.root.handlers.clear()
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


def runnable(page, language):
    return [block for block in examples_of(page) if block.runs and block.language == language]


def pages_with(language):
    return [page for page in PAGES if runnable(page, language)]


def call(name, /, **arguments):
    return calls((name, arguments))


def model_for(example):
    """A server with the replies of the example's `<!-- model: ... -->` comment."""
    server = ModelServer()
    names = {"call": call, "calls": calls, "error": error, "say": say}
    names |= {"stream": stream, "chunk": chunk}
    server.script(*eval(f"[{example.replies}]", names))
    return server


def run(command, folder, **variables):
    """Run with none of the developer's keys, settings or saved sessions, nor under `uv run`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.endswith("_API_KEY") and not name.startswith(("CYCLOPS_", "UV_RUN_"))
    }
    own = {
        "CYCLOPS_LOCAL_THREADS": "1",  # On busy cores, llama.cpp's threads wait for each other.
        "OPENAI_API_KEY": "x",
        "PATH": os.pathsep.join(
            [str(Path(sys.executable).parent), os.environ["PATH"], str(TOOLS / "conda/bin")]
        ),
        "XDG_CONFIG_HOME": str(folder / "config"),
        "XDG_DATA_HOME": str(folder / "data"),
    }
    return subprocess.run(
        command,
        cwd=folder,
        env=inherited | own | variables,
        stdin=subprocess.DEVNULL,  # An MCP server runs until its input ends.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def check(page, example, printed, server):
    place = f"{name_of(page)}:{example.line}"
    assert matches(example.output, printed), (
        f"{place} shows:\n{example.output}\nBut it prints:\n{printed}"
    )
    assert not server.replies, f"{place} did not ask for all of the model's replies."


def test_no_example_uses_an_undefined_name(tmp_path):
    """Running misses the blocks that are not run, and the functions that no block calls."""
    for page in PAGES:
        for number, (source, _) in enumerate(blocks_of(page)):
            compile(source, page, "exec")
            save(page, number, source, tmp_path)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821"]
    checked = subprocess.run([*ruff, *tmp_path.glob("*.py")], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_programs_print_what_the_page_shows(page, tmp_path):
    examples = runnable(page, "python")
    if any("shell_tool(" in example.source for example in examples):
        require("bwrap")
    scripts = [save(page, block.line, block.source, tmp_path) for block in examples]
    with ExitStack() as stack:
        servers = [stack.enter_context(model_for(example)) for example in examples]
        command = [*forked_python(), "-c", RUNNER]
        for script, server in zip(scripts, servers, strict=True):
            command += [script, server.url]
        ran = run(command, tmp_path)
    assert ran.returncode == 0, ran.stdout
    for example, script, server in zip(examples, scripts, servers, strict=True):
        check(page, example, script.with_suffix(".out").read_text(encoding="utf-8"), server)


@pytest.mark.parametrize("page", pages_with("console"), ids=name_of)
def test_commands_print_what_the_page_shows(page, tmp_path):
    for example in runnable(page, "console"):
        folder = tmp_path / str(example.line)
        folder.mkdir()
        with model_for(example) as server:
            ran = run(["sh", "-c", example.source], folder, OPENAI_BASE_URL=server.url)
        check(page, example, ran.stdout, server)


def test_every_output_that_is_shown_is_checked():
    unchecked = []
    for page in PAGES:
        not_run = [block.output for block in examples_of(page) if not block.runs and block.output]
        unchecked += [(name_of(page), text) for text in [*unchecked_outputs_of(page), *not_run]]
    assert unchecked == []


def test_a_page_names_the_packages_that_its_examples_need():
    unnamed = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for module, advice in NOT_INSTALLED.items():
            if re.search(rf"^(from|import) {module}\b", text, re.MULTILINE) and advice not in text:
                unnamed.append((name_of(page), advice))
    assert unnamed == []


def anchors_of(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    return {slugify(heading, "-") for heading in re.findall(r"(?m)^#+ (.+)", prose)}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        text = page.read_text(encoding="utf-8")
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((name_of(page), path, anchor))
        # A package's README is also read outside the repository, so it names pages without links.
        for path in re.findall(r"`(docs/[\w/.-]+)`", text):
            if not (ROOT / path).exists():
                broken.append((name_of(page), path))
    assert broken == []


def test_the_generated_pages_are_up_to_date(tmp_path):
    written = run([*forked_python(), ROOT / "scripts/ci/write_doc_tables.py", tmp_path], tmp_path)
    assert written.returncode == 0, written.stdout
    for name in ("defaults.md", "exceptions.md"):
        committed = (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
        fresh = (tmp_path / name).read_text(encoding="utf-8")
        assert committed == fresh, f"{name} is stale. Run scripts/docs --tables."
