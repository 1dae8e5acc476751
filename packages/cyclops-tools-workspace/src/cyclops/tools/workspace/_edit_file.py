"""The edit_file tool."""

import codecs
import contextlib
import os
import re
from collections.abc import Collection
from unicodedata import normalize

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.jail import CheckedPath, Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.toolkit._workspace.text import is_utf8
from cyclops.tools.workspace import _files as files
from cyclops.tools.workspace._nearest import nearest
from cyclops.tools.workspace._patch import edit_patch
from cyclops.tools.workspace._session import WorkspaceSession
from cyclops.tools.workspace._splice import NoMatch, Spliced, splice

_EXAMPLE = ToolExample(
    prompt="You have read settings.py. Change its port from 80 to 8080.",
    arguments={"path": "settings.py", "find": "PORT = 80\n", "replace": "PORT = 8080\n"},
    result="edited 'settings.py'",
    answer="The port is now 8080.",
)


class EditFileParameters(PackParameters):
    """The arguments of `edit_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    find: str = Field(description="Exact text. Empty only for an empty file")
    replace: str
    replace_all: bool = Field(
        default=False, description="Replace every occurrence, also inside longer words"
    )


def edit_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    allow_files: Collection[str] = (),
    max_file_bytes: int = files.MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`edit_file`: replace text in one place, or everywhere. Every other byte stays as it is."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def edited(
        place: CheckedPath, data: bytes, arguments: EditFileParameters, context: ToolContext | None
    ) -> Spliced:
        """Apply the edit to `data`. With a `context` to taint, a refusal may quote the file."""
        saved = files.as_text_file(place, data)
        find = files.encoded("find", arguments.find, max_file_bytes)
        replace = files.encoded("replace", arguments.replace, max_file_bytes)
        if saved.has_cr_lines:
            find, replace = (re.sub(rb"\r\n?", b"\n", text) for text in (find, replace))
        if not is_utf8(saved.utf8):
            _require_encoding_kept(saved.utf8.removeprefix(codecs.BOM_UTF8), find, replace)
        # An accent can be part of its letter or follow it, and the two look the same.
        forms = (normalize(form, find.decode()).encode() for form in ("NFC", "NFD"))
        for spelling in dict.fromkeys([find, *forms]):
            with contextlib.suppress(NoMatch):
                new = splice(
                    saved.utf8,
                    spelling,
                    replace,
                    everywhere=arguments.replace_all,
                    limit=max_file_bytes,
                )
                return new._replace(data=saved.saved(new.data))
        raise _no_match_error(saved.utf8, arguments, context)

    def read_checked(place: CheckedPath, context: ToolContext) -> tuple[bytes, os.stat_result]:
        secrets.refuse(place)
        data, status = files.read_text_file(place, max_file_bytes)
        if session:
            session._require_read_and_unchanged(place, data, context)
        return data, status

    def dry_run(arguments: EditFileParameters, context: ToolContext) -> None:
        with jail.locate(arguments.path) as place:
            data, status = read_checked(place, context)
            # This refusal cannot taint, so it quotes only a file that the model has read.
            edited(place, data, arguments, context if session else None)
            files.require_writable(place, status)

    def edit(arguments: EditFileParameters, context: ToolContext) -> str:
        with jail.locate(arguments.path) as place, files.lock_for(place):
            data, status = read_checked(place, context)
            new = edited(place, data, arguments, context)
            files.replace(place, new.data, status, context.cancellation)
            if session:
                session._record_digest(place, new.data, context)
        if not arguments.replace_all:
            return f"edited '{arguments.path}'"
        plural = "s" * (new.match_count > 1)
        return (
            f"edited '{arguments.path}': "
            f"{new.match_count} replacement{plural}, on line{plural} {new.lines}"
        )

    def as_patch(arguments: EditFileParameters) -> str:
        with jail.locate(arguments.path) as place:
            secrets.refuse(place)
            data, _ = files.read_text_file(place, max_file_bytes)
        return edit_patch(place.inside, data, edited(place, data, arguments, None).data)

    async def run(arguments: EditFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: edit(arguments, context))

    tool = PackTool(
        "edit_file",
        "Replace text in a file. It must occur once, unless replace_all. Read the file first.",
        EditFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,  # A later edit of a batch may build on an earlier one.
        examples=[_EXAMPLE],
    )
    tool._dry_run = dry_run
    return tool


def _require_encoding_kept(data: bytes, find: bytes, replace: bytes) -> None:
    """Refuse an edit that could corrupt a file whose encoding is unknown, as it is not UTF-8."""
    if not (find + replace).isascii():
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise ToolError(
            f"The file is not UTF-8 (see line {line}). To keep its encoding whole, "
            "use only ASCII in `find` and `replace`."
        )
    # In Shift-JIS, GBK and Big5, a character's second byte can be any from "0" up.
    if find[:1] >= b"0" and (inside := re.search(rb"[\x80-\xff]" + re.escape(find), data)):
        line = data.count(b"\n", 0, inside.start()) + 1
        raise ToolError(
            f"The file's encoding is not UTF-8, and on line {line} `find` follows a byte that is "
            "not ASCII. In an encoding such as Shift-JIS, that match is half of another character. "
            "Nothing was changed. Start `find` earlier, or make it longer."
        )


def _no_match_error(
    data: bytes, arguments: EditFileParameters, context: ToolContext | None
) -> ToolError:
    message = f"`find` is not in {arguments.path!r}. Nothing was changed."
    near = nearest(data.decode("utf-8-sig", "replace"), arguments.find)
    if near is None or context is None:
        return ToolError(f"{message} Read the file again, and copy the text exactly.")
    context.mark_tainted()  # This refusal quotes the file.
    return ToolError(
        f"{message} Copy it exactly, with its spaces and tabs. "
        f"The nearest text starts on line {near[0]}:\n{near[1]}"
    )
