"""What the model plainly means reaches the tool, and nothing else does."""

import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, StrictInt

from cyclops.toolkit import BaseTool, ToolError, tool


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: list[int]


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: str


def both_kinds_of_tool(function):
    """The function as a tool, and a tool that has only its JSON Schema, as MCP's have."""

    class FromSchema(BaseTool):
        async def execute(self, **arguments):
            return await function(**arguments)

    made = tool(function)
    return made, FromSchema("t", "T.", parameters=made.definition.to_json_schema())


def tools_taking(hint):
    async def echo(value):
        return value.model_dump() if isinstance(value, BaseModel) else value

    echo.__annotations__ = {"value": hint}
    return both_kinds_of_tool(echo)


VALUES = {
    int: st.integers(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bool: st.booleans(),
    int | None: st.none() | st.integers(),
    list[int]: st.lists(st.integers()),
    list[str]: st.lists(st.sampled_from(["[3]", "5", "null", "é"])),
    dict[str, list[bool]]: st.dictionaries(st.sampled_from("ab"), st.lists(st.booleans())),
}
TOOLS = {hint: tools_taking(hint) for hint in VALUES}


@given(st.sampled_from(list(VALUES)), st.data())
async def test_a_value_written_as_text_arrives_as_the_value(hint, data):
    def spelled(value):
        if isinstance(value, str):
            return value
        if data.draw(st.booleans()):
            return data.draw(st.sampled_from([json.dumps, repr]))(value)
        if isinstance(value, dict):
            return {key: spelled(item) for key, item in value.items()}
        return [spelled(item) for item in value] if isinstance(value, list) else value

    value = data.draw(VALUES[hint])
    for made in TOOLS[hint]:
        assert await made.invoke({"value": spelled(value)}) == value


@pytest.mark.parametrize("text", ["[3]", "5", "null", "true", '"a"', "{}"])
async def test_text_stays_text_even_when_another_argument_is_converted(text):
    async def note(a: str, b: str | None, c: str | list[int], numbers: list[int]):
        return a, b, c, numbers

    for made in both_kinds_of_tool(note):
        given = dict.fromkeys("abc", text) | {"numbers": "[1]"}
        assert await made.invoke(given) == (text, text, text, [1])


@pytest.mark.parametrize(
    ("hint", "written", "meant"),
    [
        (int, "5.0", 5),
        (str, 8001, "8001"),
        (Literal[1, 2], "2", 2),
        (Literal["EUR", "USD"], "eur", "EUR"),
        (list[str], '["a\nb"]', ["a\nb"]),
        (Cat | Dog, '{"kind": "cat", "lives": "[9]"}', {"kind": "cat", "lives": [9]}),
        (Cat | Dog, '{"kind": "dog", "lives": "[9]"}', {"kind": "dog", "lives": "[9]"}),
    ],
)
async def test_a_value_with_one_meaning_is_converted(hint, written, meant):
    for made in tools_taking(hint):
        assert repr(await made.invoke({"value": written})) == repr(meant)


@pytest.mark.parametrize(
    ("hint", "written"),
    [
        (int, None),
        (int, "5.5"),
        (int, "1,000"),
        (int, "true"),
        (str, 1.10),
        (str, True),
        (list[int], "1,000"),
        (list[int], "[1, 2"),
        (list[float], "[1e999]"),
        (list[str], "a, b"),
        (list[str], "[__import__('os').getcwd()]"),
        (Literal["MB", "Mb"], "mb"),
        pytest.param(list[int], "[" * 100_000, id="deep"),
    ],
)
async def test_a_doubtful_value_is_refused(hint, written):
    for made in tools_taking(hint):
        with pytest.raises(ToolError, match="Invalid arguments"):
            await made.invoke({"value": written})


async def test_a_strict_number_stays_strict():
    with pytest.raises(ToolError, match="valid integer"):
        await tools_taking(StrictInt)[0].invoke({"value": "5"})


async def test_null_leaves_out_an_optional_argument_that_cannot_be_null():
    async def search(language: str = None, limit: int = 10, days: int | None = 7):  # noqa: RUF013
        return language, limit, days

    for made in both_kinds_of_tool(search):
        given = {"language": None, "limit": None, "days": None}
        assert await made.invoke(given) == (None, 10, None)
        assert given == {"language": None, "limit": None, "days": None}


async def test_an_empty_name_with_no_value_is_no_argument():
    async def now():
        return "noon"

    for made in both_kinds_of_tool(now):
        assert await made.invoke({"": {}}) == "noon"
        with pytest.raises(ToolError, match="Invalid arguments"):
            await made.invoke({"": "Tokyo"})


async def test_a_name_may_be_in_another_case_unless_it_is_given_twice():
    async def find(user_id: int):
        return user_id

    for made in both_kinds_of_tool(find):
        assert await made.invoke({"userId": 1}) == 1
        for twice in ({"userId": 1, "user_id": 2}, {"userId": 1, "UserID": 2}):
            with pytest.raises(ToolError, match="userId"):
                await made.invoke(twice)
