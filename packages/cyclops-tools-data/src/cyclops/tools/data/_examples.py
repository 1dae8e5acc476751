"""Worked uses for naive mode. A small model does what it is shown, so each shows something new."""

from datetime import datetime

from cyclops.toolkit import ToolExample


def _calculation(prompt: str, expression: str, result: int, answer: str) -> ToolExample:
    return ToolExample(prompt, {"expression": expression}, {"result": result}, answer)


def _clock(
    prompt: str, zone: str | None, utc: str, local: str, label: str, answer: str
) -> ToolExample:
    iso = f"2024-01-09T{utc}:00.000Z"
    result = {
        "iso": iso,
        "unix_ms": int(datetime.fromisoformat(iso).timestamp()) * 1000,
        "timezone": zone or "UTC",
        "human": f"Tuesday, January 9, 2024 at {local}:00 PM {label}",
    }
    return ToolExample(prompt, {"timezone": zone} if zone else {}, result, answer)


def _summary(prompt: str, values: list[int], figures: list[float], answer: str) -> ToolExample:
    names = ("count", "sum", "mean", "median", "min", "max", "std_dev", "p25", "p75", "p95")
    return ToolExample(prompt, {"values": values}, dict(zip(names, figures, strict=True)), answer)


CALCULATOR = (
    _calculation(
        "Take the square root of 324 and add 2 to the power of 5.",
        "sqrt(324) + 2 ^ 5",
        50,
        "The result is 50.",
    ),
    _calculation("What is 35% of 620?", "0.35 * 620", 217, "The result is 217."),
    _calculation(
        "A bus has 52 seats. How many seats do 17 buses have?",
        "52 * 17",
        884,
        "17 buses have 884 seats.",
    ),
    _calculation(
        "Work out (6120 - 43) * 758", "(6120 - 43) * 758", 4606366, "The result is 4606366."
    ),
)
CURRENT_TIME = (
    _clock(
        "What day is it today?",
        None,
        "15:04",
        "3:04",
        "UTC",
        "It is Tuesday, January 9, 2024 at 3:04 PM UTC.",
    ),
    _clock(
        "My aunt lives in Lima. Show her local time.",
        "America/Lima",
        "20:21",
        "3:21",
        "-05",
        "In Lima it is Tuesday, January 9, 2024 at 3:21 PM.",
    ),
    _clock(
        "What time is it in Lisbon?",
        "Europe/Lisbon",
        "21:37",
        "9:37",
        "WET",
        "In Lisbon it is Tuesday, January 9, 2024 at 9:37 PM.",
    ),
    _clock(
        "Got the time?",
        None,
        "22:48",
        "10:48",
        "UTC",
        "It is Tuesday, January 9, 2024 at 10:48 PM UTC.",
    ),
)
STATS = (
    _summary(
        "Total these: 14, 2, 8",
        [14, 2, 8],
        [3, 24, 8, 8, 2, 14, 6.0, 5, 11, 13.4],
        "The sum is 24.",
    ),
    _summary(
        "Which are the highest and the lowest of 61, 95, 27?",
        [61, 95, 27],
        [3, 183, 61, 61, 27, 95, 34.0, 44, 78, 91.6],
        "The max is 95 and the min is 27.",
    ),
    _summary(
        "Profits were -10, 50 and 20. Give the median and the 25th percentile.",
        [-10, 50, 20],
        [3, 60, 20, 20, -10, 50, 30.0, 5, 35, 47],
        "The median is 20, and the 25th percentile (p25) is 5.",
    ),
    _summary(
        "What are the average and standard deviation of 10, 30 and 50?",
        [10, 30, 50],
        [3, 90, 30, 30, 10, 50, 20.0, 20, 40, 48],
        "The mean is 30, and the standard deviation (std_dev) is 20.",
    ),
    _summary(
        "Pick the biggest number in [240, 700, 470].",
        [240, 700, 470],
        [3, 1410, 470, 470, 240, 700, 230.0, 355, 585, 677],
        "The max is 700.",
    ),
)
