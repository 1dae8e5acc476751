"""Settings as attributes of the agent, so that none can be assigned and then ignored."""

from typing import TYPE_CHECKING, Any

from cyclops.core._agent.config import Settings
from cyclops.core._data.errors import ConfigurationError

_IN_STATE = frozenset(("model", "system_prompt", "thinking_level"))
_IN_CONFIG = frozenset(Settings.model_fields) - {"steering_mode", "follow_up_mode"}
_SETTINGS = _IN_STATE | _IN_CONFIG


class ForwardsSettings:
    """`agent.session_id = "b"` changes this agent's own copy of its config."""

    session_id: str | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _SETTINGS.intersection(vars(cls)):
            if not hasattr(vars(cls)[name], "__get__"):
                raise _not_in_effect(f"{cls.__name__}.{name}")

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _SETTINGS:
                return getattr(self._state if name in _IN_STATE else self.config, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def __setattr__(self, name: str, value: Any) -> None:
            if name not in _SETTINGS:
                object.__setattr__(self, name, value)
            elif "_state" not in vars(self):
                raise _not_in_effect(f"self.{name}, before Agent.__init__,")
            elif name in _IN_STATE:
                setattr(self._state, name, value)
            else:
                changed = self.config.model_copy()  # Other agents may share the config.
                setattr(changed, name, value)
                self.config = changed


def _not_in_effect(attribute: str) -> ConfigurationError:
    return ConfigurationError(
        f"{attribute} has the name of a setting, but would have no effect. Put it in the config, "
        "or rename it if it is your own."
    )
