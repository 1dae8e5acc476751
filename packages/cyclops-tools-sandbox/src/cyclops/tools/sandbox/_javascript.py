"""What `sandboxed_js` and `run_code` share on this side of their workers."""

import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from pydantic import BaseModel, Field

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.toolkit._addons import WorkerPool

MIB = 1024 * 1024
MAX_LOGS, MAX_LOG_CHARS = 100, 1024
HINTS = {
    "Maximum call stack size": "The recursion or nesting is too deep.",
    "require is not defined": "There are no modules.",
    "fetch is not defined": "There is no network.",
    "Intl is not defined": "There are no locales or time zones. Dates are in UTC.",
    "setTimeout is not defined": "There are no timers.",
}
_FENCED = re.compile(r"\A\s*```\w*(\r?\n.*\n)```\s*\Z", re.DOTALL)


class Outcome(BaseModel, defer_build=True):
    """What the harness reports. It is validated, because the script could have changed it."""

    result: str = "null"
    error: str | None = None
    line: int | None = None
    too_large: bool = False
    logs: list[str] = Field(default=[], max_length=MAX_LOGS)
    dropped: int = 0


def pool_maker(
    script: str, heap_bytes: int, text_bytes: int, reply_bytes: int, syscall_filter: bool
) -> Callable[[], WorkerPool]:
    """`text_bytes` is all the text of one request and its reply."""
    if heap_bytes < MIB:
        raise ToolDefinitionError(f"memory_limit_bytes must be at least {MIB:,} (1 MiB).")
    spec = find_spec("dukpy")
    if spec is None or spec.origin is None:
        raise ToolDefinitionError("This tool needs dukpy. Reinstall cyclops-tools-sandbox.")
    is_filtered = syscall_filter and sys.platform == "linux"
    return functools.partial(
        WorkerPool,
        Path(__file__).with_name(script),
        [str(Path(spec.origin).parent), str(int(heap_bytes)), "on" if is_filtered else ""],
        # Beside the heap: the allocator's overhead, Python, and escaped copies of the texts.
        memory_bytes=int(1.25 * heap_bytes + 16 * MIB + 24 * text_bytes),
        max_reply_bytes=int(6 * reply_bytes + MIB),
    )


def without_fence(code: str) -> str:
    return _FENCED.sub(r"\1", code)


def require_at_most(max_bytes: int, name: str, text: str) -> str:
    if len(text) > max_bytes or len(text.encode(errors="replace")) > max_bytes:
        raise ToolError(f"`{name}` is over the limit of {max_bytes:,} bytes. Send less.")
    return text


def out_of_memory(heap_bytes: int) -> str:
    return f"The script ran out of memory (the limit is {heap_bytes / MIB:.4g} MiB), or threw null."


def kept_logs(lines: Sequence[str], dropped: int) -> list[str]:
    logs = [line[:MAX_LOG_CHARS] for line in lines]
    return [*logs, f"[{dropped:,} more lines were not kept]"] if dropped else logs


def describe_failure(outcome: Outcome, hints: Mapping[str, str]) -> list[str]:
    where = f" on line {outcome.line}" if outcome.line else ""
    advice = [hint for cause, hint in hints.items() if cause in (outcome.error or "")]
    return [f"The script failed{where}: {outcome.error}", *advice]
