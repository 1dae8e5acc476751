"""Finding JSON values that a model wrote inside prose or code fences."""

import json
import re
from collections.abc import Iterator
from typing import Any

_MAX_PLACES_TRIED = 50


def find_json(text: str, openers: str, *, lenient: bool = False) -> Iterator[tuple[int, int, Any]]:
    """The start, end and value of each outermost JSON value that begins with one of `openers`.

    A broken value is skipped whole, since a part of it is not what the model meant. With `lenient`
    it is reported as `None` and searched inside. Strings may hold raw line breaks.
    """
    opening, decoder, position = (
        re.compile(f"[{re.escape(openers)}]"),
        json.JSONDecoder(strict=False),
        0,
    )
    for _ in range(_MAX_PLACES_TRIED):
        if not (found := opening.search(text, position)):
            return
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            position = found.end()
            if lenient:
                yield found.start(), len(text), None
            elif isinstance(error, json.JSONDecodeError) and "Unterminated" not in error.msg:
                position = max(error.pos, position)
            else:
                return
        else:
            yield found.start(), position, value
