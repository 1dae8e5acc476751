"""A limit on each user's requests to this process."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from cyclops.server._http.failures import Refusal

MAX_OPEN_REQUESTS = 100
_WINDOW_S = 60


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._per_minute, self._window_began = per_minute, time.monotonic()
        self._made, self._open = Counter[str](), Counter[str]()

    @contextlib.contextmanager
    def request_of(self, user: str) -> Iterator[None]:
        if time.monotonic() - self._window_began > _WINDOW_S:
            self._made, self._window_began = Counter(), time.monotonic()
        if self._made[user] >= self._per_minute or self._open[user] >= MAX_OPEN_REQUESTS:
            raise Refusal(429, "You have sent too many requests. Wait a minute, and try again.")
        self._made[user] += 1
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1
            if not self._open[user]:
                del self._open[user]
