"""What the ready-made tool packs are built from."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, Unpack

from pydantic import AliasChoices, AliasGenerator, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit.tool import BaseTool
from cyclops.toolkit.types import ToolOptions


class PackParameters(BaseModel):
    """Shown to the model in snake_case; camelCase is accepted too."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(name, to_camel(name))
        ),
    )


Arguments = TypeVar("Arguments", bound=BaseModel)


class PackTool(BaseTool, Generic[Arguments]):
    """A tool whose `execute` is as safe to call directly as `invoke` is."""

    def __init__(
        self,
        name: str,
        description: str,
        parameters: type[Arguments],
        run: Callable[[Arguments, ToolContext], Awaitable[Any]],
        **options: Unpack[ToolOptions],
    ) -> None:
        self._run = run
        super().__init__(name, description, parameters=parameters, **options)

    async def execute(self, /, **arguments: Any) -> Any:
        """Validate, apply the timeout and return the plain value. Refusals are `ToolError`s."""
        return await self.invoke(arguments)

    async def _call(self, parsed: Arguments, context: ToolContext) -> Any:
        return await self._run(parsed, context)

    @property
    def _owner(self) -> str:
        return self._run.__module__.partition("._")[0]


def require_positive(**options: object) -> None:
    """Refuse a factory's limits unless each is a number above zero."""
    for name, value in options.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise ToolDefinitionError(f"{name} must be a number above 0, not {value!r}.")
