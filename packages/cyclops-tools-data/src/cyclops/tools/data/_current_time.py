"""The current_time tool."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)
from cyclops.tools.data import _examples
from cyclops.tools.data._fields import at_most
from cyclops.tools.data._time_zones import find_zone

# strftime is not used, because its names follow the program's locale.
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class CurrentTimeParameters(PackParameters):
    """The arguments of `current_time`."""

    timezone: Annotated[str | None, at_most(100, "characters")] = Field(
        default=None, description="A city or IANA name. Leave out if none is given"
    )


def current_time_tool(*, timezone: str = "UTC", timeout_ms: float = 5_000) -> BaseTool:
    """`current_time`: the date and time, in `timezone` unless the model names another."""
    try:
        default = find_zone(str(timezone))
    except ToolError as error:
        raise ToolDefinitionError(str(error)) from None

    async def run(arguments: CurrentTimeParameters, context: ToolContext) -> dict[str, Any]:
        zone = find_zone(arguments.timezone) if arguments.timezone else default
        unix_ms = time.time_ns() // 1_000_000
        now = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=unix_ms)
        warning = _warn_of_misleading_name(zone.key)
        return {
            "iso": now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "unix_ms": unix_ms,
            "timezone": zone.key,
            "human": _format_long_date(now.astimezone(zone)),
        } | ({"notes": [warning]} if warning else {})

    return PackTool(
        "current_time",
        "Read the clock: the current time and today's date.",
        CurrentTimeParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=_examples.CURRENT_TIME,
    )


def _warn_of_misleading_name(zone: str) -> str | None:
    if offset := re.fullmatch(r"Etc/GMT([-+])([1-9]\d?)", zone):
        side = "behind" if offset[1] == "+" else "ahead of"
        return f"{zone} is {offset[2]} hour(s) {side} UTC: the sign in these names is reversed."
    if city := {"EST": "America/New_York", "MST": "America/Denver"}.get(zone):
        return f"{zone} has no daylight saving time. For what clocks there show, use {city}."
    return None


def _format_long_date(at: datetime) -> str:
    day = f"{_DAYS[at.weekday()]}, {_MONTHS[at.month - 1]} {at.day}, {at.year}"
    clock = f"{at.hour % 12 or 12}:{at:%M:%S} {'AM' if at.hour < 12 else 'PM'}"
    return f"{day} at {clock} {at.tzname()}"
