"""Finding and reading skills, in the Agent Skills format."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from cyclops.toolkit import ToolError
from cyclops.toolkit._workspace.jail import Jail
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.toolkit._workspace.text import TextFile
from cyclops.tools.workspace._files import MIB, require_file

_MAX_NAME_CHARS, _MAX_DESCRIPTION_CHARS, _MAX_FRONT_MATTER_CHARS = 64, 1024, 20_000
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_FENCE = re.compile(r"^---[ \t]*$\n?", re.MULTILINE)
_log = logging.getLogger("cyclops.tools.workspace")


class Skill(NamedTuple):
    name: str
    description: str
    jail: Jail
    file_name: str

    def body(self) -> str:
        return _split(read_document(self.jail, self.file_name, MIB))[1].strip()


def read_document(jail: Jail, path: str, max_bytes: int) -> str:
    """Text that a person saved: UTF-8, or whatever its byte order mark says, with any line ends."""
    with jail.locate(path) as place:
        SecretFiles(jail).refuse(place)
        if require_file(place).st_size > max_bytes:
            raise ToolError(f"{path!r} is over the limit of {max_bytes:,} bytes.")
        with os.fdopen(place.folder.open(place.name), "rb") as file:
            data = file.read(max_bytes) or b""
    try:
        return TextFile.of(data).utf8.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ToolError(f"{path!r} is not UTF-8 text. Save it as UTF-8.") from None


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """Each folder is a skill, or holds skills. Of two with one name, the first wins."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        for place in [folder] if _skill_file_in(folder) else sorted(folder.iterdir()):
            if (file_name := _skill_file_in(place)) is None:
                continue
            try:
                skill = _read_skill(place, file_name)
                if skills.setdefault(skill.name, skill).jail.root != skill.jail.root:
                    raise ToolError(f"{skills[skill.name].jail.root} has that name already.")
            except ToolError as error:
                _log.warning("Skipped the skill %s: %s", place, error)
    return skills


def _skill_file_in(folder: Path) -> str | None:
    return next((name for name in ("SKILL.md", "skill.md") if os.path.lexists(folder / name)), None)


def _read_skill(folder: Path, file_name: str) -> Skill:
    jail = Jail(folder)
    front_matter, _ = _split(read_document(jail, file_name, MIB))
    name = normalize("NFKC", _value_of("name", front_matter))
    description = _value_of("description", front_matter)
    if len(name) > _MAX_NAME_CHARS or name != name.lower() or not _NAME.fullmatch(name):
        raise ToolError(
            f"its name must be at most {_MAX_NAME_CHARS} lower-case letters, digits and single "
            f"inner hyphens, not {name[:100]!r}."
        )
    if name != normalize("NFKC", folder.name):
        raise ToolError(f"its name, {name!r}, must be that of its folder.")
    if len(description) > _MAX_DESCRIPTION_CHARS:
        raise ToolError(f"its description is over {_MAX_DESCRIPTION_CHARS:,} characters.")
    return Skill(name, " ".join(description.split()), jail, file_name)


def _split(text: str) -> tuple[str, str]:
    parts = _FENCE.split(text, maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise ToolError("it must start with front matter, between two lines of ---.")
    if len(parts[1]) > _MAX_FRONT_MATTER_CHARS:
        raise ToolError(f"its front matter is over {_MAX_FRONT_MATTER_CHARS:,} characters.")
    return parts[1], parts[2]


def _value_of(key: str, front_matter: str) -> str:
    """Read one key. Front matter is often invalid YAML, and then the key is read by itself."""
    value = _yaml_value(key, front_matter)
    entry = re.search(rf"^{key}[ \t]*:(.*(?:\n(?:[ \t].*|$))*)", front_matter, re.MULTILINE)
    if value is None and entry:
        value = _yaml_value(key, entry[0])
        value = entry[1] if value is None else value  # Such as an unquoted "Use when: ...".
    if not value or not value.strip():
        raise ToolError(f"its front matter has no {key}.")
    return value.strip()


def _yaml_value(key: str, text: str) -> str | None:
    import yaml

    try:
        fields = yaml.load(text, yaml.BaseLoader)  # This loader makes only texts, lists and dicts.
    except (yaml.YAMLError, RecursionError):
        return None
    value = fields.get(key) if isinstance(fields, dict) else None
    return value if isinstance(value, str) else None
