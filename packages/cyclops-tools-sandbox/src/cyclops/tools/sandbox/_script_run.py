"""One call of `run_code`, from its first step to what the model reads.

After a pause or a crash it runs again from the start, and the calls that had ended give their saved
results. Whatever else could change its path is remembered in the run's journal: the random seed,
the time, and the order in which parallel calls ended.
"""

import secrets
import time
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from cyclops.toolkit import (
    BaseTool,
    CyclopsError,
    FileContent,
    ImageContent,
    ToolContext,
    ToolError,
)
from cyclops.toolkit._addons import Content, InnerCallHeld, ReplayDiverged, WorkerPool, to_result
from cyclops.tools.sandbox import _javascript as js
from cyclops.tools.sandbox._interpreter import Interpreter, Limits, Result, Step
from cyclops.tools.sandbox._script_calls import Call, ScriptCalls, report

T = TypeVar("T")

_NULL_HINT = "The script returned null or undefined, as it does for a field that is not there."


class ScriptRun:
    def __init__(
        self, code: str, tools: Mapping[str, BaseTool], limits: Limits, context: ToolContext
    ) -> None:
        self._code, self._tools, self._limits, self._context = code, tools, limits, context
        self._calls = ScriptCalls(context, max_total_chars=int(2 * limits.memory_bytes))
        self._logs, self._dropped_logs = list[str](), 0
        self._seen: set[int] = set()  # The calls whose results the script had before it returned.
        self._awaited: set[int] = set()
        self._late_errors: list[str] = []

    async def run(self, pool: WorkerPool, signatures: list[str]) -> Any:
        seed = self._remember("seed", [secrets.randbits(31) for _ in range(4)])
        script = {
            "code": self._code,
            "names": [*self._tools],
            "signatures": signatures,
            "seed": seed,
        }
        try:
            last = await self._take_steps(Interpreter(pool, script, self._limits))
            await self._calls.finish()
            if self._calls.interruption:
                raise self._calls.interruption
            if self._context._in_run and self._context._in_run.has_unrepeated_calls():
                raise ReplayDiverged("It ended before it had made all of its earlier calls.")
        except InnerCallHeld:
            await self._calls.finish()
            raise
        except BaseException as error:
            self._calls.cancel()
            await self._calls.finish()
            if isinstance(error, ReplayDiverged):
                raise self._failure(
                    f"The script took another path when the run was resumed. {error}",
                    "Calls from before that may have run too. Check before you repeat any.",
                ) from None
            if isinstance(error, ToolError):
                raise self._failure(str(error)) from None
            raise
        return self._result(last)

    async def _take_steps(self, interpreter: Interpreter) -> Step:
        """Step the script until it fails, or has no call left to wait for."""
        calls, results, number, given = self._calls, list[Result](), 0, 0
        started = self._remember("time", _now_ms())
        while True:
            # A script that never names `Date` is spared an entry in the journal for each step.
            reads_clock = number and "Date" in self._code
            now = self._remember(f"time {number}", _now_ms()) if reads_clock else started
            step = await interpreter.step(results, now)
            self._apply_step(step)
            if step.error is not None or len(calls.all) == given:
                return step
            ended = await calls.wait_for()
            if len(calls.all) - given > 1:
                ended = self._remember(f"order {number}", ended)
                await calls.wait_for(ended)
            results, number, given = list(map(calls.take, ended)), number + 1, given + len(ended)
            if not _has_returned(step):
                self._seen.update(ended)

    def _apply_step(self, step: Step) -> None:
        room = js.MAX_LOGS - len(self._logs)
        self._logs += step.logs[:room]
        self._dropped_logs += len(step.logs[room:])
        self._dropped_logs += step.dropped
        self._awaited.update(step.awaited)
        if step.unhandled and len(self._late_errors) < js.MAX_LOGS:
            self._late_errors.append(step.unhandled)
        if len(self._calls.all) + len(step.calls) > self._limits.calls:
            raise ToolError(f"The script was stopped at its limit of {self._limits.calls:,} calls.")
        for name, arguments in step.calls:
            try:
                self._calls.add(self._tools[name], from_json(arguments))
            except (KeyError, ValueError):
                raise ToolError(f"The call of {name[:100]} is not valid JSON data.") from None

    def _result(self, last: Step) -> Any:
        if last.too_large or len(last.result.encode()) > self._limits.result_bytes:
            limit = self._limits.result_bytes
            raise self._failure(f"The result is over the limit of {limit:,} bytes. Return less.")
        if last.error is not None:
            hint = (
                _json_text_hint(self._calls.all).strip() if "undefined" in str(last.error) else ""
            )
            raise self._failure(*js.describe_failure(last, js.HINTS), *filter(None, [hint]))
        if not _has_returned(last):
            raise self._failure("The script waits for a promise that nothing will settle.")
        try:
            value = _with_blocks(from_json(last.result))
        except ValueError as error:
            raise self._failure(f"The result is nested too deeply: {error}.") from None
        used = self._seen & self._awaited
        unseen = report([call for call in self._calls.all if call.number not in used])
        # This goes first, so that cutting a long result does not remove it.
        before = ["The script did not wait for these calls, which ran:", *unseen] if unseen else []
        after = self._log_lines()
        if value is None and "return" not in self._code:
            after += ["The script returned nothing. End it with `return`."]
        elif value is None and self._calls.all:
            after += [_NULL_HINT + _json_text_hint(self._calls.all)]
        if not (before or after):
            return value
        heading = ["\n".join([*before, "Its result:"])] if before else []
        blocks = to_result(value, 2 * self._limits.result_bytes).content
        return [*heading, *blocks, *(["\n".join(after)] if after else [])]

    def _failure(self, *lines: str) -> ToolError:
        ran = report(self._calls.all)
        calls = ["These calls had run, so do not repeat them:", *ran] if ran else ["No call ran."]
        return ToolError("\n".join([*lines, *calls, *self._log_lines()]))

    def _log_lines(self) -> list[str]:
        logs = js.kept_logs(self._logs, self._dropped_logs)
        errors = [
            f"Not caught when it was thrown: {error}" for error in dict.fromkeys(self._late_errors)
        ]
        return [*(["Logs:", *logs] if logs else []), *errors]

    def _remember(self, key: str, value: T) -> T:
        in_run = self._context._in_run
        remembered: T = in_run.remember(key, value) if in_run else value
        return remembered


def _json_text_hint(calls: list[Call]) -> str:
    """A hint for when a tool returned JSON as text, as many MCP servers do."""
    names = {call.tool.name: None for call in calls if (call.text or "").startswith(('"{', '"['))}
    return f" {', '.join(names)} gave a string: for JSON in it, use JSON.parse." if names else ""


def _has_returned(step: Step) -> bool:
    return "result" in step.model_fields_set


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _with_blocks(value: Any) -> Any:
    """An image or a file that the script passes on reaches the model as one, and not as base64."""
    if isinstance(value, list):
        return [_as_block(item) or item for item in value]
    return _as_block(value) or value


def _as_block(item: Any) -> Content | None:
    if not (isinstance(item, dict) and item.get("type") in ("image", "file") and "data" in item):
        return None
    try:
        file = FileContent(
            item["data"], item.get("mime_type") or item.get("mimeType") or "", item.get("name")
        )
    except (CyclopsError, ValidationError, TypeError):
        return None
    if item["type"] == "file":
        return file
    is_sendable = file.mime_type in ("image/png", "image/jpeg", "image/gif", "image/webp")
    return ImageContent(data=file.data, mime_type=file.mime_type) if is_sendable else None
