"""The text_extract tool."""

import functools
import re
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import (
    DeadlinePassed,
    OutOfMemory,
    ReplyTooLarge,
    WorkerPool,
    require_positive,
)
from cyclops.toolkit._workspace.jail import Root
from cyclops.tools.data._fields import MIB, at_most
from cyclops.tools.data._source import File, files_in, text_of_file

_MEMORY_MIB, _REPLY_MIB = 128, 8
_MAX_FILE_CHARS = 5_000_000
_EXAMPLE = ToolExample(
    prompt="Find the ticket numbers in: see T-41",
    arguments={"text": "see T-41", "pattern": r"T-(\d+)", "flags": "g"},
    result={
        "matches": [{"match": "T-41", "index": 4, "groups": ["41"], "named": {}}],
        "count": 1,
        "truncated": False,
    },
    answer="The only ticket number is 41.",
)


class TextExtractParameters(PackParameters):
    """The arguments of `text_extract`."""

    text: Annotated[str, at_most(100_000, "characters")]
    pattern: Annotated[str, Field(min_length=1), at_most(200, "characters")] = Field(
        description="Regular expression, without surrounding slashes"
    )
    flags: Annotated[str | None, at_most(10, "characters")] = Field(
        default=None, description="Any of g (all matches, not just the first), i, m, s"
    )


class _FileParameters(TextExtractParameters):
    """The arguments of `text_extract`, where it has a workspace."""

    text: Annotated[str, at_most(100_000, "characters")] = ""
    file: File = None


def text_extract_tool(
    *,
    root: Root | None = None,
    allow_files: Collection[str] = (),
    regex_timeout_ms: float = 2_000,
    max_matches: int = 100,
    timeout_ms: float | None = None,
) -> BaseTool:
    """`text_extract`: regular expression matches, found in a process that can be killed.

    With `root`, it also reads the files in that folder. A script gets every match.
    """
    require_positive(regex_timeout_ms=regex_timeout_ms, max_matches=max_matches)
    files = files_in(root, allow_files)

    async def run(arguments: TextExtractParameters, context: ToolContext) -> dict[str, Any]:
        flags = arguments.flags or ""
        if set(flags) - set("gimsu"):  # `u` is always on.
            raise ToolError(f"Unknown flags in {flags!r}. Use any of g, i, m and s.")
        limit = 1
        if "g" in flags:
            limit = sys.maxsize if context._is_for_script else int(max_matches)
        from_file = await run_in_thread(lambda: text_of_file(files, arguments, "text", context))
        text = from_file or arguments.text
        if len(text) > _MAX_FILE_CHARS:
            raise ToolError(
                f"The file has over {_MAX_FILE_CHARS:,} characters. Use search instead."
            )
        request = {"text": text, "pattern": arguments.pattern, "flags": flags, "limit": limit}
        try:
            reply = await _pool().call(request, regex_timeout_ms / 1000)
        except DeadlinePassed:
            raise ToolError(
                f"The pattern was stopped at its deadline of {regex_timeout_ms:.10g} ms. "
                "Avoid repeats whose parts can match the same text, such as (a|aa)+."
            ) from None
        except OutOfMemory:
            raise ToolError(
                f"The pattern needs over {_MEMORY_MIB} MiB of memory. Use smaller repeats."
            ) from None
        except ReplyTooLarge:
            raise ToolError(f"The matches are over {_REPLY_MIB} MiB. Capture less.") from None
        if "error" in reply:
            raise ToolError(f"The pattern is not valid: {reply['error']}.")
        count = len(reply["matches"])
        result = {**reply, "count": count, "truncated": "g" in flags and count == limit}
        if not count and re.fullmatch(r"/.+/[gimsu]*", arguments.pattern):
            result["notes"] = ["The slashes were matched as text. Leave them out, and use `flags`."]
        return result

    return PackTool(
        "text_extract",
        "Find matches of a regular expression in text, with their groups.",
        _FileParameters if files else TextExtractParameters,
        run,
        timeout_ms=regex_timeout_ms + 30_000 if timeout_ms is None else timeout_ms,
        idempotent=True,
        examples=[_EXAMPLE],
    )


@functools.cache
def _pool() -> WorkerPool:
    spec = find_spec("regex")
    if spec is None or spec.origin is None:
        raise ToolError("text_extract needs the regex package. Reinstall cyclops-tools-data.")
    return WorkerPool(
        Path(__file__).with_name("_regex_worker.py"),
        [str(Path(spec.origin).parent.parent)],
        memory_bytes=_MEMORY_MIB * MIB,
        max_reply_bytes=_REPLY_MIB * MIB,
    )
