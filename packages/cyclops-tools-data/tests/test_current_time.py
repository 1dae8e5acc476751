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


@pytest.mark.parametrize(
    ("place", "zone"),
    [
        ("Dubai", "Asia/Dubai"),
        (" new york ", "America/New_York"),
        ("São Paulo", "America/Sao_Paulo"),
        ("Buenos Aires", "America/Argentina/Buenos_Aires"),
        ("Paris, France", "Europe/Paris"),
        ("Asia/Beijing", "Asia/Shanghai"),
        ("India", "Asia/Kolkata"),
        ("Germany", "Europe/Berlin"),
    ],
)
async def test_a_place_gives_its_zone(place, zone):
    assert (await current_time_tool().execute(timezone=place))["timezone"] == zone


@pytest.mark.parametrize(
    ("name", "note"), [("Etc/GMT+2", "2 hour(s) behind UTC"), ("EST", "America/New_York")]
)
async def test_a_zone_whose_name_misleads_has_a_note(name, note):
    assert note in (await current_time_tool().execute(timezone=name))["notes"][0]


@pytest.mark.parametrize("name", ["PST", "GMT+2", "UTC-05:00"])
async def test_a_like_name_with_another_time_is_not_suggested(name):
    with pytest.raises(ToolError, match="written Region/City"):
        await current_time_tool().execute(timezone=name)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Europe/Pariss", "Europe/Paris"),
        ("Europe/Dubai", "Asia/Dubai"),
        ("Australia", "several.*Australia/Sydney"),
        ("Georgia", "several"),
        ("Paris, Texas", "Unknown"),
        ("../x", "IANA"),
    ],
)
async def test_an_unknown_zone_gets_a_suggestion(name, hint):
    with pytest.raises(ToolError, match=hint):
        await current_time_tool().execute(timezone=name)
    with pytest.raises(ToolDefinitionError, match=hint):
        current_time_tool(timezone=name)
