"""What a tool returns or raises reaches the model whole."""

import array
import asyncio
import collections
import contextlib
import dataclasses
import json
import math
import sqlite3
import types
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from cyclops.core import Agent, AgentConfig
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.toolkit import ToolError


class Unprintable:
    def __str__(self):
        raise RuntimeError


@dataclasses.dataclass
class Row:
    cell: Any


class Account(BaseModel, ser_json_inf_nan="constants"):  # By default a model writes null.
    cell: Any
    key: SecretStr = SecretStr("hunter2")
    pin: int = Field(1234, exclude=True)


async def text_for_the_model(function):
    model = ScriptedModel(tool_call(function.__name__), "Done.")
    await Agent(AgentConfig(model="test/m", stream_fn=model), [function]).arun("Go.")
    return model.requests[-1].messages[-1].text


async def json_for_the_model(value):
    async def give():
        return value

    return json.loads(await text_for_the_model(give), parse_constant=pytest.fail)


def database_row():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 'Ada' AS name, 36 AS age").fetchone()


# A value, and the JSON that the model should read.
LEAVES = [
    (np.bool_(False), False),
    (np.int64(3), 3),
    (np.float32(0.5), 0.5),
    (np.longdouble(0.5), "0.5"),
    (np.arange(1001), list(range(1001))),
    (np.array([[1, np.nan]]), [[1, "NaN"]]),
    (np.array(["2026-01-02"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
    (np.array([b"\xff", 1], object), ["b'\\xff'", 1]),
    ({np.int64(1): 2}, {"1": 2}),
    (array.array("i", [1]), [1]),
    ({"a": 1}.keys(), ["a"]),
    (types.MappingProxyType({"a": 1}), {"a": 1}),
    (types.SimpleNamespace(a=np.arange(1001)), {"a": list(range(1001))}),
    (collections.UserList([1]), [1]),
    (database_row(), {"name": "Ada", "age": 36}),
    (math.inf, "Infinity"),
    (b"\xff", "b'\\xff'"),
    ({"\ud800": "\ud800"}, {"\ufffd": "\ufffd"}),
    (Unprintable(), "[Unprintable that cannot be shown]"),
]
WRAPPERS = [
    lambda a, b: ([a[0], b[0]], [a[1], b[1]]),
    lambda a, b: ({"a": a[0], "b": b[0]}, {"a": a[1], "b": b[1]}),
    lambda a, b: (Row(a[0]), {"cell": a[1]}),
    lambda a, b: (Account(cell=a[0]), {"cell": a[1], "key": "**********"}),
]


@given(
    st.recursive(
        st.integers(0, len(LEAVES) - 1).map(LEAVES.__getitem__),
        lambda inner: st.builds(lambda f, a, b: f(a, b), st.sampled_from(WRAPPERS), inner, inner),
        max_leaves=6,
    )
)
async def test_any_result_is_whole_json_and_an_odd_part_spoils_only_itself(case):
    value, expected = case
    read = await json_for_the_model({"value": value, "ok": True})
    assert read == {"value": expected, "ok": True}


async def test_a_graph_with_cycles_is_written_once():
    nodes = [{"id": number} for number in range(30)]
    for node in nodes:
        node["peers"] = list(nodes)
    read = await json_for_the_model(nodes[0])
    assert read["peers"][0] == "[circular reference]"
    assert json.dumps(read).count('"id"') == 30


async def test_an_exception_is_logged_with_its_traceback_and_a_refusal_is_not(caplog):
    def look_up():
        return {}["price"]

    def refuse():
        raise ToolError("No.")

    assert await text_for_the_model(refuse) == "No."
    assert not caplog.records
    assert await text_for_the_model(look_up) == "KeyError: 'price'"
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert 'return {}["price"]' in caplog.text


async def test_a_task_groups_error_names_its_causes():
    async def fail(text):
        raise ValueError(text)

    async def inner():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail("The disk is full"))
            group.create_task(fail("The host is down"))

    async def outer():
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())

    assert await text_for_the_model(outer) == "The disk is full; The host is down"
