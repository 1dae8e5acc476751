"""The sandboxed_js tool."""

import json
import re
import weakref
from typing import Any

from pydantic import Field
from pydantic_core import from_json

from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext, ToolError, ToolExample
from cyclops.toolkit._addons import DeadlinePassed, OutOfMemory, ReplyTooLarge, require_positive
from cyclops.tools.sandbox import _javascript as js

_LOGS_IN_ERRORS = 10
_HINTS = {
    "return not in a function": "The last expression is the result: leave out `return`.",
    **js.HINTS,
    "SyntaxError: expecting ';'": "There is no top-level await, and a final object needs ({...}).",
}
_EXAMPLE = ToolExample(
    prompt="Sort pear, fig and apple by length.",
    arguments={"code": '["pear", "fig", "apple"].sort((a, b) => a.length - b.length)'},
    result={"result": ["fig", "pear", "apple"], "logs": []},
    answer="By length: fig, pear, apple.",
)


class SandboxedJsParameters(PackParameters):
    """The arguments of `sandboxed_js`."""

    code: str = Field(min_length=1, description="The last expression is the result")
    input: Any = Field(default=None, description="JSON value, given to the code as `input`")


def sandboxed_js_tool(
    *,
    deadline_ms: float = 2_000,
    memory_limit_bytes: int = 64 * js.MIB,
    max_result_bytes: int = js.MIB,
    max_input_bytes: int = js.MIB,
    max_code_bytes: int = 50 * 1024,
    syscall_filter: bool = True,
    taints: bool = False,
    timeout_ms: float | None = None,
) -> BaseTool:
    """`sandboxed_js`: run JavaScript with no files, network or environment.

    Each tool has its own worker processes, so make one for each party that must be kept apart.
    """
    require_positive(
        deadline_ms=deadline_ms,
        memory_limit_bytes=memory_limit_bytes,
        max_result_bytes=max_result_bytes,
        max_input_bytes=max_input_bytes,
        max_code_bytes=max_code_bytes,
    )
    text_bytes = max_result_bytes + max_input_bytes + max_code_bytes
    pool = js.pool_maker(
        "_js_worker.py", memory_limit_bytes, text_bytes, max_result_bytes, syscall_filter
    )()
    too_large = f"The result is over the limit of {max_result_bytes:,} bytes. Return less."

    async def run(arguments: SandboxedJsParameters, context: ToolContext) -> dict[str, Any]:
        code = js.require_at_most(max_code_bytes, "code", arguments.code)
        input_text = _input_text(arguments.input, max_input_bytes)
        request = {
            "code": js.without_fence(code),
            "input": input_text,
            "maxResult": max_result_bytes,
            "maxLogs": js.MAX_LOGS,
            "maxLogChars": js.MAX_LOG_CHARS,
        }
        try:
            outcome = js.Outcome.model_validate(await pool.call(request, deadline_ms / 1000))
        except DeadlinePassed:
            raise ToolError(
                f"The script was stopped at its deadline of {deadline_ms:.10g} ms. "
                "Look for an endless loop, or do less work."
            ) from None
        except OutOfMemory:
            raise ToolError(js.out_of_memory(memory_limit_bytes)) from None
        except ReplyTooLarge:
            raise ToolError(too_large) from None
        except ValueError:
            raise ToolError("The script changed built-ins that its result needs.") from None
        if outcome.too_large or len(outcome.result.encode()) > max_result_bytes:
            raise ToolError(too_large)
        return _tool_result(outcome, input_text)

    weakref.finalize(run, pool.close)
    return PackTool(
        "sandboxed_js",
        "Run synchronous JavaScript, with no files, network or modules. The last expression is "
        "the result: use no top-level return, and put a final object in parentheses.",
        SandboxedJsParameters,
        run,
        timeout_ms=deadline_ms + 30_000 if timeout_ms is None else timeout_ms,
        taints=taints,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _input_text(value: object, max_bytes: int) -> str | None:
    if value is None:
        return None
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"`input` is not JSON data: {error}.") from None
    return js.require_at_most(max_bytes, "input", text)


def _rounded_numbers(input_text: str | None) -> list[str]:
    """The whole numbers in the input, such as long ids, that JavaScript cannot hold."""
    found: list[str] = []
    if input_text and re.search(r"\d{16}", input_text):
        json.loads(input_text, parse_int=found.append)
    return [digits for digits in found if len(digits) > 15 and float(digits) != int(digits)]


def _tool_result(outcome: js.Outcome, input_text: str | None) -> dict[str, Any]:
    logs = js.kept_logs(outcome.logs, outcome.dropped)
    if rounded := _rounded_numbers(input_text):
        logs.append(
            f"[JavaScript rounded {len(rounded):,} whole number(s) in `input`, such as "
            f"{rounded[0][:40]}. Send them as strings.]"
        )
    if outcome.error is not None:
        lines = js.describe_failure(outcome, _HINTS)
        lines += ["Its last logs:", *logs[-_LOGS_IN_ERRORS:]] if logs else []
        raise ToolError("\n".join(lines))
    try:
        return {"result": from_json(outcome.result), "logs": logs}
    except ValueError as error:
        raise ToolError(
            f"The result is nested over 200 deep, or a key is not valid Unicode: {error}."
        ) from None
