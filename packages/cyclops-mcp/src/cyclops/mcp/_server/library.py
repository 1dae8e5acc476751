"""A server's resources and prompts, and the completion of their arguments."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

from mcp import types
from mcp.shared.exceptions import MCPError
from mcp.shared.path_security import contains_path_traversal, is_absolute_path
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from cyclops.mcp._server.content import prompt_messages, resource_contents
from cyclops.mcp._server.elicitation import Request
from cyclops.toolkit import Tool, ToolDefinitionError, ToolError, maybe_await, run_in_thread
from cyclops.toolkit._addons import clean_text, describe_error, is_async

Suggest = Callable[[str, dict[str, str]], Iterable[str] | Awaitable[Iterable[str]]]
Completions = Mapping[str, Iterable[str] | Suggest]

_MAX_SUGGESTIONS = 100  # The protocol's limit.


class _Function:
    """A function whose arguments are described, checked and completed as a tool's are."""

    def __init__(
        self, name: str, description: str, func: Callable[..., Any], completions: Completions | None
    ) -> None:
        self.tool = Tool(name, description, func)
        self.description = clean_text(self.tool.description).removeprefix("Tool: ")
        schema = self.tool.definition.to_json_schema()
        self.fields: dict[str, Any] = schema["properties"]
        self.required: list[str] = schema.get("required", [])
        self._completions = {
            argument: given if callable(given) else list(given)
            for argument, given in (completions or {}).items()
        }
        if unknown := self._completions.keys() - self.fields.keys():
            raise ToolDefinitionError(f"{name} has no argument {min(unknown)!r} to complete.")

    async def call(self, arguments: Mapping[str, Any], convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(await self.tool.invoke(arguments))
        except Exception as error:
            code = types.INVALID_PARAMS if isinstance(error, ToolError) else types.INTERNAL_ERROR
            raise MCPError(code, clean_text(describe_error(error))) from None

    async def suggest(self, argument: str, typed: str, others: dict[str, str]) -> list[str]:
        given = self._completions.get(argument)
        if callable(given):
            ask = functools.partial(given, typed, others)
            found = ask() if is_async(given) else await run_in_thread(ask)
            return list(map(str, await maybe_await(found)))
        if given is None:
            field = self.fields.get(argument, {})
            given = [v for shape in field.get("anyOf", [field]) for v in shape.get("enum", ())]
        return [v for v in map(str, given) if v.casefold().startswith(typed.casefold())]


@dataclass
class _Resource:
    function: _Function
    mime_type: str | None
    template: UriTemplate | None

    def described(self) -> dict[str, Any]:
        name, description = self.function.tool.name, self.function.description
        return {"name": name, "description": description, "mime_type": self.mime_type}


class Library:
    def __init__(self) -> None:
        self.resources: dict[str, _Resource] = {}
        self._fixed: dict[str, _Resource] = {}
        self.prompts: dict[str, _Function] = {}

    def add_resource(
        self,
        uri: str,
        description: str,
        func: Callable[..., Any],
        name: str | None,
        mime_type: str | None,
        completions: Completions | None,
    ) -> None:
        if ":" not in uri:
            raise ToolDefinitionError(f"{uri!r} is not a URI. Write one such as notes://{uri}.")
        try:
            template = UriTemplate.parse(uri) if "{" in uri else None
        except InvalidUriTemplate as error:
            raise ToolDefinitionError(f"{uri!r} is not a URI template: {error}") from None
        function = _Function(name or uri, description, func, completions)
        variables = set(template.variable_names if template else ())
        if unmatched := (variables - function.fields.keys()) | (set(function.required) - variables):
            raise ToolDefinitionError(
                f"{min(unmatched)!r} must be both in {uri} and an argument of its function."
            )
        self.resources[uri] = _Resource(function, mime_type, template)
        if template is None:
            self._fixed[canonical(uri)] = self.resources[uri]

    def add_prompt(
        self, name: str, description: str, func: Callable[..., Any], completions: Completions | None
    ) -> None:
        self.prompts[name] = _Function(name, description, func, completions)

    async def list_resources(self, request: Request, params: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(
            resources=[
                types.Resource(uri=uri, **resource.described())
                for uri, resource in self.resources.items()
                if not resource.template
            ]
        )

    async def list_templates(
        self, request: Request, params: object
    ) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(
            resource_templates=[
                types.ResourceTemplate(uri_template=uri, **resource.described())
                for uri, resource in self.resources.items()
                if resource.template
            ]
        )

    async def read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        resource, arguments = self.find_resource(params.uri)
        contents = await resource.function.call(
            arguments, lambda value: resource_contents(value, params.uri, resource.mime_type)
        )
        return types.ReadResourceResult(contents=[contents])

    def find_resource(self, uri: str) -> tuple[_Resource, Mapping[str, Any]]:
        if (
            exact := self.resources.get(uri) or self._fixed.get(canonical(uri))
        ) and not exact.template:
            return exact, {}
        for resource in self.resources.values():
            if resource.template and (values := resource.template.match(uri)) is not None:
                _refuse_escapes(values)
                return resource, values
        raise MCPError(types.INVALID_PARAMS, f"There is no resource {uri[:200]!r}.", {"uri": uri})

    async def list_prompts(self, request: Request, params: object) -> types.ListPromptsResult:
        def describe(name: str, prompt: _Function) -> types.Prompt:
            arguments = [
                types.PromptArgument(
                    name=key, description=field.get("description"), required=key in prompt.required
                )
                for key, field in prompt.fields.items()
            ]
            return types.Prompt(name=name, description=prompt.description, arguments=arguments)

        return types.ListPromptsResult(
            prompts=[describe(*prompt) for prompt in self.prompts.items()]
        )

    async def get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        if (prompt := self.prompts.get(params.name)) is None:
            known = f"Available prompts: {', '.join(self.prompts)}."
            raise MCPError(types.INVALID_PARAMS, f"Prompt {params.name!r} not found. {known}")
        # Hosts send an empty text for a field that the user left blank.
        given = {k: v for k, v in (params.arguments or {}).items() if v or k in prompt.required}
        messages = await prompt.call(given, prompt_messages)
        return types.GetPromptResult(description=prompt.description, messages=messages)

    async def complete(
        self, request: Request, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        if isinstance(params.ref, types.PromptReference):
            function = self.prompts.get(params.ref.name)
        else:
            resource = self.resources.get(params.ref.uri)
            function = resource.function if resource else None
        if function is None:
            raise MCPError(types.INVALID_PARAMS, "There is no such prompt or resource template.")
        others = (params.context.arguments if params.context else None) or {}
        values = await function.suggest(params.argument.name, params.argument.value, others)
        return types.CompleteResult(
            completion=types.Completion(
                values=values[:_MAX_SUGGESTIONS],
                total=len(values),
                has_more=len(values) > _MAX_SUGGESTIONS,
            )
        )


def canonical(uri: str) -> str:
    """Normalise a URI, since a client may percent-encode its accents and spaces."""
    return normalize("NFC", unquote(uri))


def _refuse_escapes(values: Mapping[str, Any]) -> None:
    """Refuse values that could leave a folder, since `%2F` can put a slash into any variable."""
    for name, value in values.items():
        for text in [value] if isinstance(value, str) else value:
            if "\0" in text or contains_path_traversal(text) or is_absolute_path(text):
                raise MCPError(
                    types.INVALID_PARAMS, f"{name} must not be a path that leads out of a folder."
                )
