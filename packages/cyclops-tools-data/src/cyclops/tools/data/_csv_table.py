"""CSV rows as a table, with a note for everything that was not regular."""

import csv
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from cyclops.toolkit import ToolError
from cyclops.tools.data._csv_layout import Row, Source, count_title_rows, filled_width

_MAX_COLUMNS = 16_384  # A spreadsheet's.
# Each row repeats every header, so without these a small text could give a huge result.
_MAX_CELLS = 1_000_000
_MAX_REPEATED_HEADER_CHARS = 16 * 1024 * 1024
_MAX_LISTED = 10


def read_table(source: Source, *, has_header: bool, limit: int) -> dict[str, Any]:
    rows, notes = source.rows(), []
    header_rows = 0
    if has_header:
        for line, cells in islice(rows, count_title_rows(source.sample())):
            title = source.delimiter.join(cells[: filled_width(cells)])
            notes.append(f"Line {line} is above the header, and was read as a title: {title}")
    line, first = next(rows, (1, []))
    width = filled_width(first) if has_header else len(first)
    if first and has_header:
        header_rows = len(notes) + 1
    elif first:
        rows = chain([Row(line, first)], rows)
    kept = [row.cells for row in islice(rows, limit)]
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
        if fitting < len(kept):
            notes.append(
                f"Only {fitting:,} row(s) are given, since each repeats every header. "
                "Set `has_header` to false for more."
            )
        result_rows = [
            dict(zip_longest(headers, cells[:columns], fillvalue="")) for cells in kept[:fitting]
        ]
    table = {"headers": headers, "total_rows": total, "truncated": total > len(result_rows)}
    # Rows come last: a long result is cut from its end before the model reads it.
    return table | ({"notes": notes} if notes else {}) | {"rows": result_rows}


def _count_rows(source: Source, width: int, first_line: int, notes: list[str]) -> int:
    """Count all rows, and note the ragged ones. This loop is most of a large text's time."""
    reader, total = source.reader(), 0
    fewer, more = array("L"), array("L")  # Line numbers: there can be millions.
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
        deque(source.rows(), maxlen=0)  # Fails again, and knows the line where the row starts.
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
