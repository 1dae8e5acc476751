"""The packages as users get them: built, and installed outside the checkout with no lock file."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.examples import blocks_of
from support.model_server import calls

ROOT = Path(__file__).parents[1]
UV = ROOT / "scripts" / "uv"
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
WITHOUT_CORE = [name for name in PACKAGES if re.search("toolkit|tools|mcp", name)]
# Beyond its README's example, for a package whose example cannot run here or does little.
USES = {
    "cyclops-cli": """
import subprocess, sys, pathlib
command = pathlib.Path(sys.executable).with_name("cyclops")
answer = subprocess.check_output([command, "run", "Hi", "--model", "openai/m"], text=True)
assert answer == "A scripted answer.\\n", answer
""",
    "cyclops-core": """
import cyclops
assert cyclops.Agent(cyclops.AgentConfig(model="openai/m")).run("Hi") == "A scripted answer."
try:
    cyclops.MCPClient
except ImportError as error:
    assert "cyclops-mcp" in str(error)
else:
    raise AssertionError("MCPClient came without its package")
from cyclops.core import ConfigurationError
assert Agent("openai/gpt-5.4-mini").run_with_response("Hi.").cost > 0
for model, extra in [("cohere/command-r", "litellm"), ("vertex_ai/gemini-2.5-pro", "vertex")]:
    try:
        Agent(model).run("Hi.")
    except ConfigurationError as error:
        assert f"pip install 'cyclops-core[{extra}]'" in str(error)
    else:
        raise AssertionError(model)
""",
    "cyclops-local": """
from cyclops import Agent, AgentConfig
model = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
assert Agent(AgentConfig(model=model, max_tokens=4)).run("Hi")
""",
    "cyclops-server": """
import asyncio, socket, aiohttp, uvicorn
async def visit():
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app))
    serving = asyncio.create_task(server.serve([listener]))
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
        assert "static/app.js" in await (await client.get("/")).text()
        assert (await client.get("/static/style.css")).status == 200
        body = {"threadId": "t", "messages": [{"id": "1", "role": "user", "content": "Hi"}]}
        assert "A scripted answer." in await (await client.post("/ag-ui", json=body)).text()
    server.should_exit = True
    await serving
asyncio.run(visit())
""",
    "cyclops-temporal": """
import asyncio, os
from cyclops import CyclopsError
from cyclops.temporal import AgentClient
try:
    asyncio.run(AgentClient.connect(os.environ["CLOSED_ADDRESS"]))
except CyclopsError as error:
    assert os.environ["CLOSED_ADDRESS"] in str(error)
else:
    raise AssertionError("connected to nothing")
""",
}

pytestmark = pytest.mark.timeout(600)  # With an empty cache, the first install downloads it all.


def run(*command, cwd, **variables):
    # `uv run` names the checkout's environment, which must play no part here.
    env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    ran = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def install(folder, *arguments):
    run(UV, "venv", "--quiet", "--python", sys.executable, cwd=folder)
    # Named, or a developer's UV_PYTHON or conda environment would get the packages.
    run(UV, "pip", "install", "--quiet", "--python", ".venv", *arguments, cwd=folder)
    return folder / ".venv" / "bin"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of archives, and the names in the order they were built."""
    folder = tmp_path_factory.mktemp("dist")
    said = run(ROOT / "scripts" / "build", "--out-dir", folder, cwd=folder)
    # Each sibling is pinned to its wheel, so that no index is ever asked for one of our names.
    wheels = [f"{path.name.split('-')[0]} @ {path.as_uri()}" for path in folder.glob("*.whl")]
    (folder / "siblings.txt").write_text("\n".join(wheels))
    return folder, [line.split()[0] for line in said.splitlines()]


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree as it is now."""
    target = tmp_path / "cyclops"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add everything"]):
        run("git", *arguments, cwd=target)
    return target


def test_packages_are_built_after_those_they_need(built):
    _, order = built
    assert sorted(order) == ["cyclops-all", *PACKAGES]
    for name in PACKAGES:
        project = tomllib.loads((ROOT / "packages" / name / "pyproject.toml").read_text())[
            "project"
        ]
        for needed in re.findall(r"cyclops-[\w-]+", " ".join(project["dependencies"])):
            assert order.index(needed) < order.index(name)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_wheel_works_alone(package, built, server, tmp_path):
    programs = install(tmp_path, package, "--constraints", built[0] / "siblings.txt")
    examples = [code for code, runs in blocks_of(ROOT / "packages" / package / "README.md") if runs]
    source = "\n".join([*examples, USES.get(package, "")])
    assert source.strip()
    (tmp_path / "use.py").write_text(source)
    server.default = "A scripted answer."
    variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"}
    variables["CYCLOPS_LOCAL_THREADS"] = "1"  # On busy cores, its threads wait for each other.
    with socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        variables["CLOSED_ADDRESS"] = f"127.0.0.1:{closed.getsockname()[1]}"
        run(programs / "python", "use.py", cwd=tmp_path, **variables)
    installed = run(UV, "pip", "freeze", "--python", ".venv", cwd=tmp_path)
    assert ("litellm" in installed) is (package == "cyclops-cli")
    assert ("cyclops-core" in installed) is (package not in WITHOUT_CORE)
    if package == "cyclops-core":
        files = (programs.parent / "lib").rglob("*")
        size = sum(file.stat().st_size for file in files if file.suffix != ".pyc")
        assert len(installed.splitlines()) <= 25 and size <= 30_000_000


def test_an_install_from_the_repositorys_url_runs_the_command(clone, server, tmp_path):
    programs = install(tmp_path, f"git+{clone.as_uri()}")
    server.script(calls(("calculator", {"expression": "6 * 7"})), "It is 42.")
    arguments = ["run", "6 * 7?", "--model", "openai/m", "--api-base", server.url]
    assert run(programs / "cyclops", *arguments, cwd=tmp_path) == "It is 42.\n"
    assert "42" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("opened_on_checkout", [True, False])
def test_pyright_resolves_every_package_of_an_editable_install(opened_on_checkout, tmp_path):
    typed = ROOT.glob("packages/*/src/cyclops/**/py.typed")
    modules = [str(path.parent).rpartition("/src/")[2].replace("/", ".") for path in typed]
    assert len(modules) >= len(PACKAGES)
    program = tmp_path / "use.py"
    program.write_text(
        "".join(f"import {module}\n" for module in modules)
        + "from cyclops import Agent, MCPClient, tool\n"
        + "from cyclops.tools.web import web_fetch_tool\n"
        + "reveal_type((Agent(), MCPClient(), web_fetch_tool()))\n"
    )
    checked = subprocess.run(
        # With --outputjson, the launcher does not ask an index for a newer version.
        [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, program],
        cwd=ROOT if opened_on_checkout else tmp_path,
        capture_output=True,
        text=True,
    )
    findings = [each["message"] for each in json.loads(checked.stdout)["generalDiagnostics"]]
    assert len(findings) == 1, findings
    assert findings[0].endswith('is "tuple[Agent[Any], MCPClient, BaseTool]"')


def test_one_command_sets_the_version_and_the_ranges(clone):
    for version in ("3.14.2rc1", "3.14.2"):
        run(clone / "scripts" / "release" / "set_version", version, cwd=clone)
    for path in [clone / "pyproject.toml", *clone.glob("packages/*/pyproject.toml")]:
        project = tomllib.loads(path.read_text())["project"]
        extras = project.get("optional-dependencies", {}).values()
        needs = [each for group in [project["dependencies"], *extras] for each in group]
        assert project["version"] == "3.14.2"
        assert all(each.endswith("==3.14.2") for each in needs if each.startswith("cyclops-"))
    build = clone / "scripts" / "build"
    assert run(build, "cyclops-toolkit-v3.14.2", cwd=clone) == "cyclops-toolkit 3.14.2\n"
    assert len(list(clone.glob("dist/cyclops_*"))) == 2
    stale = subprocess.run([build, "cyclops-toolkit-v3.14.1"], capture_output=True, text=True)
    assert stale.returncode != 0
    assert "is at 3.14.2" in stale.stderr
