"""What the author declared reaches the model."""

import dataclasses
import datetime
import enum
import functools
import inspect
import json
import math
import random
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NotRequired,
    TypedDict,
    TypeVar,
    Unpack,
)

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import Doc

from cyclops.toolkit import BaseTool, ToolContext, ToolError, tool

T = TypeVar("T")


class Size(enum.Enum):
    """Sizes are European."""

    SMALL = "s"


class Address(TypedDict):
    """Where it goes."""

    city: str
    """As the post spells it."""
    floor: NotRequired[Annotated[int, "Ground is 0."]]


class Tree(TypedDict):
    children: "list[Tree]"


class Box(TypedDict, Generic[T]):
    item: T


class Point(NamedTuple):
    """A place."""

    latitude: float
    label: str


@dataclasses.dataclass
class Parcel:
    to: Address
    """The receiver."""


class Order(BaseModel):
    """An order."""

    count: Annotated[int, "How many."] = Field(alias="n")
    """Whole crates."""
    size: Size = Field(Size.SMALL, description="Of each crate.")


def tool_taking(hint, **default):
    def echo(value):
        return value

    echo.__annotations__, echo.__defaults__ = {"value": hint}, tuple(default.values())
    return tool(echo)


class Declared(BaseTool):
    async def execute(self, **arguments):
        return arguments


def assert_every_provider_takes(schema):
    def check(node):
        if "array" in node.get("type", ()) or "prefixItems" in node:
            assert isinstance(node.get("items"), dict)
        return node

    json.loads(json.dumps(schema, allow_nan=False, ensure_ascii=False).encode(), object_hook=check)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"} & schema.keys()


# A type, a value as the model writes it, and that value as the function gets it.
LEAVES = [
    (int, 1, 1),
    (str, "[3]", "[3]"),
    (Any, "a", "a"),
    (tuple[()], [], ()),
    (Literal["a", 2], 2, 2),
    (Annotated[float, Field(le=math.inf, examples=[math.nan])], 0.5, 0.5),
    (datetime.date, "2026-01-02", datetime.date(2026, 1, 2)),
    (Size, "s", Size.SMALL),
    (Point, [1.5, "a"], Point(1.5, "a")),
    (Address, {"city": "Bern"}, {"city": "Bern"}),
    (Tree, {"children": [{"children": []}]}, {"children": [{"children": []}]}),
    (Box[Size], {"item": "s"}, {"item": Size.SMALL}),
    (Parcel, {"to": {"city": "Bern"}}, Parcel({"city": "Bern"})),
    (Order, {"n": 1}, Order(n=1)),
]
WRAPPERS = [
    lambda a, b: (list[a[0]], [a[1]], [a[2]]),
    lambda a, b: (dict[str, a[0]], {"k": a[1]}, {"k": a[2]}),
    lambda a, b: (a[0] | None, a[1], a[2]),
    lambda a, b: (tuple[a[0], ...], [a[1]], (a[2],)),
    lambda a, b: (tuple[a[0], b[0]], [a[1], b[1]], (a[2], b[2])),
    lambda a, b: (TypedDict("Made", {"$ref": a[0]}), {"$ref": a[1]}, {"$ref": a[2]}),
]
TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(lambda f, a, b: f(a, b), st.sampled_from(WRAPPERS), inner, inner),
    max_leaves=5,
)


@given(TYPES, st.sampled_from([None, math.inf, [math.nan], b"\xff", "\ud800", object(), {1}]))
async def test_any_signature_gives_a_schema_that_providers_take(case, default):
    hint, written, received = case
    made = tool_taking(hint, default=default)
    schema = made.definition.to_json_schema()
    assert_every_provider_takes(schema)
    jsonschema.validate({"value": written}, schema)
    assert await made.invoke({"value": written}) == received


async def test_typed_dicts_and_tuples_are_still_checked():
    pair = tool_taking(tuple[float, float]).definition.to_json_schema()["properties"]["value"]
    assert pair == {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    with pytest.raises(ToolError, match="value.to.city: Field required"):
        await tool_taking(Parcel).invoke({"value": {"to": {"floor": 1}}})


async def test_unpacked_keywords_are_parameters():
    @tool
    def send(**address: Unpack[Address]):
        return address

    city, floor = send.definition.parameters.values()
    assert (city.required, city.description) == (True, "As the post spells it.")
    assert (floor.required, floor.description) == (False, "Ground is 0.")
    assert await send.invoke({"city": "Bern"}) == {"city": "Bern"}
    assert await send.invoke({"city": "Bern", "floor": "2"}) == {"city": "Bern", "floor": 2}


@pytest.mark.parametrize("hint", [int, "int | None", Literal[3, 4]])
async def test_the_values_of_other_keywords_have_their_declared_type(hint):
    def count(label: str = "", **amounts):
        return amounts

    count.__annotations__["amounts"] = hint
    made = tool(count)
    assert await made.invoke({"label": "a", "apples": "3"}) == {"apples": 3}
    with pytest.raises(ToolError, match="pears"):
        await made.invoke({"pears": "many"})
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"pears": "many"}, made.definition.to_json_schema())


@pytest.mark.parametrize("hint", [Any, dict, dict[str, Any], BaseTool, "NotImported", "any prose"])
async def test_other_keywords_of_a_doubtful_type_are_passed_as_they_are(hint, caplog):
    def count(**amounts):
        return amounts

    count.__annotations__["amounts"] = hint
    assert await tool(count).invoke({"apples": "3"}) == {"apples": "3"}
    assert not caplog.records


async def test_a_field_as_the_default_gives_a_parameter_another_name():
    @tool
    def send(sender: str = Field(alias="from")):
        """Args:
        sender: Who writes.
        """
        return sender

    assert send.definition.parameters["from"].description == "Who writes."
    assert await send.invoke({"from": "Ann"}) == "Ann"


@pytest.mark.parametrize("keyword", ["alias", "validation_alias"])
async def test_a_field_inside_annotated_gives_a_parameter_another_name(keyword):
    @tool
    def send(sender: Annotated[str, Field(**{keyword: "from"}, min_length=2)], copies: int = 1):
        """Args:
        sender: Who writes.
        """
        return sender * copies

    assert list(send.definition.parameters) == ["from", "copies"]
    assert send.definition.parameters["from"].description == "Who writes."
    assert await send.invoke({"from": "Ann"}) == "Ann"
    for arguments in ({"sender": "Ann"}, {"from": "A"}):
        with pytest.raises(ToolError):
            await send.invoke(arguments)


NUMBER = {"type": "number"}
NEEDS_A = {"type": "object", "properties": {"a": NUMBER}, "required": ["a"]}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": {"type": "array"}}}, [1], 1),
        ({"properties": {"a": {"prefixItems": [NUMBER], "items": False}}}, [1], [1, 2]),
        ({"properties": {"a": NUMBER | {"default": math.inf}}}, 1, "x"),
        (DRAFT_4 | {"properties": {"a": {"type": "array", "items": [NUMBER]}}}, [1], ["x"]),
        (DRAFT_4 | {"properties": {"a": {"minimum": 1, "exclusiveMinimum": True}}}, 2, 1),
        ({"anyOf": [NEEDS_A, {"required": ["b"]}]}, 1, "x"),
        ({"allOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": NEEDS_A}}, 1, "x"),
        ({"$ref": "#/$defs/A", "$defs": {"A": NEEDS_A}}, 1, "x"),
    ],
)
async def test_a_given_schema_is_shown_in_a_form_that_providers_take(schema, good, bad):
    before = json.dumps(schema)
    made = Declared("t", "T.", parameters=schema)
    assert_every_provider_takes(made.definition.to_json_schema())
    assert list(made.definition.parameters) == ["a"]
    assert await made.invoke({"a": good}) == {"a": good}
    with pytest.raises(ToolError, match="Invalid arguments"):
        await made.invoke({"a": bad})
    assert json.dumps(schema) == before


STYLES = [
    ("Args:\n", "    {}: {}\n        {}\n"),
    ("Arguments:\n", "    {} (int, optional): {}\n\n        {}\n"),
    ("Keyword Args:\n", "  {}:\n    {}\n    {}\n"),
    ("Parameters:\n", "- `{}`: {}\n  {}\n"),
    ("Parameters\n----------\n", "{} : int\n    {}\n    {}\n"),
    ("", ":param {}: {}\n    {}\n"),
    ("", ":param int {}: {}\n    {}\n"),
    ("", "@param {}: {}\n    {}\n"),
]
PROSE = [
    "Plain prose.",
    "Warning: it cannot be undone.",
    "Warning:\n    It costs money.",
    "Returns:\n    first: The total.",
    "Raises:\n    ValueError: If closed.",
    "Notes\n-----\nSlow at night.",
    "Example:\n    >>> move(1, 2)",
    ":returns: The receipt.",
]


@given(
    st.sampled_from(STYLES),
    st.lists(st.sampled_from(PROSE), unique=True),
    st.integers(0, 3),
    st.permutations(["first", "second", "misspelt"]),
    st.sampled_from(["", "\n"]),
)
def test_no_part_of_a_docstring_is_lost(style, prose, position, names, opening):
    def move(first: int, second: int): ...

    heading, entry = style
    section = heading + "".join(entry.format(n, f"About {n}.", f"More on {n}.") for n in names)
    text = opening + "\n\n".join([*prose[:position], section, *prose[position:]])
    move.__doc__ = text.replace("\n", "\n    ") + "\n    ."
    definition = tool(move).definition
    for name, parameter in definition.parameters.items():
        assert parameter.description.split() == f"About {name}. More on {name}.".split()
        assert f"About {name}" not in definition.description
    for kept in [*prose, "About misspelt.", "More on misspelt."]:
        assert " ".join(kept.split()) in " ".join(definition.description.split())


def test_descriptions_in_annotations_and_classes_are_kept():
    def ship(
        order: Order,
        parcel: Annotated[Parcel, Field(description="Packed.")],
        at: Annotated[Point, Doc("The depot.")],
        mode: Annotated[str, "Lower case."] | None,
        key: str,
        context: ToolContext,
        days=1,
    ):
        """Ship.

        Parameters
        ----------
        parcel, order
            From the shop.
        mode : {'air', 'sea'}
        days : int
        key : str
            Hidden.
        context
            Hidden.
        """

    definition = tool(functools.partial(ship, key="k")).definition
    assert definition.description == "Ship."
    shown = {name: json.dumps(s) for name, s in definition.to_json_schema()["properties"].items()}
    expected = {
        "order": "From the shop|An order|How many|Whole crates|Of each crate|Sizes are European",
        "parcel": "From the shop|Packed|The receiver|Where it goes|As the post|Ground is 0",
        "at": "The depot|A place|latitude, label",
        "mode": "Lower case|'air', 'sea'",
        "days": "(int)",
    }
    assert shown.keys() == expected.keys()
    for name, texts in expected.items():
        assert [text for text in texts.split("|") if shown[name].count(text) != 1] == []


def test_a_class_describes_the_tool_that_it_makes():
    class Greeter:
        """Greets."""

        def __call__(self, who: str):
            """Loudly.

            Args:
                who: The guest.
            """

    class Counter(BaseTool):
        """Counts."""

        async def execute(self): ...

    greeter = tool(Greeter()).definition
    assert greeter.description == "Greets.\n\nLoudly."
    assert greeter.parameters["who"].description == "The guest."
    assert Counter("count", "").description == "Counts."
    assert Declared("order", "", parameters=Order).description == "An order."
    assert Declared("bare", "").description == "Tool: bare"


@pytest.mark.parametrize("seed", range(20))
def test_plain_parameters_get_the_schema_that_pydantic_would_give(seed):
    draw = random.Random(seed)
    defaults = {str: ["", "é", "\ud800"], int: [0, -3], float: [1.5, float("inf")], bool: [False]}
    kinds = draw.choices(list(defaults), k=draw.randrange(4))
    chosen = [draw.choice([inspect.Parameter.empty, None, 1, *defaults[kind]]) for kind in kinds]
    rest = [inspect.Parameter("rest", inspect.Parameter.VAR_KEYWORD)] * draw.randrange(2)

    def schema_with(annotate):
        def function(**arguments): ...

        named = [
            inspect.Parameter(
                f"p{i}", inspect.Parameter.KEYWORD_ONLY, annotation=annotate(kind), default=default
            )
            for i, (kind, default) in enumerate(zip(kinds, chosen, strict=True))
        ]
        function.__signature__ = inspect.Signature([*named, *rest])
        return json.dumps(tool(function).definition.to_json_schema())

    assert schema_with(lambda kind: kind) == schema_with(lambda kind: Annotated[kind, Field()])


def test_the_names_of_numbered_choices_reach_the_model():
    priority = enum.IntEnum("Priority", ["LOW", "HIGH"])

    def file_ticket(level: priority): ...

    level = tool(file_ticket).definition.to_json_schema()["properties"]["level"]
    assert level["enum"] == [1, 2] and "1 = LOW, 2 = HIGH" in level["description"]
