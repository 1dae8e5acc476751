import time
from datetime import datetime

import pytest

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.tools.data import current_time_tool


async def test_gives_the_present_in_utc():
    before = time.time()
    now = await current_time_tool().execute()
    assert before - 0.001 <= now["unix_ms"] / 1000 <= time.time()
    assert round(datetime.fromisoformat(now["iso"]).timestamp() * 1000) == now["unix_ms"]
    assert now["timezone"] == "UTC"


async def test_the_models_zone_overrides_the_default(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1720065845_123_000_000)
    tool = current_time_tool(timezone="America/New_York")
    assert await tool.execute() == {
        "iso": "2024-07-04T04:04:05.123Z",
        "unix_ms": 1720065845123,
        "timezone": "America/New_York",
        "human": "Thursday, July 4, 2024 at 12:04:05 AM EDT",
    }
    there = await tool.execute(timezone="asia/hong kong")
    assert there["timezone"] == "Asia/Hong_Kong"
    assert there["human"] == "Thursday, July 4, 2024 at 12:04:05 PM HKT"


@pytest.mark.parametrize("name", ["PST", "GMT+2", "UTC-05:00"])
async def test_a_like_name_with_another_time_is_not_suggested(name):
    with pytest.raises(ToolError, match="written Region/City"):
        await current_time_tool().execute(timezone=name)


@pytest.mark.parametrize(
    ("name", "hint"), [("Tokyo", "Asia/Tokyo"), ("Europe/Pariss", "Europe/Paris"), ("../x", "IANA")]
)
async def test_an_unknown_zone_gets_a_suggestion(name, hint):
    with pytest.raises(ToolError, match=hint):
        await current_time_tool().execute(timezone=name)
    with pytest.raises(ToolDefinitionError, match=hint):
        current_time_tool(timezone=name)
