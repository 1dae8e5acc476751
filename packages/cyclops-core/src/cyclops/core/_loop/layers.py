"""Calling a run's middleware, and checking what it returns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cyclops.core._data.errors import ConfigurationError, GuardrailError
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.middleware import METHODS, Middleware


class Layer(NamedTuple):
    """A middleware in one run. A sub-agent has layers of its own for what it inherits."""

    middleware: Middleware
    context: RunContext[Any]
    methods: frozenset[str]  # The middleware's methods that this run calls.
    depth: int  # The depth of the agent that the middleware belongs to.
    agent_key: str  # The name of that agent's handoff. The first agent's is empty.
    is_own: bool  # False if it is only inherited from an agent above.

    async def call(self, method: str, *arguments: Any, returns: tuple[type, ...] = ()) -> Any:
        """Call a method of the middleware, which must return `None` or one of `returns`."""
        try:
            answer = getattr(self.middleware, method)(*arguments, self.context)
            if hasattr(answer, "__await__"):
                answer = await answer
        except GuardrailError as error:
            self.note_as_source(error)
            raise
        if answer is None or isinstance(answer, returns):
            return answer
        raise self.wrong_return(method, answer, *returns, type(None))

    def wrong_return(self, method: str, answer: object, *wanted: type) -> ConfigurationError:
        given, *names = (k.__name__.replace("NoneType", "None") for k in (type(answer), *wanted))
        return self.mistake(method, f"returned {given}, but must return {' or '.join(names)}.")

    def mistake(self, method: str, problem: str) -> ConfigurationError:
        error = ConfigurationError(f"{type(self.middleware).__name__}.{method} {problem}")
        self.note_as_source(error)
        return error

    def note_as_source(self, error: BaseException) -> None:
        """Mark the error, so that it ends this layer's agent's run, not just a sub-agent's."""
        vars(error).setdefault("_middleware_depth", self.depth)


def note_no_source(error: BaseException) -> None:
    """Mark an error as the model's own, so that no middleware that it passes is blamed for it."""
    vars(error).setdefault("_middleware_depth", None)


def depth_of_source(error: BaseException) -> int | None:
    """For an error that a middleware caused, the depth of the agent whose middleware it is."""
    return vars(error).get("_middleware_depth")


def by_method(layers: Iterable[Layer]) -> dict[str, tuple[Layer, ...]]:
    """For each method, the layers that have it, outermost first."""
    found: dict[str, tuple[Layer, ...]] = dict.fromkeys(METHODS, ())
    for layer in layers:
        for method in layer.methods:
            found[method] += (layer,)
    return found
