import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.data import csv_parse_tool

CLEAN = 'id,name\n007,"Doe, ""J""\nJr"\n2,Zoë\n'
TABLE = {
    "headers": ["id", "name"],
    "rows": [{"id": "007", "name": 'Doe, "J"\nJr'}, {"id": "2", "name": "Zoë"}],
    "total_rows": 2,
    "truncated": False,
}


async def parse(text, **arguments):
    return await csv_parse_tool().execute(csv=text, **arguments)


def separated_by(mark):
    return CLEAN.replace(",", mark).replace(f"Doe{mark}", "Doe,")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        f"```csv\n{CLEAN}```\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN.replace("2,", "\n,\n2,") + ",\n\n",
        *map(separated_by, [";", "\t", "|", ", "]),
        "\ufeffsep=;\r\n" + separated_by(";"),
        "sep=:\n" + separated_by(":"),
        'id,name,\n007,"Doe, ""J""\nJr",\n2,Zoë,\n',
    ],
)
async def test_text_as_people_save_it_reads_as_the_clean_file(text):
    assert await parse(text) == TABLE


@given(
    st.lists(st.lists(st.text('x1é,;|\t"\n '), min_size=3, max_size=3), max_size=6),
    st.sampled_from(",;\t|"),
)
async def test_reads_back_what_the_csv_module_writes(rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([list("abc"), *rows])
    filled = [dict(zip("abc", row, strict=True)) for row in rows if "".join(row).strip()]
    assert (await parse(out.getvalue()))["rows"] == filled


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        ("tags\nx|y\nz", [{"tags": "x|y"}, {"tags": "z"}]),
        ("tags\nx|y\nv|w\nz", [{"tags": "x|y"}, {"tags": "v|w"}, {"tags": "z"}]),
        ("a,b\n x,y", [{"a": " x", "b": "y"}]),
        ("a,b\n1, y\n2, z", [{"a": "1", "b": " y"}, {"a": "2", "b": " z"}]),
        ("name,b\nx\0,y", [{"name": "x\0", "b": "y"}]),
        ("a,b", []),
        ("", []),
    ],
)
async def test_marks_and_spaces_inside_cells_stay(text, rows):
    assert (await parse(text))["rows"] == rows


@pytest.mark.parametrize("title", ["Staff list", "Staff list,", "Staff; all"])
async def test_a_title_is_kept_in_a_note(title):
    note = f"Line 1 is above the header, and was read as a title: {title.rstrip(',')}"
    assert await parse(f"{title}\n\n{CLEAN}") == {**TABLE, "notes": [note]}


async def test_repeated_and_blank_headers_get_names():
    table = await parse("a,,a,a_3\n1,2,3,4")
    assert table["rows"] == [{"a": "1", "column_2": "2", "a_3_": "3", "a_3": "4"}]
    assert table["notes"] == [
        "In the header on line 1, column 2 has no name and is called 'column_2', "
        "column 3 repeats 'a' and is called 'a_3_'."
    ]


async def test_ragged_rows_are_kept_and_reported():
    table = await parse('a,b\n"1\n",2\n3\n4,5,6\n')
    assert [list(row.values()) for row in table["rows"]] == [
        ["1\n", "2", ""],
        ["3", "", ""],
        ["4", "5", "6"],
    ]
    assert table["notes"][:2] == [
        "Rows with fewer than 2 cell(s) start on line 4.",
        "Rows with more than 2 cell(s) start on line 5.",
    ]


async def test_without_a_header_rows_are_arrays():
    table = await parse("1,5\t2\n3,5\t4", hasHeader=False, delimiter="tab")
    assert (table["headers"], table["rows"]) == (None, [["1,5", "2"], ["3,5", "4"]])


@pytest.mark.parametrize(
    ("arguments", "count"), [({}, 100), ({"limit": 2}, 2), ({"limit": 5000}, 1000)]
)
async def test_rows_past_the_limit_are_counted(arguments, count):
    table = await parse("a,b\n" + "1,2\n" * 1500, **arguments)
    assert (len(table["rows"]), table["total_rows"], table["truncated"]) == (count, 1500, True)


async def test_max_rows_may_be_written_as_a_float():
    assert (await csv_parse_tool(max_rows=1e0).execute(csv="a\n1\n2"))["rows"] == [{"a": "1"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sep=,\na,b\n1,"open\n2,3', "line 3 opens a quote"),
        ("a,b\n" + "1,2\n" * 200 + '"open\n2,3', "line 202 opens a quote"),
        ('a,b\n1,"x"y', "line 2 has text after a closing quote"),
        ("a,b;c\n1,2;3", "Give `delimiter`"),
        ("price\n1,5\n2,5", "Line 1 fills 1 of 2 columns"),
        ("a\0,\0b\0", "UTF-16"),
        ("a,b\n1," + "x" * 131_073, "line 2.*131,072"),
        ("a," * 16_385, "16,384"),
        ("é" * 3_000_000, "5,242,880 bytes"),
    ],
    ids=range(9),
)
async def test_refusals_name_the_cause(text, cause):
    with pytest.raises(ToolError, match=cause):
        await parse(text)


PAYMENTS = "Date,Payee,Amount\n2024-03-01,Shop,-5.00\n2024-03-02,Pay,90.00\n"


@pytest.mark.parametrize(
    "preamble",
    [
        "Report, March 2024\n",
        "Report,March 2024,\n\n",
        "Account,12345678\nHolder,Ann Lee\nFrom,2024-03-01\nTo,2024-03-31\nBalance,85.00\n\n",
    ],
)
async def test_the_header_is_found_under_a_title_or_a_preamble(preamble):
    table = await parse(preamble + PAYMENTS)
    assert (table["headers"], table["total_rows"]) == (["Date", "Payee", "Amount"], 2)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Report, March 2024\nname,total\nAnn,1\nBo,2\n", 2),
        (f"Account,Holder,Balance\n123,Ann,85.00\n\n{PAYMENTS}", 4),
    ],
)
async def test_a_doubtful_header_is_named_and_can_be_given(text, line):
    with pytest.raises(ToolError, match=f"line 1, or line {line} under a title"):
        await parse(text)
    assert (await parse(text, header_line=line))["total_rows"] == 2


async def test_a_row_of_words_among_numbers_is_no_header():
    table = await parse("name,total\nAnn,n/a\nBo,2\nCy,3\n")
    assert (table["headers"], table["total_rows"]) == (["name", "total"], 3)
