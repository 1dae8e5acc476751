"""The limit on a message's size, which the client and the server share."""

import json
import re

MAX_MESSAGE_BYTES = 64 * 2**20
TOO_LARGE = "a message over the limit of 64 MiB"
EDGE_BYTES = 1000

# Python's SDK writes the id before the body, and TypeScript's after.
_ID = rb'"id"\s*:\s*(0|[1-9]\d*|"[\w-]*")\s*'
_ID_FIRST = re.compile(rb"[^{]*\{[^{]*?" + _ID + rb",")
_ID_LAST = re.compile(_ID + rb"(?:,[^}]*)?\}\s*$")


def id_in_edges(head: bytes, tail: bytes) -> int | str | None:
    """Find the id of a message that is too large to parse, so that its request can be failed."""
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    return json.loads(found[1]) if found else None
