"""Tools for time, arithmetic, statistics, JSON, CSV and regular expressions."""

from cyclops.toolkit import BaseTool
from cyclops.tools.data._calculator import CalculatorParameters, calculator_tool
from cyclops.tools.data._csv_parse import CsvParseParameters, csv_parse_tool
from cyclops.tools.data._current_time import CurrentTimeParameters, current_time_tool
from cyclops.tools.data._json_transform import JsonTransformParameters, json_transform_tool
from cyclops.tools.data._stats import StatsParameters, stats_tool
from cyclops.tools.data._text_extract import TextExtractParameters, text_extract_tool

__all__ = [
    "CalculatorParameters",
    "CsvParseParameters",
    "CurrentTimeParameters",
    "JsonTransformParameters",
    "StatsParameters",
    "TextExtractParameters",
    "calculator_tool",
    "csv_parse_tool",
    "current_time_tool",
    "json_transform_tool",
    "stats_tool",
    "text_extract_tool",
]


def _ready_tools() -> list[BaseTool]:
    return [
        calculator_tool(),
        csv_parse_tool(),
        current_time_tool(),
        json_transform_tool(),
        stats_tool(),
        text_extract_tool(),
    ]
