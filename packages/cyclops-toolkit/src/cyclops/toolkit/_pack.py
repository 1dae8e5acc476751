"""What the ready-made tool packs are built from."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar, Unpack

from pydantic import AliasChoices, AliasGenerator, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._errors import ToolDefinitionError, ToolError
from cyclops.toolkit._runtime.threads import run_in_thread
from cyclops.toolkit.tool import BaseTool
from cyclops.toolkit.types import ToolOptions


class PackParameters(BaseModel):
    """A base for a `PackTool`'s parameters. They are snake_case, and take camelCase too."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(name, to_camel(name))
        ),
    )


Arguments = TypeVar("Arguments", bound=BaseModel)


class PackTool(BaseTool, Generic[Arguments]):
    """A tool for a factory to return: `run(arguments, context)` gets the validated `parameters`.

    Its `execute` validates too, so a program can call it directly. A tool that changes files gives
    `as_patch`, which returns the diff that a call would make, for whoever approves it.
    """

    # If it is set, it raises what a call would raise, and changes nothing.
    _dry_run: Callable[[Arguments, ToolContext], object] | None = None

    def __init__(
        self,
        name: str,
        description: str,
        parameters: type[Arguments],
        run: Callable[[Arguments, ToolContext], Awaitable[Any]],
        *,
        as_patch: Callable[[Arguments], str] | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        self._run, self._as_patch = run, as_patch
        super().__init__(name, description, parameters=parameters, **options)

    async def execute(self, /, **arguments: Any) -> Any:
        """Validate, apply the timeout and return the plain value. Refusals are `ToolError`s."""
        return await self.invoke(arguments)

    async def _call(self, parsed: Arguments, context: ToolContext) -> Any:
        return await self._run(parsed, context)

    async def _refuse_if_bound_to_fail(
        self, arguments: Mapping[str, Any], context: ToolContext
    ) -> None:
        if dry_run := self._dry_run:
            await run_in_thread(lambda: dry_run(self._parameters.parse(arguments), context))

    @property
    def _owner(self) -> str:
        return self._run.__module__.partition("._")[0]


def patch_of_call(tool: BaseTool, arguments: Mapping[str, Any]) -> str | None:
    """The unified diff that a call would make now, for whoever approves it. It reads the disk.

    None if the tool has no diff to show, or would refuse the call: show the arguments then.
    """
    if not isinstance(tool, PackTool) or tool._as_patch is None:
        return None
    try:
        return tool._as_patch(tool._parameters.parse(arguments))
    except ToolError:
        return None


def require_positive(**options: object) -> None:
    """Refuse a factory's limits unless each is a number above zero."""
    for name, value in options.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise ToolDefinitionError(f"{name} must be a number above 0, not {value!r}.")
