"""JSON Schemas in the plain form that model providers take best."""

from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

_DEFINITIONS = "#/$defs/"


class _Untitled(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return value


def schema_of(annotation: Any) -> dict[str, Any]:
    """The schema of a type, with every definition written in place unless it refers to itself."""
    schema = TypeAdapter(annotation).json_schema(schema_generator=_Untitled)
    definitions = schema.pop("$defs", {})
    cyclic: dict[str, Any] = {}

    def inline(node: Any, open_names: frozenset[str]) -> Any:
        if isinstance(node, list):
            return [inline(item, open_names) for item in node]
        if not isinstance(node, dict):
            return node
        if "oneOf" in node:  # Its mapping would point at definitions that are gone.
            node = {key: value for key, value in node.items() if key != "discriminator"}
        inlined = {key: inline(value, open_names) for key, value in node.items()}
        name = str(node.get("$ref", "")).removeprefix(_DEFINITIONS)
        if name not in definitions:
            return inlined
        if name not in open_names and name not in cyclic:
            del inlined["$ref"]
            body = {key: value for key, value in definitions[name].items() if key != "title"}
            return inline(body, open_names | {name}) | inlined
        if name not in cyclic:
            cyclic[name] = None  # Taken, so that the walk below stops at this name.
            cyclic[name] = inline(definitions[name], frozenset({name}))
        return inlined

    plain: dict[str, Any] = inline(schema, frozenset())
    plain.pop("title", None)
    return plain | {"$defs": cyclic} if cyclic else plain


def validator_of(schema: dict[str, Any]) -> Any:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    # With an empty registry, a remote `$ref` is an error instead of a download.
    return kind(schema, registry=referencing.Registry())


def type_matching(schema: dict[str, Any]) -> Any:
    """A pydantic type that takes any value which is valid under the schema."""
    validator = validator_of(schema)

    def check(value: Any) -> Any:
        if error := next(validator.iter_errors(value), None):
            raise ValueError(f"{error.json_path}: {error.message[-300:]}")
        return value

    return Annotated[Any, AfterValidator(check)]
