"""Finding how CSV text is laid out: its delimiter, and the line where its table starts."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from cyclops.toolkit import ToolError
from cyclops.tools.data._fields import blank_prefix, strip_bom_and_fence

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_SAMPLE_ROWS, _SAMPLE_CHARS = 100, 256 * 1024
_SEP_LINE = re.compile(r'\s*"?sep=([^\r\n"])"?[,;\t| ]*(?=[\r\n]|\Z)', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")
# This matches a number, an amount, a date or a time.
_VALUE = re.compile(r"[^\w]*\d[\d\W]*(?:[TZ][\d\W]*)*")
# This matches the second cell of a title such as "Report, March 2024".
_DATED_TITLE = re.compile(r".*\S (?:19|20)\d\d\s*")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Source(NamedTuple):
    text: str
    delimiter: str
    spaced: bool = False
    """A space follows each delimiter, as people type it."""
    header_line: int | None = None

    def reader(self, *, strict: bool = True) -> "Reader":
        lines = io.StringIO(self.text, newline=None)
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict
        )

    def rows(self, *, strict: bool = True) -> Iterator[Row]:
        """Each row that is not blank, with the line that it starts on."""
        reader = self.reader(strict=strict)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ToolError(f"The row on line {line} {_describe_csv_error(error)}") from None

    def sample(self, *, strict: bool = False) -> list[Row]:
        """The first rows. An error in them is ignored here, and reported by the full parse."""
        rows: list[Row] = []
        start = self._replace(text=self.text[:_SAMPLE_CHARS])
        with contextlib.suppress(ToolError):
            rows.extend(islice(start.rows(strict=strict), _SAMPLE_ROWS))
        return rows


def read_layout(text: str, delimiter: str | None, header_line: int | None = None) -> Source:
    text = strip_bom_and_fence(text).removesuffix("\x1a")
    if text.count("\0", 0, 1000) > min(len(text), 1000) / 4:
        raise ToolError(
            "The text is full of NUL characters: it is binary, or UTF-16 decoded wrongly."
        )
    if declared := _SEP_LINE.match(text):
        text = blank_prefix(declared, text)
        delimiter = delimiter or declared[1]
    # What stands above a header that the caller has named says nothing about the table.
    table = text
    if header_line:
        table = "".join(islice(io.StringIO(text, newline=None), header_line - 1, None))
    found = _detect_spacing(Source(table, delimiter)) if delimiter else _detect_delimiter(table)
    return found._replace(text=text, header_line=header_line)


def filled_width(cells: list[str]) -> int:
    """The number of cells, not counting blank ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def count_title_rows(source: Source) -> int:
    """How many rows stand above the header: those that fill little of the table's width."""
    if header_line := source.header_line:
        return sum(1 for _ in takewhile(lambda row: row.line < header_line, source.rows()))
    sample = source.sample()
    width, _ = _most_common_width([filled_width(row.cells) for row in sample])
    if (later := _later_header(sample)) is not None:
        return later

    def is_title(cells: list[str]) -> bool:
        return 2 * filled_width(cells) <= width or (
            filled_width(cells) < width and cells[0].lstrip().startswith("#")
        )

    count = next((at for at, row in enumerate(sample) if not is_title(row.cells)), 0)
    if count and any(_NUMBER.fullmatch(cell) for cell in sample[count].cells):
        raise ToolError(
            f"Line {sample[0].line} fills {filled_width(sample[0].cells)} of {width} columns, and "
            f"line {sample[count].line} holds numbers, so the header is unclear. Remove a title, "
            "name every column, give `delimiter` or `header_line`, or set `has_header` to false."
        )
    return count


def _later_header(sample: list[Row]) -> int | None:
    """Find a header under a title or preamble that is as wide as the table.

    It is the last row of only words, as wide as the table, above rows with numbers or dates.
    """
    rest = sample[1:]
    if len(rest) < 2:
        return None
    # A preamble may have more rows than a short table, so the table's width is that of its end.
    width, _ = _most_common_width([len(row.cells) for row in rest[-max(len(rest) // 3, 2) :]])

    def is_words(row: Row) -> bool:
        is_full = filled_width(row.cells) == len(row.cells) == width
        return is_full and all(cell.strip() and not _VALUE.fullmatch(cell) for cell in row.cells)

    found = max((at for at, row in enumerate(sample) if is_words(row)), default=0)
    above, below = sample[:found], sample[found + 1 :]
    if not (above and below) or any(len(row.cells) != width for row in below[:3]):
        return None
    if not any(_VALUE.fullmatch(cell) for cell in below[0].cells):
        return None
    full = [row for row in above if filled_width(row.cells) >= width]
    if not full:
        return found if len(below) > 1 or len(above) > 1 or width > len(above[0].cells) else None
    has_gap = sample[found].line > above[-1].line + 1 + "".join(above[-1].cells).count("\n")
    is_irregular = any(len(row.cells) != width for row in above)
    is_dated = len(above) == 1 and any(map(_DATED_TITLE.fullmatch, above[0].cells))
    if len(below) > 1 and (has_gap or is_irregular or is_dated):
        raise ToolError(
            f"The header could be line {full[0].line}, or line {sample[found].line} under a title. "
            "Give `header_line`."
        )
    return None


def _detect_spacing(source: Source) -> Source:
    rows = [row.cells for row in source.sample() if len(row.cells) > 1]
    width, _ = _most_common_width([len(cells) for cells in rows])
    header = next((cells for cells in rows if len(cells) == width), [])
    starts = {cell[:1] for cell in header[1:] if cell}
    return source._replace(spaced=starts == {" "})


def _detect_delimiter(text: str) -> Source:
    """The delimiter that splits most rows into the same number of cells."""
    scores: dict[Source, tuple[float, bool]] = {}
    for delimiter in DELIMITERS.values():
        source = _detect_spacing(Source(text, delimiter))
        widths = [len(row.cells) for row in source.sample()]
        table = list(dropwhile(lambda width: width == 1, widths))
        _, count = _most_common_width([width for width in table if width > 1])
        # If the first row and many others lack this delimiter, it is text in a one-column table.
        if table and (table == widths or (len(table) > 1 and 4 * table.count(1) <= len(table))):
            quotes_are_valid = len(source.sample(strict=True)) == len(widths)
            scores[source] = (count / len(widths), quotes_are_valid)
    top = max(scores.values(), default=None)
    best = [source for source, score in scores.items() if score == top] or [Source(text, ",")]
    # A tab wins a tie, since people do not type tabs inside cells.
    tabbed = [source for source in best if source.delimiter == "\t"]
    if len(best) > 1 and not tabbed:
        candidates = " and ".join(repr(source.delimiter) for source in best)
        line = best[0].sample()[0].line
        raise ToolError(
            f"From line {line}, {candidates} split the rows equally well. Give `delimiter`."
        )
    return (tabbed or best)[0]


def _most_common_width(widths: list[int]) -> tuple[int, int]:
    """The most frequent width, the wider of equals, and how often it occurs."""
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))


def _describe_csv_error(error: csv.Error) -> str:
    if "field limit" in str(error):
        limit = csv.field_size_limit()
        return f"has a cell over the limit of {limit:,} characters, or a quote that never closes."
    if "end of data" in str(error):
        return "opens a quote that never closes."
    return 'has text after a closing quote. Inside a quoted cell, write a quote as "".'
