"""When a tool that its server marks `readOnlyHint` may run after untrusted content."""

import re
from collections.abc import Mapping
from typing import Any

from cyclops.toolkit import Destinations

_NAMES_A_HOST = re.compile(r"(?i)(ur[il]|host(_?name)?|domain|(web)?site|endpoint)s?$")
_HOST_FORMATS = ("uri", "url", "hostname")
_DOTTED_NAME = re.compile(r"(?i)(?!www\.)[\w.-]+(?<!\.com)(?<!\.net)(?<!\.org)(?![\w./?#:\\-])")


def unless_new_link(schema: Mapping[str, Any]) -> Destinations:
    """A read-only tool's `sensitive` rule, which asks only if a link could carry data out."""
    takes_host = any(
        _NAMES_A_HOST.search(name)
        or (isinstance(shape, dict) and shape.get("format") in _HOST_FORMATS)
        for name, shape in schema["properties"].items()
    )
    return Destinations(allow=None if takes_host else _is_dotted_name, check=lambda *_: True)


def _is_dotted_name(link: str, context: object) -> bool:
    """Whether the link is only a dotted name, such as `notes.md`, `os.path` or `users.id`."""
    return "://" not in link and _DOTTED_NAME.match(link) is not None
