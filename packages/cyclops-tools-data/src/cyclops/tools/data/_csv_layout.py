"""Finding how CSV text is laid out: its delimiter, and the line where its table starts."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, NamedTuple

from cyclops.toolkit import ToolError
from cyclops.tools.data._fields import blank_out, unwrapped

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_SAMPLE_ROWS, _SAMPLE_CHARS = 100, 256 * 1024
_SEP_LINE = re.compile(r'\s*"?sep=([^\r\n"])"?[,;\t| ]*(?=[\r\n]|\Z)', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Source(NamedTuple):
    text: str
    delimiter: str
    spaced: bool = False
    """A space follows each delimiter, as people type it."""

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
            raise ToolError(f"The row on line {line} {_explain(error)}") from None

    def sample(self, *, strict: bool = False) -> list[Row]:
        """The first rows. A fault in them is left for the real reading to report."""
        rows: list[Row] = []
        start = self._replace(text=self.text[:_SAMPLE_CHARS])
        with contextlib.suppress(ToolError):
            rows.extend(islice(start.rows(strict=strict), _SAMPLE_ROWS))
        return rows


def read_layout(text: str, delimiter: str | None) -> Source:
    text = unwrapped(text).removesuffix("\x1a")
    if text.count("\0", 0, 1000) > min(len(text), 1000) / 4:
        raise ToolError(
            "The text is full of NUL characters: it is binary, or UTF-16 decoded wrongly."
        )
    if declared := _SEP_LINE.match(text):
        text = blank_out(declared, text)
        delimiter = delimiter or declared[1]
    return _with_spacing(Source(text, delimiter)) if delimiter else _detect(text)


def filled_width(cells: list[str]) -> int:
    """The number of cells, not counting blank ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def count_title_rows(sample: list[Row]) -> int:
    """How many rows stand above the header: those that fill little of the table's width."""
    width, _ = _commonest([filled_width(row.cells) for row in sample])

    def is_title(cells: list[str]) -> bool:
        return 2 * filled_width(cells) <= width or (
            filled_width(cells) < width and cells[0].lstrip().startswith("#")
        )

    count = next((at for at, row in enumerate(sample) if not is_title(row.cells)), 0)
    if count and any(_NUMBER.fullmatch(cell) for cell in sample[count].cells):
        raise ToolError(
            f"Line {sample[0].line} fills {filled_width(sample[0].cells)} of {width} columns, and "
            f"line {sample[count].line} holds numbers, so the header is unclear. Remove a title, "
            "name every column, give the right `delimiter`, or set `has_header` to false."
        )
    return count


def _with_spacing(source: Source) -> Source:
    rows = [row.cells for row in source.sample() if len(row.cells) > 1]
    width, _ = _commonest([len(cells) for cells in rows])
    header = next((cells for cells in rows if len(cells) == width), [])
    starts = {cell[:1] for cell in header[1:] if cell}
    return source._replace(spaced=starts == {" "})


def _detect(text: str) -> Source:
    """The delimiter that splits most rows into the same number of cells."""
    scores: dict[Source, tuple[float, bool]] = {}
    for delimiter in DELIMITERS.values():
        source = _with_spacing(Source(text, delimiter))
        widths = [len(row.cells) for row in source.sample()]
        table = list(dropwhile(lambda width: width == 1, widths))
        _, count = _commonest([width for width in table if width > 1])
        # Below an unsplit first row, marks that only some rows have are text in a single column.
        if table and (table == widths or (len(table) > 1 and 4 * table.count(1) <= len(table))):
            quotes_fit = len(source.sample(strict=True)) == len(widths)
            scores[source] = (count / len(widths), quotes_fit)
    top = max(scores.values(), default=None)
    best = [source for source, score in scores.items() if score == top] or [Source(text, ",")]
    tabbed = [source for source in best if source.delimiter == "\t"]  # Nobody types one in a cell.
    if len(best) > 1 and not tabbed:
        marks = " and ".join(repr(source.delimiter) for source in best)
        line = best[0].sample()[0].line
        raise ToolError(f"From line {line}, {marks} split the rows equally well. Give `delimiter`.")
    return (tabbed or best)[0]


def _commonest(widths: list[int]) -> tuple[int, int]:
    """The most frequent width, the wider of equals, and how often it occurs."""
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        limit = csv.field_size_limit()
        return f"has a cell over the limit of {limit:,} characters, or a quote that never closes."
    if "end of data" in str(error):
        return "opens a quote that never closes."
    return 'has text after a closing quote. Inside a quoted cell, write a quote as "".'
