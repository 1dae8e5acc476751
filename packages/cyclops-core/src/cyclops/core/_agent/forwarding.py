"""Settings as attributes of the agent, so that none can be assigned and then ignored."""

from typing import TYPE_CHECKING, Any

from cyclops.core._agent.config import Settings

_IN_STATE = frozenset(("model", "system_prompt", "thinking_level"))
_IN_CONFIG = frozenset(Settings.model_fields) - {"steering_mode", "follow_up_mode"}


class ForwardsSettings:
    """`agent.session_id = "b"` changes this agent's own copy of its config."""

    session_id: str | None

    if not TYPE_CHECKING:  # A type checker would take any misspelt name for an attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _IN_CONFIG and self._is_setting(name):
                return getattr(self.config, name)
            if name in _IN_STATE and self._is_setting(name):
                return getattr(self._state, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _IN_STATE and self._is_setting(name):
                setattr(self._state, name, value)
            elif name in _IN_CONFIG and self._is_setting(name):
                changed = self.config.model_copy()  # Other agents may share the config.
                setattr(changed, name, value)
                self.config = changed
            else:
                object.__setattr__(self, name, value)

    def _is_setting(self, name: str) -> bool:
        """A user's subclass may have attributes of its own under names such as `budget`."""
        is_subclass = not type(self).__module__.startswith("cyclops.")
        return "_state" in vars(self) and (name == "session_id" or not is_subclass)
