import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.data import json_transform_tool

transform = json_transform_tool().execute
DATA = {"orders": [{"id": 1, "total": 9.5}, {"id": 2**70, "total": None}], "a.b": {"0": "zero"}}


@pytest.mark.parametrize(
    "data",
    [DATA, "\ufeff" + json.dumps(DATA, indent=1) + "\r\n", f"```json\n{json.dumps(DATA)}\n```"],
)
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (None, DATA),
        ("$", DATA),
        ("orders[0].total", 9.5),
        ("$.orders.0.id", 1),
        (".orders[ -1 ].id", 2**70),
        ("orders[1][total]", None),
        ("['a.b'][0]", "zero"),
        ('"a.b".0', "zero"),
    ],
)
async def test_follows_a_path(data, path, expected):
    assert await transform(data=data, path=path) == {"result": expected}


@given(st.text())
async def test_any_key_can_be_quoted(key):
    quoted = key.replace("\\", "\\\\").replace('"', '\\"')
    assert await transform(data={key: 1}, path=f'["{quoted}"]') == {"result": 1}


@pytest.mark.parametrize(
    ("path", "note"),
    [
        ("orders[0].sum", "No 'sum' at orders[0], which is an object with the keys 'id', 'total'."),
        ("orders[-3]", "No '-3' at orders, which is an array of 2 item(s)."),
        ("orders[0].id.x", "No 'x' at orders[0].id, which is a number."),
    ],
)
async def test_a_miss_gives_null_and_says_what_is_there(path, note):
    assert await transform(data=DATA, path=path) == {"result": None, "notes": [note]}


async def test_picks_from_an_object_or_from_each_in_an_array():
    assert await transform(data=[{"a": 1, "b": 2}, {}, 3], pick=["a"]) == {
        "result": [{"a": 1}, {}, 3]
    }
    assert await transform(data={"a": 1, "b": 2}, pick=["b", "c"]) == {
        "result": {"b": 2},
        "notes": ["No 'c' to pick from an object with the keys 'a', 'b'."],
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": '{\n"a": nope}'}, "line 2, column 6"),
        ({"data": '{"a": 1, "a": 2}'}, "repeats the key 'a'"),
        ({"data": "[NaN]"}, "NaN is not a finite"),
        ({"data": "[1e999]"}, "1e999 is not a finite"),
        ({"data": "[" * 100_000}, "nested too deeply"),
        ({"data": ["é" * 3_000_000]}, "5,242,880 bytes"),
        ({"data": DATA, "path": "orders[0"}, "character 7"),
        ({"data": DATA, "path": "orders[*].id"}, "use `pick`"),
    ],
)
async def test_refusals_name_the_cause(arguments, cause):
    with pytest.raises(ToolError, match=cause):
        await transform(**arguments)


async def test_a_number_too_small_for_a_float_is_not_read_as_zero():
    assert await json_transform_tool().execute(data="[-0.0e5]") == {"result": [0]}
    with pytest.raises(ToolError, match="too close to 0"):
        await json_transform_tool().execute(data="[1e-999]")
