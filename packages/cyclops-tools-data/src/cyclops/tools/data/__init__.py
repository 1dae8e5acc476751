"""Tools for time, arithmetic, statistics, JSON, CSV and regular expressions."""

from cyclops.toolkit import BaseTool
from cyclops.tools.data._calculator import CalculatorParameters, calculator_tool
from cyclops.tools.data._current_time import CurrentTimeParameters, current_time_tool
from cyclops.tools.data._stats import StatsParameters, stats_tool

__all__ = [
    "CalculatorParameters",
    "CurrentTimeParameters",
    "StatsParameters",
    "calculator_tool",
    "current_time_tool",
    "stats_tool",
]


def _ready_tools() -> list[BaseTool]:
    return [calculator_tool(), current_time_tool(), stats_tool()]
