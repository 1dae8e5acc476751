"""The json_transform tool."""

import json
import math
from collections import Counter
from collections.abc import Collection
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
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.jail import Root
from cyclops.tools.data._fields import MIB, at_most, require_size, strip_bom_and_fence
from cyclops.tools.data._json_path import PathNotFound, describe, resolve
from cyclops.tools.data._source import File, files_in, text_of_file

_EXAMPLE = ToolExample(
    prompt='What is the last price in {"items": [{"price": 4}, {"price": 9}]}?',
    arguments={"data": {"items": [{"price": 4}, {"price": 9}]}, "path": "items[-1].price"},
    result={"result": 9},
    answer="The last price is 9.",
)


class JsonTransformParameters(PackParameters):
    """The arguments of `json_transform`."""

    data: Any = Field(description="A JSON value, or JSON text")
    path: Annotated[str | None, at_most(1000, "characters")] = Field(
        default=None, description="Such as orders[0].total"
    )
    pick: Annotated[list[str] | None, at_most(1000, "keys")] = Field(
        default=None, description="Keys to keep of the object, or of each object in the array"
    )


class _FileParameters(JsonTransformParameters):
    """The arguments of `json_transform`, where it has a workspace."""

    data: Any = Field(default=None, description="A JSON value, or JSON text")
    file: File = None


def json_transform_tool(
    *,
    root: Root | None = None,
    allow_files: Collection[str] = (),
    max_input_bytes: int = 5 * MIB,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`json_transform`: follow a path into JSON data, and keep some keys of what is there.

    With `root`, it also reads the files in that folder.
    """
    require_positive(max_input_bytes=max_input_bytes)
    files = files_in(root, allow_files)

    def transform(arguments: JsonTransformParameters, context: ToolContext) -> dict[str, Any]:
        text = text_of_file(files, arguments, "data", context)
        data = _load(arguments.data, max_input_bytes) if text is None else _load(text, None)
        try:
            value = resolve(data, arguments.path or "")
        except PathNotFound as miss:
            return {"result": None, "notes": [str(miss)]}
        return _pick(value, arguments.pick) if arguments.pick else {"result": value}

    async def run(arguments: JsonTransformParameters, context: ToolContext) -> dict[str, Any]:
        return await run_in_thread(lambda: transform(arguments, context))

    return PackTool(
        "json_transform",
        "Get the part of JSON data at a path, and optionally keep only some keys.",
        _FileParameters if files else JsonTransformParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _load(data: Any, max_bytes: int | None) -> Any:
    try:
        if not isinstance(data, str):
            data = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
        if max_bytes is not None:
            require_size("data", data, max_bytes)
        return json.loads(
            strip_bom_and_fence(data),
            object_pairs_hook=_object_without_duplicates,
            parse_float=_parse_finite_float,
            parse_constant=_parse_finite_float,
        )
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20]
        raise ToolError(
            f"`data` is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg}, found {repr(found) if found else 'the end'}. Send one value, "
            "with straight double quotes and no comments or trailing commas."
        ) from None
    except RecursionError:
        raise ToolError("`data` is nested too deeply.") from None
    except (TypeError, ValueError) as error:
        raise ToolError(f"`data` is not valid JSON: {error}.") from None


def _object_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object repeats the key {key[:100]!r}, so a value would be lost")
    return value


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    if value == 0 and text.lower().partition("e")[0].strip("-0."):
        raise ValueError(f"{text[:30]} is too close to 0 for a float. Put it in quotes")
    return value


def _pick(value: Any, keys: list[str]) -> dict[str, Any]:
    order = {key: place for place, key in enumerate(keys)}
    items = value if isinstance(value, list) else [value]
    present = {key: None for item in items if isinstance(item, dict) for key in item}
    picked = [
        {key: item[key] for key in sorted(filter(order.__contains__, item), key=order.__getitem__)}
        if isinstance(item, dict)
        else item
        for item in items
    ]
    result: dict[str, Any] = {"result": picked if isinstance(value, list) else picked[0]}
    if items and (absent := [key for key in order if key not in present]):
        names = ", ".join(map(repr, absent))
        result["notes"] = [f"No {names} to pick from {describe(present or value)}."]
    return result
