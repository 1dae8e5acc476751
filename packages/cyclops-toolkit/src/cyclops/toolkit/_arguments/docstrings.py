"""Descriptions from docstrings. Text that is not a parameter's note stays where it was written."""

import ast
import functools
import inspect
import itertools
import re
import sys
import types
import typing
import warnings
from collections.abc import Collection, Iterator
from typing import Annotated, Any

_WRAPPERS = (Annotated, typing.Union, types.UnionType, typing.Required, typing.NotRequired)
_HEADING = re.compile(
    r"\s*(?:#+ )?(?:(?:keyword|other) )?(?:args|arguments|kwargs|params|parameters)\s*:?", re.I
)
_UNDERLINE = re.compile(r"\s*[-=]{3,}")
_NAMES = r"(?:[-*] )?[`*]*(?P<names>\w+(?:, *\w+)*)[`*]*"
_GOOGLE = re.compile(rf"\s*{_NAMES}(?: *\((?P<type>.*?)\))?(?: *:| --?)(?P<text>.*)")
_NUMPY = re.compile(rf"\s*{_NAMES}(?: *:(?P<type>.*))?(?P<text>)")
_REST = re.compile(
    r"\s*[:@](?:param|parameter|arg|argument|key|keyword) +(?:(?P<type>[^:]+) )?"
    r"(?P<names>\w+) *:(?P<text>.*)"
)
_REST_TYPE = re.compile(r"\s*[:@]type +(?P<names>\w+) *:(?P<type>.*)(?P<text>)")
_PLAIN_TYPE = re.compile(r"[\w.]+(\[[^'\"]*\])?( (or|of|\|) [\w.]+)*(, optional)?|optional")


def split_docstring(
    text: str, names: Collection[str], untyped: Collection[str] = ()
) -> tuple[str, dict[str, str]]:
    """The text without the notes on `names`, and those notes, in Google, NumPy or reST style.

    A note keeps its type where that says more than the signature: for the `untyped`, and where
    it is no plain type, as with `{'fast', 'slow'}`.
    """
    lines = [line.rstrip() for line in text.splitlines()]
    kept: list[str] = []
    notes: dict[str, str] = {}
    heading: list[str] = []  # A heading is kept only if its section is not left empty.
    entry_style: re.Pattern[str] | None = None
    position = section_indent = 0
    while position < len(lines):
        line, position = lines[position], position + 1
        is_underlined = position < len(lines) and bool(_UNDERLINE.fullmatch(lines[position]))
        if _HEADING.fullmatch(line):
            heading, section_indent = lines[position - 1 : position + is_underlined], _indent(line)
            entry_style, position = _NUMPY if is_underlined else _GOOGLE, position + is_underlined
            continue
        entry = _REST.fullmatch(line) or _REST_TYPE.fullmatch(line)
        entry = entry or (entry_style.fullmatch(line) if entry_style else None)
        about = re.findall(r"\w+", entry["names"]) if entry else []
        if entry and all(name in names for name in about):
            end = _end_of_block(lines, position, _indent(line))
            note = inspect.cleandoc("\n".join([entry["text"], *lines[position:end]]))
            kind, position = (entry["type"] or "").strip(), end
            for name in about:
                is_telling = kind and (name in untyped or not _PLAIN_TYPE.fullmatch(kind))
                parts = notes.get(name), note, f"({kind})" if is_telling else ""
                notes[name] = " ".join(filter(None, parts))
            continue
        # NumPy's entries are not indented under their heading, so only the next heading ends them.
        # Nor are Google's if the heading is the docstring's first line, and then a blank line must
        # come before the next heading.
        is_dedented = (
            line and _indent(line) <= section_indent and not (entry and lines[position - 2])
        )
        if is_underlined or (is_dedented and entry_style is _GOOGLE):
            heading, entry_style = [], None
        elif line:
            kept, heading = kept + heading, []
        kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes


def join_descriptions(*texts: str | None) -> str:
    """All that was written about one thing, without repeats."""
    distinct = [f"\n{text}\n" for text in dict.fromkeys(texts) if text]
    # A text that is contained in another is dropped, since that one may be an earlier join.
    kept = [text for text in distinct if sum(text in other for other in distinct) == 1]
    return "\n".join(text[1:-1] for text in kept)


def notes_in_annotation(*hints: Any) -> list[str]:
    """The text in `Annotated[int, "text"]` and `Annotated[int, Doc("text")]`, optional or not."""
    notes: list[str] = []
    for hint in hints:
        if isinstance(text := getattr(hint, "documentation", hint), str):
            notes.append(inspect.cleandoc(text))
        elif typing.get_origin(hint) in _WRAPPERS:
            notes += notes_in_annotation(*typing.get_args(hint))
    return notes


def attribute_docstrings(cls: type) -> dict[str, str]:
    """The strings that stand below the fields of a class and of its bases, by field."""
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        # Cyclops's own classes use Field(description=), and reading their source would take time.
        if base.__module__.partition(".")[0] not in ("builtins", "cyclops", "pydantic", "typing"):
            found |= _attribute_docstrings_in(base.__module__).get(base.__qualname__, {})
    return found


@functools.cache
def _attribute_docstrings_in(module: str) -> dict[str, dict[str, str]]:
    """Read a module's field docstrings, which pydantic does only if a class's config asks it to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Its import has shown them already.
            tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, SyntaxError, TypeError):  # No source, as in an interactive session.
        return {}
    found: dict[str, dict[str, str]] = {}
    for qualified_name, body in _class_bodies(tree, ""):
        for field, below in itertools.pairwise(body):
            match field, below:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found.setdefault(qualified_name, {})[name] = inspect.cleandoc(text)
    return found


def _class_bodies(node: ast.AST, prefix: str) -> Iterator[tuple[str, list[ast.stmt]]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, child.body
            yield from _class_bodies(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _class_bodies(child, f"{prefix}{child.name}.<locals>.")
        elif isinstance(child, ast.stmt):
            yield from _class_bodies(child, prefix)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_block(lines: list[str], start: int, indent: int) -> int:
    """The position after the last of the lines from `start` that are indented further."""
    end = start
    for position in range(start, len(lines)):
        if lines[position]:
            if _indent(lines[position]) <= indent:
                break
            end = position + 1
    return end
