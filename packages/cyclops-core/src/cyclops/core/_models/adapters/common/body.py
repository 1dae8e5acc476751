"""A request's JSON body, whose long lists are already encoded."""

import json
from typing import NamedTuple

from cyclops.core import ModelRequest
from cyclops.core._models.adapters.common.history import encode
from cyclops.core._models.adapters.common.types import Json
from cyclops.toolkit import maybe_await


class Body(NamedTuple):
    fields: Json
    lists: dict[str, list[bytes]]

    async def to_bytes(self, request: ModelRequest) -> bytes:
        if request.on_payload is not None:
            return encode(await self.to_json(request))
        # One join, since with images each copy of the history is many megabytes.
        parts = [encode(self.fields)[:-1]]
        for name, items in self.lists.items():
            separated = [b","] * max(2 * len(items) - 1, 0)
            separated[::2] = items
            parts += [b',"%b":[' % name.encode(), *separated, b"]"]
        return b"".join([*parts, b"}"])

    async def to_json(self, request: ModelRequest) -> Json:
        """As data, with the changes that the user's `on_payload` makes."""
        lists = {k: json.loads(b"[%b]" % b",".join(v)) for k, v in self.lists.items() if v}
        data, edited = self.fields | lists, None
        if request.on_payload is not None:
            edited = await maybe_await(request.on_payload(data, request.model))
        return data if edited is None else edited
