"""Scripts by themselves. tests/test_code_mode.py has them inside an agent's run."""

import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel

from cyclops.toolkit import ImageContent, ToolDefinitionError, ToolError, tool
from cyclops.toolkit._addons import to_result
from cyclops.toolkit._runtime import workers
from cyclops.tools.sandbox import code_tool


class Order(BaseModel):
    id: int
    tags: list[str] = []


async def get_order(id: int, detail: Literal["short", "full"] = "short") -> Order:
    """Fetch an order.

    Args:
        id: Its number.
    """
    if id < 0:
        raise ToolError("No such order.")
    return Order(id=id)


async def wait(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


PIXEL = ImageContent(data="ZG90", mime_type="image/png")
TOOLS = [get_order, wait, tool(name="git.log-all")(lambda: "[1]"), tool(name="draw")(lambda: PIXEL)]


@pytest.fixture(scope="module")
def code():
    return code_tool([*TOOLS, "calculator"], max_calls=200, max_result_bytes=10_000)


async def read(code, script):
    return "\n".join(block.text for block in to_result(await code.execute(code=script)).content)


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("return (await tools.get_order({id: 3, detail: undefined})).id + 1", 4),
        ("```js\nreturn await tools['git.log-all']() + await tools.git_log_all()\n```", "[1][1]"),
        (
            "try { await tools.get_order({id: -1}) } catch (e) { return e.message }",
            "No such order.",
        ),
        ("return (await tools.get_order({id: '9007199254740993'})).id", "9007199254740993"),
        (
            "return (await Promise.all(Array(150).fill().map(() => tools.draw()))).length",
            150,
        ),
        ("return await tools.draw()", PIXEL),
        (
            "await tools.draw(); return [typeof call_python, typeof dukpy, typeof performance]",
            ["undefined"] * 3,
        ),
        ("return new Date() instanceof Date && Date.now() - new Date(Date()) < 1000", True),
    ],
)
async def test_a_script_gets_and_returns_values(code, script, value):
    assert await code.execute(code=script) == value


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("let a = 1\nlet b = = 2", r"line 2: SyntaxError.*No call ran"),
        (
            "await tools.get_order({id: 1})\nconsole.log('next')\nawait tools.get_order({id: -1})",
            r'line 3: Error: No such order.*"id": 1}\) gave.*-1}\) failed.*Logs:\nnext',
        ),
        ("await tools.get_order({id: 'x'})", "Invalid arguments"),
        ("await tools.get_order(1)", "one object of named arguments"),
        ("await tools.nope()", "no tool named nope"),
        ("return [tools.draw()]", "Promise.*Await it.*draw"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("return 'x'.repeat(20000)", "limit of 10,000 bytes"),
        ("for (;;) await tools.get_order({id: 1})", "limit of 200 calls.*get_order"),
        ("for (let i = 0; i < 1e4; i++) tools.draw()", "limit of 200 calls.*No call ran"),
        ("await tools.draw(); for (const a = [];;) a.push(Array(1e6).fill(1))", "memory.*draw"),
        ("await import('os')", "failed"),
    ],
)
async def test_a_failure_says_where_and_what_had_run(code, script, message):
    with pytest.raises(ToolError, match=f"(?s){message}"):
        await code.execute(code=script)
    assert await code.execute(code="return 1") == 1


async def test_only_the_scripts_own_time_counts():
    code = code_tool([wait], cpu_limit_ms=200)
    assert await code.execute(code="return tools.wait({seconds: 0.4})") == 0.4
    script = "tools.wait({seconds: 60}); await tools.wait({seconds: 0}); for (;;);"
    with pytest.raises(ToolError, match=r"(?s)200 ms of CPU.*60}\) failed: It was cut off"):
        await code.execute(code=script)


async def test_calls_that_nobody_awaits_are_finished_and_reported(code):
    text = await read(
        code,
        "tools.get_order({id: -1}); await tools.wait({seconds: 0.01});"
        "[5].forEach(async id => { await tools.draw(); await tools.get_order({id}) }); return 7",
    )
    assert "-1}) failed: No such order" in text
    assert ('get_order({"id": 5}) gave' in text, "wait(" in text, text[-1]) == (True, False, "7")


async def test_an_error_may_be_caught_in_a_later_step(code):
    script = """
        const early = (async () => tools.get_order({id: -1}))()
        await tools.wait({seconds: 0.2})
        try { await early } catch { return "caught" }"""
    assert (await read(code, script)).startswith("caught")


async def test_a_race_is_won_by_the_faster_call(code):
    script = "return Promise.race([tools.wait({seconds: 1}), tools.wait({seconds: 0})])"
    assert (await read(code, script)).endswith("Its result:\n0")


async def test_a_script_outlives_a_worker_that_ended_while_idle(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.2)
    seen = []

    async def note(value: float) -> None:
        seen.append(value)
        await asyncio.sleep(0.8)

    script = "const value = Math.random(); await tools.note({value}); return value"
    assert [await code_tool([note]).execute(code=script)] == seen


async def test_a_call_that_needs_approval_is_refused_outside_a_run():
    code = code_tool([tool(name="pay", requires_approval=True)(lambda: pytest.fail("It ran."))])
    with pytest.raises(ToolError, match="requires approval"):
        await code.execute(code="await tools.pay()")


async def test_the_description_has_signatures_or_else_names(code):
    signature = (
        "/** Fetch an order. */\ntools.get_order(args: {id: number /* Its number */, "
        'detail?: "short" | "full" /* default "short" */}): '
        "Promise<{id: number, tags?: string[] /* default [] */}>"
    )
    assert signature in code.description
    assert 'tools["git.log-all"](): Promise<any>' in code.description
    brief = code_tool(TOOLS, max_description_chars=100)
    assert "Promise<" not in brief.description and "tools.get_order," in brief.description
    assert await brief.execute(code="return findTools('fetch orders')") == [signature]


@pytest.mark.parametrize("tools", ["calculator", [3], [wait, tool(name="wait")(lambda: 1)]])
def test_a_bad_list_of_tools_is_refused(tools):
    with pytest.raises(ToolDefinitionError):
        code_tool(tools)


async def test_the_results_that_a_script_has_been_given_have_a_limit():
    code = code_tool([tool(name="read")(lambda: "x" * 200_000)], memory_limit_bytes=4 * 2**20)
    with pytest.raises(ToolError, match=r"(?s)over 8,388,608 characters in all.*do not repeat"):
        await code.execute(code="for (;;) await tools.read({})")
