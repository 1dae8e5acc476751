"""What a runner was given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cyclops.core import ConfigurationError, PendingApproval
from cyclops.memory._addons import Factories, checked_name

OnPause = Callable[[str, list[PendingApproval]], Any]
OnEnd = Callable[[str, str, Any], Any]

_CENTURY_S = 100 * 365 * 86_400


@dataclass(frozen=True)
class Settings:
    factories: Factories
    on_pause: OnPause | None
    on_end: OnEnd | None
    approval_timeout: float | None
    max_runs: int
    max_attempts: int
    retry_outages: bool
    shutdown_grace: float

    def __post_init__(self) -> None:
        if not all(map(callable, self.factories.values())):
            raise ConfigurationError("agents is a dict of names to factories: {'name': factory}.")
        for name in self.factories:
            checked_name(name, "An agent's name")
        if not all(callable(call) for call in (self.on_pause, self.on_end) if call is not None):
            raise ConfigurationError("on_pause and on_end take functions.")
        for name, least in ("max_runs", 0), ("max_attempts", 1):
            if type(value := getattr(self, name)) is not int or value < least:
                raise ConfigurationError(f"{name} is a whole number from {least}, not {value!r}.")
        for name in "approval_timeout", "shutdown_grace":
            value = getattr(self, name)
            is_valid = isinstance(value, int | float) and 0 <= value <= _CENTURY_S
            if not (is_valid or (value is None and name == "approval_timeout")):
                raise ConfigurationError(f"{name} is a number of seconds from 0, not {value!r}.")
        if self.max_runs and not self.factories:
            raise ConfigurationError("agents is empty. For only a client, pass max_runs=0.")
