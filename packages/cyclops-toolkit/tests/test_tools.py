from __future__ import annotations

import asyncio
import datetime
import enum
import functools
import socket
import threading
from typing import TYPE_CHECKING, Annotated, Literal, Optional

import jsonschema
import pytest
from pydantic import BaseModel, Field

from cyclops.toolkit import BaseTool, ToolContext, ToolDefinitionError, ToolError, tool

if TYPE_CHECKING:
    from decimal import Decimal


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel, strict=True):
    due: datetime.date
    colour: Colour


class Node(BaseModel):
    children: list[Node] = []


async def test_types_survive_in_the_schema_and_reach_the_function():
    @tool
    def order(
        lines: list[Line],
        size: Literal["s", "m"],
        note: Optional[int],  # noqa: UP045
        count: Annotated[int, Field(ge=1)] = 1,
        price: Decimal = 0,
    ):
        return lines, count

    schema = order.definition.to_json_schema()
    assert schema["required"] == ["lines", "size", "note"]
    assert schema["properties"]["lines"]["items"]["properties"]["colour"]["enum"] == ["red"]
    assert order.definition.parameters["note"].type == "integer"
    given = {"lines": [{"due": "2026-01-02", "colour": "red"}], "size": "s", "note": None}
    assert await order.invoke(given) == (
        [Line(due=datetime.date(2026, 1, 2), colour=Colour.RED)],
        1,
    )
    with pytest.raises(ToolError, match=r"size.*count.*extra"):
        await order.invoke(given | {"size": "xl", "count": 0, "extra": 1})


async def test_recursive_and_local_models_keep_their_shape():
    class Tree(BaseModel):
        root: Node

    @tool
    def walk(tree: Tree):
        return tree

    validator = jsonschema.Draft202012Validator(walk.definition.to_json_schema())
    assert not validator.is_valid({"tree": {"root": {"children": [{"children": [3]}]}}})
    assert await walk.invoke({"tree": {"root": {"children": [{}]}}}) == Tree(
        root=Node(children=[Node()])
    )


@pytest.mark.parametrize(
    "name",
    [
        "self",
        "context",
        "model_config",
        "_hidden",
        "schema",
        "json",
        "kwargs",
        "func",
        "title",
        "parameter_0",
    ],
)
async def test_a_parameter_may_have_any_name(name):
    scope = {}
    exec(f"def echo({name}: int, /): return {name}", scope)
    echo = tool(scope["echo"])
    assert list(echo.definition.parameters) == [name]
    assert await echo.invoke({name: "3"}) == 3


@pytest.mark.parametrize(
    "doc",
    [
        "Greets.\n\nArgs:\n    who: The guest.",
        "Greets.\n\n:param who: The guest.",
        "Greets.\n\nParameters\n----------\nwho : str\n    The guest.",
    ],
)
def test_descriptions_come_from_the_docstring(doc):
    def greet(who: str = Field("all", min_length=1)):
        return f"hi {who}"

    greet.__doc__ = doc
    made = tool(greet)
    who = made.definition.parameters["who"]
    assert (made.description, who.description, who.default) == ("Greets.", "The guest.", "all")
    assert made("you") == "hi you"


async def test_a_subclass_is_described_by_execute_and_its_context_is_hidden():
    class Counter(BaseTool):
        async def execute(self, by: int, context: ToolContext[int] | None = None):
            return by + context.deps

    counter = Counter("count", "Counts.")
    assert list(counter.definition.parameters) == ["by"]
    assert await counter.invoke({"by": 1}, ToolContext(deps=2)) == 3
    with pytest.raises(ToolError, match="context"):
        await counter.invoke({"by": 1, "context": {}})


async def test_a_timeout_stops_async_tools_and_signals_sync_ones():
    noticed = threading.Event()

    async def nap():
        await asyncio.sleep(9999)

    def spin(context: ToolContext):
        asyncio.run(context.cancellation.wait())
        noticed.set()

    with pytest.raises(ToolError, match="timed out after 20 ms. It was stopped"):
        await tool(nap, timeout_ms=20, idempotent=True).invoke({})
    with pytest.raises(ToolError, match="outcome is unknown"):
        await tool(nap, timeout_ms=20).invoke({})
    with pytest.raises(ToolError, match="outcome is unknown"):
        await tool(spin, timeout_ms=20).invoke({})
    with pytest.raises(ToolError, match="It may still be running"):
        await tool(spin, timeout_ms=20, idempotent=True).invoke({})
    assert noticed.wait(30)


def test_bad_definitions_name_their_cause():
    def send(connection: socket.socket): ...

    with pytest.raises(ToolDefinitionError, match="'connection'"):
        _ = tool(send).definition
    with pytest.raises(ToolDefinitionError, match="'timeout'"):
        tool(send, timeout=3)
    with pytest.raises(ToolDefinitionError, match="name="):
        tool("send")


def test_options_can_be_overridden_on_a_copy():
    original = tool(lambda: 1, name="a", sensitive=True)
    changed = original.with_options(name="b", sensitive=False)
    assert (original.sensitive, changed.sensitive, changed.definition.name) == (True, False, "b")


def test_a_generator_is_refused():
    def lines():
        yield "a"

    async def async_lines():
        yield "a"

    for function in (lines, async_lines):
        with pytest.raises(ToolDefinitionError, match="generator"):
            tool(function)


@pytest.mark.parametrize("parameters", [Node, {"properties": {"children": {"type": "array"}}}])
async def test_the_context_is_injected_beside_declared_parameters(parameters):
    class Visit(BaseTool):
        async def execute(self, children, context: ToolContext):
            return children, context.deps

    visit = Visit("visit", "Visit.", parameters=parameters)
    assert await visit.invoke({"children": []}, ToolContext(deps=7)) == ([], 7)


async def test_what_a_partial_binds_is_not_the_models_to_see_or_set():
    def search(query: str, key: str, **filters):
        return key, filters

    bound = tool(functools.partial(search, key="hunter2", owner="me"))
    assert list(bound.definition.parameters) == ["query"]
    given = {"query": "q", "key": "other", "owner": "you", "year": 1999}
    assert await bound.invoke(given) == ("hunter2", {"owner": "me", "year": 1999})
