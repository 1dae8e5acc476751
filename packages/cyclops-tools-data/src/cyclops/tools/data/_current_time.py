"""The current_time tool."""

import difflib
import functools
import time
import zoneinfo
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from cyclops.toolkit import BaseTool, ToolContext, ToolDefinitionError, ToolError
from cyclops.toolkit._pack import PackParameters, PackTool
from cyclops.tools.data import _examples
from cyclops.tools.data._fields import at_most

# Not strftime's names, which follow the program's locale.
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class CurrentTimeParameters(PackParameters):
    """The arguments of `current_time`."""

    timezone: Annotated[str | None, at_most(100, "characters")] = Field(
        default=None, description="IANA name, such as Asia/Tokyo"
    )


def current_time_tool(*, timezone: str = "UTC", timeout_ms: float = 5_000) -> BaseTool:
    """`current_time`: the date and time, in `timezone` unless the model names another."""
    try:
        default = _find_zone(str(timezone))
    except ToolError as error:
        raise ToolDefinitionError(str(error)) from None

    async def run(arguments: CurrentTimeParameters, context: ToolContext) -> dict[str, Any]:
        zone = _find_zone(arguments.timezone) if arguments.timezone else default
        unix_ms = time.time_ns() // 1_000_000
        now = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=unix_ms)
        return {
            "iso": now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "unix_ms": unix_ms,
            "timezone": zone.key,
            "human": _format_long_date(now.astimezone(zone)),
        }

    return PackTool(
        "current_time",
        "Get the current date and time.",
        CurrentTimeParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=_examples.CURRENT_TIME,
    )


def _find_zone(name: str) -> zoneinfo.ZoneInfo:
    if name == "UTC":  # Spares the default a scan of the zone files.
        return zoneinfo.ZoneInfo(name)
    names, wanted = _zone_names(), name.strip().lower().replace(" ", "_")
    if wanted in names:
        return zoneinfo.ZoneInfo(names[wanted])
    # Suggest only places. An offset or abbreviation that is spelled almost the same is another
    # time: Etc/GMT+2 is behind UTC, and MST is not PST.
    places = [key for key in names if "/" in key and not key.startswith("etc/")]
    close = [key for key in places if key.endswith(f"/{wanted}")]
    close = close or difflib.get_close_matches(wanted, places)
    hint = " or ".join(names[key] for key in close)
    advice = f"such as {hint}" if hint else "written Region/City, of a place in that zone"
    raise ToolError(f"Unknown timezone {name!r}. Use an IANA name, {advice}.")


@functools.cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}


def _format_long_date(at: datetime) -> str:
    day = f"{_DAYS[at.weekday()]}, {_MONTHS[at.month - 1]} {at.day}, {at.year}"
    clock = f"{at.hour % 12 or 12}:{at:%M:%S} {'AM' if at.hour < 12 else 'PM'}"
    return f"{day} at {clock} {at.tzname()}"
