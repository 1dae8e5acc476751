"""CSV rows as a table, with a note for everything that was not regular."""

import csv
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from cyclops.toolkit import ToolError
from cyclops.tools.data._csv_layout import Row, Source, count_title_rows, filled_width

_MAX_COLUMNS = 16_384  # This is the most columns that a spreadsheet has.
# Each row repeats every header, so without these a small text could give a huge result.
_MAX_CELLS = 1_000_000
_MAX_REPEATED_HEADER_CHARS = 16 * 1024 * 1024
_MAX_LISTED = 10


def read_table(
    source: Source, *, has_header: bool, first_row: int, limit: int | None
) -> dict[str, Any]:
    """Read rows from `first_row` on. With no `limit` it gives every row, or raises."""
    rows, notes = source.rows(), []
    header_rows = 0
    if has_header:
        for line, cells in islice(rows, count_title_rows(source)):
            title = source.delimiter.join(cells[: filled_width(cells)])
            notes.append(f"Line {line} is above the header, and was read as a title: {title}")
    line, first = next(rows, (1, []))
    width = filled_width(first) if has_header else len(first)
    if first and has_header:
        header_rows = len(notes) + 1
    elif first:
        rows = chain([Row(line, first)], rows)
    kept = [row.cells for row in islice(rows, first_row - 1, first_row - 1 + (limit or _MAX_CELLS))]
    total = _count_rows(source, width, line, notes) - header_rows
    columns = max([width, *map(filled_width if has_header else len, kept)])
    if columns > _MAX_COLUMNS:
        raise ToolError(f"The table has {columns:,} columns, over the limit of {_MAX_COLUMNS:,}.")
    headers = None
    result_rows: list[Any] = kept
    if has_header:
        headers = _name_columns(first[:width] + [""] * (columns - width), line, notes)
        fitting = min(
            _MAX_CELLS // max(columns, 1),
            _MAX_REPEATED_HEADER_CHARS // max(sum(map(len, headers)), 1),
        )
        if fitting < len(kept) and limit is not None:
            notes.append(
                f"Only {fitting:,} row(s) are given, since each repeats every header. "
                "Set `has_header` to false for more."
            )
        result_rows = [
            dict(zip_longest(headers, cells[:columns], fillvalue="")) for cells in kept[:fitting]
        ]
    is_truncated = total > first_row - 1 + len(result_rows)
    if is_truncated and limit is None:
        raise ToolError(
            f"The table's {total:,} rows are too many for one result. Give `limit` and `offset`."
        )
    table = {"headers": headers, "total_rows": total, "truncated": is_truncated}
    # Rows come last: a long result is cut from its end before the model reads it.
    return table | ({"notes": notes} if notes else {}) | {"rows": result_rows}


def _count_rows(source: Source, width: int, first_line: int, notes: list[str]) -> int:
    """Count all rows, and note the ragged ones. This loop is most of a large text's time."""
    reader, total = source.reader(), 0
    # These are arrays because there can be millions of line numbers.
    fewer, more = array("L"), array("L")
    try:
        for cells in reader:
            if len(cells) == width and width and cells[0].strip():
                total += 1
            elif (text := "".join(cells)).strip():
                total += 1
                line = reader.line_num - text.count("\n")
                if len(cells) < width and line > first_line:
                    fewer.append(line)
                elif filled_width(cells) > width and line > first_line:
                    more.append(line)
    except csv.Error:
        deque(source.rows(), maxlen=0)  # This fails again, with the line where the bad row starts.
        raise
    for lines, kind in ((fewer, "fewer"), (more, "more")):
        if lines:
            notes.append(
                f"Rows with {kind} than {width} cell(s) start on line {_join_first_items(lines)}."
            )
    return total


def _name_columns(cells: list[str], line: int, notes: list[str]) -> list[str]:
    given = [cell.strip() for cell in cells]
    taken, seen = set(given), set()
    names, changes = [], []
    for place, name in enumerate(given, 1):
        if not name or name in seen:
            cause = f"repeats {name!r}" if name else "has no name"
            name = f"{name or 'column'}_{place}"
            while name in taken:
                name += "_"
            taken.add(name)
            changes.append(f"column {place} {cause} and is called {name!r}")
        seen.add(name)
        names.append(name)
    if changes:
        notes.append(f"In the header on line {line}, {_join_first_items(changes)}.")
    return names


def _join_first_items(items: Sequence[Any]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(map(str, items[:_MAX_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


def read_column(source: Source, name: str) -> Iterator[tuple[int, str]]:
    """The line and the text of each cell under this header."""
    rows = islice(source.rows(), count_title_rows(source), None)
    line, cells = next(rows, (1, []))
    headers = _name_columns(cells[: filled_width(cells)], line, [])
    if name not in headers:
        known = _join_first_items(list(map(repr, headers)))
        raise ToolError(f"Give one of the file's columns as `column`: {known}.")
    place = headers.index(name)
    for line, cells in rows:
        if filled_width(cells) > len(headers):
            raise ToolError(
                f"Line {line} has more cells than the header, so its columns are unclear."
            )
        yield line, cells[place] if place < len(cells) else ""
