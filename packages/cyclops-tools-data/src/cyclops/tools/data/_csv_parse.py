"""The csv_parse tool."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.jail import Root
from cyclops.tools.data._csv_layout import DELIMITERS, read_layout
from cyclops.tools.data._csv_table import read_table
from cyclops.tools.data._fields import MIB, require_size
from cyclops.tools.data._source import File, files_in, text_of_file

_EXAMPLE = ToolExample(
    prompt="How many rows does this CSV have?\nid,city\n1,Oslo",
    arguments={"csv": "id,city\n1,Oslo"},
    result={
        "headers": ["id", "city"],
        "total_rows": 1,
        "truncated": False,
        "rows": [{"id": "1", "city": "Oslo"}],
    },
    answer="It has 1 row.",
)


def _delimiter_from_name(value: object) -> object:
    names = {**DELIMITERS, "\\t": "\t", "": None}
    return names.get(value.lower(), value) if isinstance(value, str) else value


class CsvParseParameters(PackParameters):
    """The arguments of `csv_parse`."""

    csv: str
    delimiter: Annotated[
        Literal[",", ";", "\t", "|"] | None, BeforeValidator(_delimiter_from_name)
    ] = Field(default=None, description="Detected if left out")
    has_header: bool = True
    limit: int = Field(
        default=100, ge=1, le=10_000, description="Most rows to return. Left out in a script, all"
    )
    offset: int | None = Field(default=None, ge=1, description="First row to return, from 1")
    header_line: int | None = Field(default=None, ge=1, description="Detected if left out")


class _FileParameters(CsvParseParameters):
    """The arguments of `csv_parse`, where it has a workspace."""

    csv: str = ""
    file: File = None


def csv_parse_tool(
    *,
    root: Root | None = None,
    allow_files: Collection[str] = (),
    max_rows: int = 1000,
    max_input_bytes: int = 5 * MIB,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`csv_parse`: CSV text as rows of text. Whatever is irregular is reported or refused.

    With `root`, it also reads the files in that folder. A script gets every row.
    """
    require_positive(max_rows=max_rows, max_input_bytes=max_input_bytes)
    files = files_in(root, allow_files)

    def parse(arguments: CsvParseParameters, context: ToolContext) -> dict[str, Any]:
        require_size("csv", arguments.csv, max_input_bytes)
        text = text_of_file(files, arguments, "csv", context) or arguments.csv
        limit: int | None = int(min(arguments.limit, max_rows))
        if context._is_for_script:
            limit = arguments.limit if "limit" in arguments.model_fields_set else None
        return read_table(
            read_layout(text, arguments.delimiter, arguments.header_line),
            has_header=arguments.has_header,
            first_row=arguments.offset or 1,
            limit=limit,
        )

    async def run(arguments: CsvParseParameters, context: ToolContext) -> dict[str, Any]:
        return await run_in_thread(lambda: parse(arguments, context))

    return PackTool(
        "csv_parse",
        "Parse CSV text into rows.",
        _FileParameters if files else CsvParseParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=[_EXAMPLE],
    )
