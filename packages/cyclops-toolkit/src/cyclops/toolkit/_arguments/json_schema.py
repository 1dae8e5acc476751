"""JSON Schemas in the plain form that model providers take best."""

import contextlib
import inspect
from typing import Annotated, Any, get_type_hints

from pydantic import AfterValidator, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from cyclops.toolkit._arguments.docstrings import (
    attribute_docstrings,
    join_descriptions,
    notes_in_annotation,
)
from cyclops.toolkit._arguments.portable_schema import Schema, map_subschemas, portable
from cyclops.toolkit._arguments.typed_dicts import allow_typed_dicts

_DEFINITIONS = "#/$defs/"


class _Generator(GenerateJsonSchema):
    """It leaves out titles, keeps the order of fields, and adds the docstrings below fields."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def model_schema(self, schema: Any) -> Schema:
        return _with_field_notes(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Schema:
        return _with_field_notes(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _with_field_notes(super().typed_dict_schema(schema), schema.get("cls", dict))

    def enum_schema(self, schema: Any) -> Schema:
        """Add the members' names to the description, because a bare number says nothing."""
        shape = super().enum_schema(schema)
        numbered = [f"{m.value} = {m.name}" for m in schema["members"] if type(m.value) is int]
        text = join_descriptions(shape.get("description"), ", ".join(numbered))
        return shape | {"description": text} if numbered else shape

    def named_tuple_schema(self, schema: Any) -> Schema:
        """Describe each position, because the tuple is sent as an array with no names."""
        cls, shape = schema["cls"], super().named_tuple_schema(schema)  # type: ignore[misc, unused-ignore]
        notes = attribute_docstrings(cls)
        fields = [f"{name} ({notes[name]})" if name in notes else name for name in cls._fields]
        written = None if cls.__doc__.startswith(f"{cls.__name__}(") else inspect.getdoc(cls)
        return shape | {
            "description": join_descriptions(written, f"In order: {', '.join(fields)}.")
        }


def _with_field_notes(schema: Schema, cls: type) -> Schema:
    """Add the field descriptions that pydantic misses: all but `Field(description=)`."""
    properties, notes = schema.get("properties", {}), attribute_docstrings(cls)
    if not properties:
        return schema
    model_fields = getattr(cls, "model_fields", {})
    hints = {name: field.metadata for name, field in model_fields.items()}
    if not model_fields:
        with contextlib.suppress(Exception):  # Such as a local name, which pydantic resolved.
            hints = {
                name: [hint] for name, hint in get_type_hints(cls, include_extras=True).items()
            }
    for name in hints.keys() | notes.keys():
        alias = getattr(model_fields.get(name), "validation_alias", None)
        shape = properties.get(alias if isinstance(alias, str) else name)
        written = notes_in_annotation(*hints.get(name, ()))
        if shape is not None and (written or name in notes):
            shape["description"] = join_descriptions(
                shape.get("description"), *written, notes.get(name)
            )
    return schema


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """Use in place of `TypeAdapter` for a user's type: it takes `typing.TypedDict` on 3.11 too."""
    allow_typed_dicts(annotation)
    return TypeAdapter(annotation)


def schema_of(annotation: Any) -> Schema:
    """The schema of a type, with every definition written in place unless it refers to itself."""
    schema = adapter_for(annotation).json_schema(schema_generator=_Generator)
    definitions = schema.pop("$defs", {})
    cyclic: Schema = {}

    def inline(node: Schema, open_names: frozenset[str]) -> Schema:
        inlined = map_subschemas(node, lambda each: inline(each, open_names))
        if "oneOf" in inlined:  # Its mapping would point at definitions that are gone.
            inlined.pop("discriminator", None)
        name = str(node.get("$ref", "")).removeprefix(_DEFINITIONS)
        if name not in definitions:
            return inlined
        if name not in open_names and name not in cyclic:
            del inlined["$ref"]
            body = {key: value for key, value in definitions[name].items() if key != "title"}
            if both := join_descriptions(inlined.get("description"), body.get("description")):
                inlined["description"] = both
            return inline(body, open_names | {name}) | inlined
        if name not in cyclic:
            cyclic[name] = None  # This placeholder stops the recursion below.
            cyclic[name] = inline(definitions[name], frozenset({name}))
        return inlined

    plain = inline(schema, frozenset())
    plain.pop("title", None)
    return portable(plain | {"$defs": cyclic} if cyclic else plain)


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
