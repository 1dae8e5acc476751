"""From what a model calls a time zone (an IANA name, a city, a country) to the zone."""

import difflib
import functools
import unicodedata
import zoneinfo
from datetime import datetime
from importlib.resources import files

from cyclops.toolkit import ToolError

# Large cities that have no zone named after them.
_OTHER_CITIES = {
    "Africa/Johannesburg": "Cape Town",
    "America/Chicago": "Dallas, Houston, Austin",
    "America/Los_Angeles": "San Francisco, Seattle, Las Vegas",
    "America/New_York": "New York City, NYC, Boston, Miami, Atlanta, Philadelphia, Washington DC",
    "America/Sao_Paulo": "Rio de Janeiro, Brasilia",
    "America/Toronto": "Ottawa, Montreal",
    "Asia/Dubai": "Abu Dhabi",
    "Asia/Ho_Chi_Minh": "Ho Chi Minh City, Saigon, Hanoi",
    "Asia/Jerusalem": "Tel Aviv",
    "Asia/Karachi": "Islamabad, Lahore",
    "Asia/Kolkata": "Mumbai, Delhi, New Delhi, Bangalore, Bengaluru, Chennai, Calcutta",
    "Asia/Shanghai": "Beijing, Shenzhen, Guangzhou",
    "Asia/Tokyo": "Osaka, Kyoto",
    "Australia/Sydney": "Canberra",
    "Europe/Berlin": "Munich, Frankfurt, Hamburg",
    "Europe/Istanbul": "Ankara",
    "Europe/London": "Edinburgh",
    "Europe/Madrid": "Barcelona",
    "Europe/Rome": "Milan",
    "Europe/Zurich": "Geneva",
    "Pacific/Auckland": "Wellington",
}
# Each of these names a zone's city or country, and also a well-known place in another zone.
_AMBIGUOUS_PLACES = {"georgia", "cordoba", "san_juan", "st_johns"}


def find_zone(name: str) -> zoneinfo.ZoneInfo:
    if name == "UTC":  # The default needs no scan of the zone files.
        return zoneinfo.ZoneInfo(name)
    wanted = _normalize(name)
    if wanted in _iana_names():
        return zoneinfo.ZoneInfo(_iana_names()[wanted])
    zones = [zoneinfo.ZoneInfo(zone) for zone in _zones_of_place(wanted)]
    if wanted not in _AMBIGUOUS_PLACES and len({datetime.now(z).utcoffset() for z in zones}) == 1:
        return zones[0]
    if zones:
        raise ToolError(
            f"{name!r} can mean several time zones. Use an IANA name, such as "
            f"{' or '.join(zone.key for zone in zones[:30])}."
        )
    hint = " or ".join(_similar_zones(wanted))
    advice = f"such as {hint}" if hint else "written Region/City, of a place in that zone"
    raise ToolError(f"Unknown timezone {name!r}. Use an IANA name, {advice}.")


def _zones_of_place(wanted: str) -> list[str]:
    """The zones of a place. A region must agree with its city, so "Paris, Texas" finds nothing."""
    places = _places()
    region, _, place = wanted.rpartition("/")
    city, _, country = place.partition(",")
    return [
        zone
        for zone in places.get(place) or places.get(city, [])
        if (not region or zone.lower().startswith(f"{region}/"))
        and (not country or zone in places.get(country.strip("_"), ()))
    ]


def _similar_zones(wanted: str) -> list[str]:
    # Suggest only places. An offset or abbreviation that is spelled almost the same is another
    # time: Etc/GMT+2 is behind UTC, and MST is not PST.
    names = _iana_names()
    keys = [key for key in names if "/" in key and not key.startswith("etc/")]
    same_city = _places().get(wanted.rpartition("/")[2], [])[:3]
    return same_city or [names[key] for key in difflib.get_close_matches(wanted, keys)]


def _normalize(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.lower())
    return "_".join("".join(c for c in letters if not unicodedata.combining(c)).split())


@functools.cache
def _iana_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}


@functools.cache
def _places() -> dict[str, list[str]]:
    """Cities and countries, each with its zones."""
    countries = {code: name for code, name, *_ in _read_table("iso3166.tab")}
    countries |= {"GB": "United Kingdom", "KR": "South Korea", "KP": "North Korea"}
    pairs = [(city, zone) for zone, cities in _OTHER_CITIES.items() for city in cities.split(",")]
    for code, _, zone, *_ in _read_table("zone.tab"):
        pairs += [(zone.rpartition("/")[2], zone), (countries[code], zone)]
    places: dict[str, list[str]] = {}
    for place, zone in pairs:
        if zone not in (zones := places.setdefault(_normalize(place), [])):
            zones.append(zone)
    return places


def _read_table(name: str) -> list[list[str]]:
    lines = files("tzdata").joinpath("zoneinfo", name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]
