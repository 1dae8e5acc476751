"""skills_tool, beside the format's reference validator."""

import pytest
import skills_ref

from cyclops.toolkit import ToolContext, ToolDefinitionError, ToolError
from cyclops.tools.workspace import WorkspaceEscapeError, skills_tool


def add_skill(root, folder, front_matter, encoding="utf-8", newline="\n"):
    (root / folder).mkdir(parents=True)
    text = f"---\n{front_matter}\n---\n# Rules\nBe brief, café.\n"
    (root / folder / "SKILL.md").write_text(text, encoding, newline=newline)
    return root / folder


async def test_descriptions_are_in_the_prompt_and_the_rest_comes_on_demand(tmp_path):
    folder = add_skill(tmp_path, "notes", "name: notes\ndescription: Write release notes.")
    (folder / "forms").mkdir()
    (folder / "forms/short.md").write_text("One line.")
    tool, context = skills_tool([tmp_path]), ToolContext()
    assert "- notes: Write release notes." in tool.description
    assert "Be brief" not in tool.description and tool.taints
    for _ in range(2):
        assert await tool.invoke({"name": "notes"}, context) == (
            "# Rules\nBe brief, café.\n\n[Files of this skill, to give as path: forms/short.md]"
        )
    assert await tool.execute(name="notes", path="forms/short.md") == "One line."
    with pytest.raises(ToolError, match="There are: notes"):
        await tool.execute(name="other")
    (tmp_path / "secret").touch()
    (folder / "link").symlink_to("../secret")
    for path in ("../secret", "link"):
        with pytest.raises(WorkspaceEscapeError):
            await tool.execute(name="notes", path=path)


@pytest.mark.parametrize(
    ("folder", "front_matter", "cause"),
    [
        ("a-1", "name: a-1\ndescription: >\n  Two\n  lines.\nlicense: MIT", None),
        ("a", "name: 'a'\ndescription: \"Say: hi\"\nmetadata:\n  name: b", None),
        ("12", "name: 12\ndescription: no", None),
        ("cafe\u0301", "name: café\ndescription: d", None),
        ("技能", "name: 技能\ndescription: d", None),
        ("a" * 64, f"name: {'a' * 64}\ndescription: {'d' * 1024}", None),
        ("a" * 65, f"name: {'a' * 65}\ndescription: d", "at most 64"),
        ("a", f"name: a\ndescription: {'d' * 1025}", "over 1,024"),
        ("A", "name: A\ndescription: d", "lower-case"),
        ("a--b", "name: a--b\ndescription: d", "hyphens"),
        ("a-", "name: a-\ndescription: d", "hyphens"),
        ("a_b", "name: a_b\ndescription: d", "hyphens"),
        ("a", "name: b\ndescription: d", "that of its folder"),
        ("a", "name: a", "no description"),
        ("a", "name: a\ndescription: ''", "no description"),
        ("a", "description: d", "no name"),
    ],
)
def test_a_skill_loads_where_the_validator_passes_it(tmp_path, caplog, folder, front_matter, cause):
    place = add_skill(tmp_path, folder, front_matter)
    add_skill(tmp_path, "good", "name: good\ndescription: Fine.")
    description = skills_tool([tmp_path]).description
    assert bool(skills_ref.validate(place)) == bool(cause)
    assert "- good: Fine." in description
    if cause:
        assert description.count("\n- ") == 1
        assert str(place) in caplog.text and cause in caplog.text
    else:
        theirs = skills_ref.read_properties(place)
        assert f"- {theirs.name}: {' '.join(theirs.description.split())}" in description


@pytest.mark.parametrize(
    ("more", "encoding", "newline"),
    [
        ("", "utf-8-sig", "\r\n"),
        ("", "utf-16", "\r\n"),
        ("\nhint: [unclosed\nversion: 2", "utf-8", "\n"),
    ],
)
async def test_a_skill_loads_as_people_save_it(tmp_path, more, encoding, newline):
    add_skill(tmp_path, "a", f"name: a\ndescription: Use when: asked{more}", encoding, newline)
    tool = skills_tool(tmp_path / "a")
    assert tool.description.endswith("- a: Use when: asked")
    assert await tool.execute(name="a") == "# Rules\nBe brief, café."


def test_each_skipped_skill_gets_a_warning(tmp_path, caplog):
    add_skill(tmp_path, "one/old", "name: old\ndescription: d", "cp1252")
    add_skill(tmp_path, "one/a", "name: a\ndescription: First.")
    add_skill(tmp_path, "two/a", "name: a\ndescription: Second.")
    add_skill(tmp_path, "two/bare", "").joinpath("SKILL.md").write_text("# No front matter")
    assert skills_tool([tmp_path / "one", tmp_path / "two"]).description.endswith(":\n- a: First.")
    for cause in ("Save it as UTF-8", "has that name already", "must start with front matter"):
        assert cause in caplog.text
    with pytest.raises(ToolDefinitionError, match="exists"):
        skills_tool([tmp_path / "three"])
