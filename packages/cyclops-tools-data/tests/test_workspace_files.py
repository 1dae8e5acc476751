import pytest

from cyclops.toolkit import ToolContext, ToolError
from cyclops.tools.data import csv_parse_tool, json_transform_tool, stats_tool, text_extract_tool


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_each_tool_reads_a_file_and_is_tainted_by_it(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("név;n\nx;1\ny;\nz;4\n", encoding, newline="\r\n")
    (tmp_path / "a.json").write_text('{"név": [7]}', encoding)
    table = await csv_parse_tool(root=tmp_path).execute(file="a.csv", offset=3)
    assert (table["rows"], table["truncated"]) == ([{"név": "z", "n": "4"}], False)
    found = await text_extract_tool(root=tmp_path).execute(file="a.csv", pattern=r"\d", flags="g")
    assert found["count"] == 2
    value = await json_transform_tool(root=tmp_path).execute(file="a.json", path="név")
    assert value == {"result": [7]}
    context = ToolContext()
    stats = await stats_tool(root=tmp_path).invoke({"file": "a.csv", "column": "n"}, context)
    assert (stats["mean"], stats["notes"]) == (2.5, ["1 blank cell(s) were left out."])
    assert context._marks == {"stats"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"file": "../a.csv"}, "outside the workspace"),
        ({"file": ".env"}, "closed to you"),
        ({"file": "old.csv"}, r"not UTF-8 \(see line 2\)"),
        ({"file": "a.csv", "column": "m"}, "columns as `column`: 'k', 'n'"),
        ({"file": "a.csv", "column": "n"}, "Line 2 has '1,5'"),
        ({"file": "a.csv", "values": [1]}, "either `values` or `file`"),
        ({}, "either `values` or `file`"),
    ],
)
async def test_refusals_name_the_cause(tmp_path, arguments, cause):
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "a.csv").write_text("k;n\na;1,5\n")
    (tmp_path / "old.csv").write_text("n\né\n", "cp1252")
    with pytest.raises(ToolError, match=cause):
        await stats_tool(root=tmp_path).execute(**arguments)
