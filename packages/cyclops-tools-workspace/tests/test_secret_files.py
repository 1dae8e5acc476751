"""Ignored dotfiles and private keys stay away from the model."""

import subprocess

import pytest

from cyclops.toolkit import ToolError
from cyclops.tools.workspace import coding_tools, skills_tool

KEY = "-----BEGIN PRIVATE KEY-----\nSECRET" + "A" * 60 + "\n-----END PRIVATE KEY-----\n"
SECRETS = {
    ".env": "A=SECRET",
    "app/.env.local": "A=SECRET",
    "app/.token": "SECRET",
    ".deploy/password": "SECRET",
    "build/.env": "A=SECRET",
    "id_ed25519": "SECRET",
    "certs/server.txt": KEY,
    "account.json": '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
}
OPEN = {
    ".env.example": "A=OPEN",
    ".env.ci": "A=OPEN",
    ".editorconfig": "OPEN",
    "debug.log": "OPEN",
    ".venv/lib/module.py": "OPEN",
    "parse.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"  # OPEN',
}


@pytest.fixture
def project(tmp_path):
    rules = {".gitignore": ".env.ci\n/app/.token\n.deploy/\n.venv\n*.log\n.DS_Store\n"}
    for path, text in (SECRETS | OPEN | rules).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    for command in ("init -q", "add -f .env.ci certs"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    return tmp_path


def tools_in(root, **options):
    return {tool.name: tool for tool in coding_tools(root, **options)}


@pytest.mark.parametrize("path", SECRETS)
async def test_no_tool_opens_moves_or_deletes_one(project, path):
    (project / "link.txt").symlink_to(path)
    tools = tools_in(project)
    for name, arguments in [
        ("read_file", {"path": path}),
        ("read_file", {"path": "link.txt"}),
        ("search", {"path": path, "query": "SE"}),
        ("edit_file", {"path": path, "find": "SECREX", "replace": ""}),
        ("move_file", {"path": path, "to": "open.txt"}),
        ("delete_file", {"path": path}),
    ]:
        with pytest.raises(ToolError, match="closed to you.*allow_files"):
            await tools[name].execute(**arguments)
    assert (project / path).read_text() == SECRETS[path]


@pytest.mark.parametrize("regex", [False, True])
@pytest.mark.parametrize("path", [".", "app", ".deploy", "build"])
async def test_a_search_does_not_tell_whether_one_matches(project, path, regex):
    search = tools_in(project)["search"]
    hit, miss = [
        await search.execute(query=q, path=path, regex=regex) for q in ("SECRET", "ABSENT")
    ]
    assert hit == miss.replace("ABSENT", "SECRET")


@pytest.mark.parametrize("path", OPEN)
async def test_other_files_stay_open(project, path):
    assert "OPEN" in await tools_in(project)["read_file"].execute(path=path)


async def test_a_glob_allows_some(project):
    tools = tools_in(project, allow_files=[".env.*", "certs/"])
    assert await tools["read_file"].execute(path="app/.env.local") == "A=SECRET"
    assert "certs/server.txt" in await tools["search"].execute(query="SECRET")
    with pytest.raises(ToolError, match="closed to you"):
        await tools["read_file"].execute(path=".env")


async def test_a_folder_moves_only_if_its_secrets_stay_closed(project):
    move = tools_in(project)["move_file"]
    with pytest.raises(ToolError, match="app/.token.*closed to you"):
        await move.execute(path="app", to="moved")
    (project / "app/.token").rename(project / "app/.DS_Store")
    await move.execute(path="app", to="moved")
    assert (project / "moved/.env.local").exists()


async def test_a_skill_does_not_give_its_env_file_away(tmp_path):
    (skill := tmp_path / "deploy").mkdir()
    (skill / "SKILL.md").write_text("---\nname: deploy\ndescription: Deploys.\n---\nDo it.")
    (skill / ".env").write_text("A=SECRET")
    with pytest.raises(ToolError, match="closed to you"):
        await skills_tool(skill).execute(name="deploy", path=".env")
