import pytest

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.tools.sandbox import sandboxed_js_tool


@pytest.fixture(scope="module")
def js():
    return sandboxed_js_tool(deadline_ms=20_000)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("input.x + input.y * 2", 5),
        ("const total = input.x; ({total, gone: undefined})", {"total": 1, "gone": None}),
        ("{a: 1}", {"a": 1}),
        ("{a: 1};\n", {"a": 1}),
        ("```js\n`${input.x}`\n```\n", "1"),
        ("{ let a = 1; a + 1 }", 2),
        ("var x = 3", None),
        ("const input = 4; input", 4),
        ("'é😀' + '\\ud800'", "é😀\ufffd"),
        ("new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("new Date(0).getHours()", 0),
        ("Object.groupBy([1, 2, 3], n => n % 2)", {"0": [2], "1": [1, 3]}),
        ("new (class { a = [true, null] })", {"a": [True, None]}),
        ("Object.prototype.toJSON = undefined; JSON.stringify = null; [1]", [1]),
        ("new Uint8Array(50 * 2 ** 20).length", 50 * 2**20),
    ],
)
async def test_the_last_expression_is_the_result(js, code, expected):
    assert await js.execute(code=code, input={"x": 1, "y": 2}) == {"result": expected, "logs": []}


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1;\n2;\nlet = = 3", "line 3: SyntaxError"),
        ("1;\nnull.x", "line 2: TypeError"),
        ("return 1", "leave out `return`"),
        ("await f()", "top-level await"),
        ("throw {a: 1}", '{"a":1}'),
        ("throw '\\ud800'", "\ufffd"),
        ("console.log('here'); missing", "missing is not defined\nIts last logs:\nhere"),
        ("Promise.reject(new Error('late')); 1", "late"),
        ("Promise.reject('\\ud800'); 1", "not valid Unicode"),
        ("(function f() { f() })()", "recursion"),
        ("new Uint8Array(80 * 2 ** 20)", "out of memory.*64 MiB"),
        ("var a = []; for (;;) a.push({})", "out of memory"),
        ("let s = []; for (;;) s.push('x'.repeat(1e6))", "out of memory"),
        ("({mean: 0 / 0})", 'NaN at key "mean"'),
        ("[1 / 0]", "Infinity"),
        ("10n", "BigInt"),
        ("new Map([[1, 2]])", "Map.*fromEntries"),
        ("[new Set([1])]", "Set.*Array.from"),
        ("() => 1", "Function"),
        ("Promise.resolve(1)", "Promise"),
        ("Symbol()", "Symbol"),
        ("new Date('soon')", "invalid Date"),
        ("const a = {}; a.a = a; a", "circular"),
        ("let a = []; for (let i = 0; i < 300; i++) a = [a]; a", "nested"),
        ("'x'.repeat(2 ** 20)", "1,048,576 bytes"),
        ("'é'.repeat(600000)", "1,048,576 bytes"),
        ("new Array(1e9)", "1,048,576 bytes"),
        ("require('fs')", "no modules"),
        ("import('os'); 1", "module"),
    ],
)
async def test_a_failure_names_its_cause_and_the_next_call_works(js, code, cause):
    with pytest.raises(ToolError, match=cause):
        await js.execute(code=code)
    assert (await js.execute(code="6 * 7"))["result"] == 42


@pytest.mark.parametrize(
    "code",
    [
        "for (;;) try { for (;;); } catch {}",
        "Array.prototype.indexOf.call({length: 2 ** 50}, 1)",
        "/(a+)+b/.test('a'.repeat(60))",
    ],
)
async def test_a_runaway_is_stopped_and_the_next_call_works(code):
    js = sandboxed_js_tool(deadline_ms=300)
    with pytest.raises(ToolError, match="deadline of 300 ms"):
        await js.execute(code=code)
    assert (await js.execute(code="6 * 7"))["result"] == 42


async def test_nothing_of_the_host_or_of_an_earlier_call_is_visible(js):
    await js.execute(code="globalThis.kept = 1; Array.prototype.kept = 1")
    names = "dukpy call_python process require fetch setTimeout std os kept [].kept input".split()  # noqa: SIM905
    kinds = await js.execute(code=f"[{', '.join(f'typeof {name}' for name in names)}]")
    assert kinds["result"] == ["undefined"] * len(names)


async def test_logs_are_captured_and_capped(js):
    code = "console.log('a', 1, {b: [2n]}, null); Promise.resolve().then(() => console.warn('z'));0"
    assert (await js.execute(code=code))["logs"] == ['a 1 {"b":["2n"]} null', "z"]
    code = "for (let i = 0; i < 150; i++) console.log('語'.repeat(5000))"
    logs = (await js.execute(code=code))["logs"]
    assert logs == ["語" * 1023 + "…"] * 100 + ["[50 more lines were not kept]"]


async def test_a_table_is_logged_as_json(js):
    assert (await js.execute(code="console.table([{a: 1}])"))["logs"] == ['[{"a":1}]']


async def test_an_id_that_javascript_rounds_is_reported(js):
    [note] = (await js.execute(code="1", input=[2**53, str(2**53 + 1), 2**53 + 1]))["logs"]
    assert "rounded 1 whole number(s) in `input`, such as 9007199254740993" in note


async def test_input_and_result_may_fill_their_limits(js):
    for text in ("é" * (2**19 - 1), '"' * (2**19 - 1), "x" * (2**20 - 2)):
        assert (await js.execute(code="input", input=text))["result"] == text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"code": "1" * 51_201}, "`code`.*51,200 bytes"),
        ({"code": "1", "input": "x" * 2**20}, "`input`.*1,048,576 bytes"),
        ({"code": "1", "input": [float("nan")]}, "not JSON"),
    ],
)
async def test_refuses_bad_arguments(js, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        await js.execute(**arguments)


async def test_the_memory_limit_can_be_lowered_and_raised():
    code = "new Uint8Array(input * 2 ** 20).length / 2 ** 20"
    with pytest.raises(ToolError, match="8 MiB"):
        await sandboxed_js_tool(memory_limit_bytes=8 * 2**20).execute(code=code, input=9)
    roomy = sandboxed_js_tool(memory_limit_bytes=256 * 2**20, deadline_ms=20_000)
    assert (await roomy.execute(code=code, input=150))["result"] == 150


@pytest.mark.parametrize("options", [{"deadline_ms": 0}, {"memory_limit_bytes": 64}])
def test_refuses_bad_options(options):
    with pytest.raises(ToolDefinitionError, match=next(iter(options))):
        sandboxed_js_tool(**options)


@pytest.mark.parametrize(
    "code",
    [
        'new Date(0).toLocaleTimeString("en-US", {timeZone: "Asia/Tokyo"})',
        'new Date(0).toLocaleDateString("de-DE")',
        '(1234.5).toLocaleString("en-US", {style: "currency", currency: "USD"})',
        '(1234567n).toLocaleString("en-US")',
        '"a10".localeCompare("a9", undefined, {numeric: true})',
        '"i".toLocaleUpperCase("tr")',
    ],
)
async def test_a_locale_or_zone_that_would_be_ignored_is_an_error(code):
    with pytest.raises(ToolError, match="line 1: .*takes no locale or options"):
        await sandboxed_js_tool().execute(code=code)


async def test_locale_methods_work_without_a_locale():
    code = '["a".localeCompare("b"), (5).toLocaleString(), new Date(0).toLocaleDateString("en-US")]'
    assert (await sandboxed_js_tool().execute(code=code))["result"] == [-1, "5", "01/01/1970"]


async def test_locale_compare_sorts_by_letter_before_accent_and_case():
    words = ["apple", "Apple", "Banana", "eclair", "éclair", "egg", "Zoë"]
    code = "input.sort((a, b) => a.localeCompare(b))"
    assert (await sandboxed_js_tool().execute(code=code, input=words[::-1]))["result"] == words
