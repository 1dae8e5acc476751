"""The one contract that every tool keeps."""

import asyncio
import copy
import dataclasses
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, final

from pydantic import BaseModel
from typing_extensions import ParamSpec, TypeVar

from cyclops.toolkit._approval import RequireApproval
from cyclops.toolkit._arguments.docstrings import join_descriptions
from cyclops.toolkit._arguments.parameters import ModelParameters, Parameters, SchemaParameters
from cyclops.toolkit._arguments.signature import (
    SignatureParameters,
    context_names,
    enclosing_names,
    read_docstring,
)
from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._destinations import Destinations
from cyclops.toolkit._errors import (
    CyclopsError,
    ToolDefinitionError,
    ToolError,
    describe_error,
    errors_in,
)
from cyclops.toolkit._reconcile import Reconcile
from cyclops.toolkit._runtime.cancellation import CancellationToken, Interruptible
from cyclops.toolkit._runtime.log import log
from cyclops.toolkit._runtime.threads import is_async, maybe_await, run_in_thread
from cyclops.toolkit.types import Flag, ToolDefinition, ToolExample, ToolOptions

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)

OUTCOME_UNKNOWN = "Its outcome is unknown: it may have taken effect. Check before you repeat it."


class BaseTool(ABC):  # noqa: B024 (`execute` is abstract at run time)
    """Subclass this for a tool with state, and give `execute` the parameters the model should see.

    `parameters`, a pydantic model or a JSON Schema, replaces that signature. Options are keyword
    arguments or class attributes.
    """

    timeout_ms: float | None = None
    """How long a call may take. `None` or 0 sets no limit."""
    taints: bool = False
    """Its results are untrusted content, such as a web page, and so taint the conversation."""
    sensitive: Flag | Destinations = False
    """It can send data out or act outside a jail. May be a predicate on the arguments."""
    requires_approval: Flag = False
    """A person must approve each call. May be a predicate on the arguments."""
    idempotent: bool = False
    """A call that a crash cut off may be run again."""
    reconcile: Reconcile | None = None
    """`reconcile(arguments, context)` gives the result of a call that a crash cut off, or
    `NOT_DONE`. If it raises, the outcome is unknown."""
    sequential: bool = False
    """A batch that calls it runs one call at a time."""
    external: bool = False
    """Its function never runs. The run pauses, and an `Answer` gives the call its result."""
    examples: Sequence[ToolExample] = ()
    """Worked uses, shown to models in naive tool mode."""

    # Where it is set, an agent passes the model's arguments through it before validating them.
    _prepare_arguments: Callable[[dict[str, Any]], Any] | None = None
    # Whether all its effects are inner calls, which the run journals. After a pause or a crash such
    # a tool is invoked again, and the calls that had ended give their saved results.
    _is_replayable: bool = False
    # The tools that it calls through `call_tool`, if they count as the agent's own.
    _inner_tools: Sequence["BaseTool"] = ()
    _approval_reason = "the tool requires approval"
    # The JSON Schema of its value, where no return annotation gives that.
    _result_schema: dict[str, Any] | None = None

    def __init__(
        self,
        name: str,
        description: str,
        *,
        parameters: type[BaseModel] | Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ToolDefinitionError(
                f"A tool's name must be text that is not empty, not {name!r}."
            )
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(
            self._function
        ):
            raise ToolDefinitionError(
                f"{name} is a generator. Return one result, and report progress with "
                "ToolContext.update()."
            )
        self.name = name
        if description:
            self.description = description
        if isinstance(parameters, Mapping):
            # An `AgentTool` does its own converting, in `prepare_arguments`.
            converts = self._prepare_arguments is None
            self._parameters = SchemaParameters(parameters, converts=converts)
        elif parameters is not None:
            self._parameters = ModelParameters(parameters)
        self._local_names = enclosing_names(self._function)
        self._set_options(options)

    if TYPE_CHECKING:
        execute: Callable[..., Any]  # Subclasses choose their own signature.
    else:

        @abstractmethod
        async def execute(self, **kwargs: Any) -> Any:
            """Do the work. Raise `ToolError` to refuse in words that the model should read."""

    @final
    async def invoke(self, arguments: Mapping[str, Any], context: ToolContext | None = None) -> Any:
        """Validate the arguments, apply the timeout and return what `execute` returns."""
        parsed = self._parameters.parse(arguments)
        context = context or ToolContext()
        context.tool_name = context.tool_name or self.name
        if self.taints:
            context.mark_tainted(self.name)
        if self.external:
            if context._resumed is None:
                raise ToolError(f"{self.name} is external: only an agent's run can get its result.")
            return context._resumed.answer
        try:
            with Interruptible(context.cancellation):
                if self.timeout_ms:
                    return await self._call_within(self.timeout_ms, parsed, context)
                return await self._call(parsed, context)
        except (Exception, SystemExit) as error:
            # Cyclops's own errors name their cause, and what they were raised from may hold a key.
            if not all(isinstance(member, CyclopsError) for member in errors_in(error)):
                log.warning("Tool %r failed: %s", self.name, describe_error(error), exc_info=True)
            raise

    def with_options(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> Self:
        """A copy with another name or other flags: `fetch.with_options(sensitive=False)`."""
        changed = copy.copy(self)
        changed.name = name or self.name
        changed.description = description or self.description
        changed._set_options(options)
        return changed

    @cached_property
    def description(self) -> str:
        """What the model is told about the tool. By default, from the docstrings."""
        declared = vars(self).get("_parameters")
        function, texts = self._function, [declared.description if declared else None]
        if not isinstance(self, Tool):
            texts.insert(0, inspect.cleandoc(type(self).__doc__ or ""))
        # The docstring is the subclass's own.
        if inspect.getdoc(function) != BaseTool.execute.__doc__:
            if isinstance(declared, SignatureParameters):
                texts.append(declared.function_description)
            else:
                # With `parameters=`, the signature is not read, so its notes stay in this text.
                texts.append(inspect.getdoc(function) if declared else read_docstring(function)[0])
        return join_descriptions(*texts) or f"Tool: {self.name}"

    @property
    def definition(self) -> ToolDefinition:
        """The name, description and parameters."""
        return ToolDefinition._from_schema(self.name, self.description, self._parameters.schema)

    @property
    def parameters_schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, as models get it. It is shared, so do not change it."""
        return self._parameters.schema

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def _function(self) -> Callable[..., Any]:
        """The function whose signature and docstring describe the tool."""
        return self.execute

    @property
    def _owner(self) -> str:
        """Where the tool comes from, for the message about a clash of names."""
        return f"{type(self).__module__}.{type(self).__qualname__}"

    @property
    def _as_given(self) -> object:
        """What the user put in `tools=`. An adapter gives the tool that it wraps."""
        return self

    @cached_property
    def _parameters(self) -> Parameters:
        return SignatureParameters(self._function, self._local_names)

    @cached_property
    def _context_names(self) -> list[str]:
        if isinstance(self._parameters, SignatureParameters):
            return self._parameters.context_names
        return context_names(self.execute, self._local_names)

    def _set_options(self, options: ToolOptions) -> None:
        for option, value in options.items():
            if option not in ToolOptions.__annotations__:
                known = ", ".join(ToolOptions.__annotations__)
                raise ToolDefinitionError(f"Unknown tool option {option!r}. Options: {known}.")
            if option == "timeout_ms" and not (
                value is None or (isinstance(value, int | float) and value >= 0)
            ):
                raise ToolDefinitionError(f"timeout_ms must be 0 or more, not {value!r}.")
            if option == "reconcile" and not (value is None or callable(value)):
                raise ToolDefinitionError("reconcile takes a function of (arguments, context).")
            setattr(self, option, value)
        if isinstance(self.sensitive, Destinations):
            self.sensitive._require_among(self._parameters.schema["properties"], self.name)

    def _with_inner_tools(self, tools: Sequence["BaseTool"]) -> Self:
        """A copy that may call only these of its inner tools."""
        changed = copy.copy(self)
        changed._inner_tools = tools
        return changed

    async def _flag_is_set(self, flag: Flag | Destinations, parsed: Any) -> bool:
        """The value, for one call, of an option that may be a predicate on the arguments."""
        if not callable(flag):
            return bool(flag)
        return bool(await maybe_await(flag(copy.deepcopy(self._parameters.values(parsed)))))

    async def _approval_needed(self, parsed: Any) -> RequireApproval | None:
        """What `requires_approval` says of one call."""
        if not await self._flag_is_set(self.requires_approval, parsed):
            return None
        # Approving a refund of 101 says nothing about the next one that a predicate picks out.
        covers = None if callable(self.requires_approval) else ()
        return RequireApproval(self._approval_reason, "requires_approval", covers=covers)

    async def _refuse_if_bound_to_fail(  # noqa: B027
        self, arguments: Mapping[str, Any], context: ToolContext
    ) -> None:
        """Raise the `ToolError` that a call would, so that nobody is asked to approve it."""

    async def _call(self, parsed: Any, context: ToolContext) -> Any:
        keywords = self._parameters.values(parsed)
        keywords.update(dict.fromkeys(self._context_names, context))
        return await _call_function(self.execute, (), keywords)

    async def _reconcile(self, arguments: Mapping[str, Any], context: ToolContext) -> Any:
        assert self.reconcile is not None
        values = self._parameters.values(self._parameters.parse(arguments))
        async with asyncio.timeout(self.timeout_ms / 1000 if self.timeout_ms else None):
            return await _call_function(self.reconcile, (values, context), {})

    def _is_safe_to_cut_off(self, parsed: Any) -> bool:
        """Whether cutting this call off is harmless. If not, it may already have taken effect."""
        return self.idempotent

    async def _call_within(self, timeout_ms: float, parsed: Any, context: ToolContext) -> Any:
        # The call gets its own token, so that a thread which polls for cancellation sees the
        # timeout.
        own = CancellationToken()
        try:
            async with asyncio.timeout(timeout_ms / 1000) as limit:
                return await self._call(parsed, dataclasses.replace(context, cancellation=own))
        except (TimeoutError, asyncio.CancelledError):
            own.cancel()
            if not limit.expired() or context.cancellation.is_cancelled:
                raise
        ending = "It was stopped." if is_async(self._function) else "It may still be running."
        outcome = ending if self._is_safe_to_cut_off(parsed) else OUTCOME_UNKNOWN
        raise ToolError(f"{self.name} timed out after {timeout_ms:.10g} ms. {outcome}")


class Tool(BaseTool, Generic[P, R]):
    """A function as a tool, as `@tool` makes it. It can still be called as the function."""

    def __init__(
        self, name: str, description: str, func: Callable[P, R], **options: Unpack[ToolOptions]
    ) -> None:
        if not callable(func):
            raise ToolDefinitionError(
                f"A tool needs a function, not {func!r}. To name one, write @tool(name=...)."
            )
        self.func = self.__wrapped__ = func
        self.__name__, self.__doc__ = getattr(func, "__name__", name), func.__doc__
        super().__init__(name, description, **options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.func(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> "Tool[..., R]":
        """On a method, the tool binds to its instance as the method would."""
        code = getattr(self.func, "__code__", None)
        if (
            instance is None
            or code is None
            or code.co_varnames[: code.co_argcount][:1] != ("self",)
        ):
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound.func = bound.__wrapped__ = self.func.__get__(instance, owner)
        vars(bound).pop("_parameters", None)
        return bound

    async def execute(self, /, **kwargs: Any) -> Any:
        """Call the function, on a thread if it is not async."""
        parameters = self._parameters
        assert isinstance(parameters, SignatureParameters)
        for name in parameters.context_names:
            if name not in kwargs:
                kwargs[name] = ToolContext(tool_name=self.name)
        positional = [kwargs.pop(name) for name in parameters.positional_names if name in kwargs]
        return await _call_function(self.func, positional, kwargs)

    @property
    def _function(self) -> Callable[..., Any]:
        return self.func

    @property
    def _owner(self) -> str:
        return f"{self.func.__module__}.{getattr(self.func, '__qualname__', self.__name__)}"


async def _call_function(
    function: Callable[..., Any], positional: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    # An `async def` is quick to tell, where `is_async` also looks through partials and objects.
    code = getattr(function, "__code__", None)
    if (isinstance(code, CodeType) and code.co_flags & inspect.CO_COROUTINE) or is_async(function):
        return await function(*positional, **keywords)
    return await maybe_await(
        await run_in_thread(functools.partial(function, *positional, **keywords))
    )
