"""The csv_parse tool."""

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
from cyclops.tools.data._csv_layout import DELIMITERS, read_layout
from cyclops.tools.data._csv_table import read_table
from cyclops.tools.data._fields import MIB, require_size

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
    limit: int = Field(default=100, ge=1, le=10_000, description="Most rows to return")


def csv_parse_tool(
    *, max_rows: int = 1000, max_input_bytes: int = 5 * MIB, timeout_ms: float = 5_000
) -> BaseTool:
    """`csv_parse`: CSV text as rows of text. Whatever is irregular is reported or refused."""
    require_positive(max_rows=max_rows, max_input_bytes=max_input_bytes)

    def parse(arguments: CsvParseParameters) -> dict[str, Any]:
        require_size("csv", arguments.csv, max_input_bytes)
        return read_table(
            read_layout(arguments.csv, arguments.delimiter),
            has_header=arguments.has_header,
            limit=int(min(arguments.limit, max_rows)),
        )

    async def run(arguments: CsvParseParameters, context: ToolContext) -> dict[str, Any]:
        return await run_in_thread(lambda: parse(arguments))

    return PackTool(
        "csv_parse",
        "Parse CSV text into rows.",
        CsvParseParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=[_EXAMPLE],
    )
