"""Reading and writing one vetted file."""

import contextlib
import os
import re
import secrets
import stat
import sys
import threading
from pathlib import Path

from cyclops.toolkit import CancellationToken, RunAborted, ToolError
from cyclops.toolkit._addons import flush_to_disk
from cyclops.toolkit._workspace.folder import CREATE
from cyclops.toolkit._workspace.jail import CheckedPath
from cyclops.toolkit._workspace.text import TextFile, is_binary

MIB = 1024 * 1024
MAX_TEXT_BYTES = 5 * MIB
_SHEBANG = re.compile(rb"#! ?/")
_LOCKS = [threading.Lock() for _ in range(256)]


def lock_for(place: CheckedPath) -> threading.Lock:
    """The process-wide lock for a path. Letter case is ignored, as some file systems do."""
    return _LOCKS[hash(str(place.resolved).casefold()) % len(_LOCKS)]


def stop_if_cancelled(token: CancellationToken) -> None:
    """A timeout or an abort cannot stop a thread, so the thread has to check the token."""
    if token.is_cancelled:
        raise RunAborted("The call was stopped.")


def encoded(name: str, text: str, max_bytes: int) -> bytes:
    try:
        data = text[: int(max_bytes) + 1].encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"`{name}` is not valid Unicode at character {error.start + 1}.") from None
    if len(data) > max_bytes:
        raise ToolError(f"`{name}` is over the limit of {max_bytes:,} bytes.")
    return data


def require_file(place: CheckedPath) -> os.stat_result:
    status = place.folder.stat(place.name)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{place.given!r} is a folder. Name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{place.given!r} is not a regular file, but a pipe, device or the like.")
    return status


def read_text_file(place: CheckedPath, max_bytes: int) -> tuple[bytes, os.stat_result]:
    status = require_file(place)
    if status.st_size > max_bytes:
        raise ToolError(
            f"{place.given!r} has {status.st_size:,} bytes, over the limit of {max_bytes:,}. "
            "search can still look inside it, and read_file with offset and limit."
        )
    with os.fdopen(place.folder.open(place.name), "rb") as file:
        data = file.read(status.st_size) or b""
    require_text(place, data)
    return data, status


def read_if_shown(place: CheckedPath, max_bytes: int) -> bytes | None:
    """The file's bytes, or None if read_file could not show them: a link, a binary, a huge file."""
    if stat.S_ISLNK(place.folder.stat(place.name).st_mode):
        return None
    if require_file(place).st_size > max_bytes:
        return None
    with os.fdopen(place.folder.open(place.name), "rb") as file:
        data = file.read(int(max_bytes) + 1) or b""
    return None if is_binary(data) else data


def require_text(place: CheckedPath, start: bytes) -> None:
    if is_binary(start):
        raise ToolError(f"{place.given!r} is binary or UTF-16 with no byte order mark.")


def as_text_file(place: CheckedPath, data: bytes) -> TextFile:
    try:
        return TextFile.of(data)
    except UnicodeDecodeError as error:
        raise ToolError(
            f"{place.given!r} has the byte order mark of {error.encoding}, but is not valid as "
            f"that (see byte {error.start:,})."
        ) from None


def create(place: CheckedPath, data: bytes) -> None:
    """Create a file. Raises `FileExistsError` if anything has that name, even a link."""
    # A script is of no use until it can be run.
    fd = place.folder.open(place.name, CREATE, 0o777 if _SHEBANG.match(data) else 0o666)
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(data)
    except OSError:
        place.folder.remove(place.name)
        raise


def move(source: CheckedPath, target: CheckedPath) -> None:
    """Move without overwriting, by creating the target first. Raises `FileExistsError`."""
    names = (source.folder.prefix + source.name, target.folder.prefix + target.name)
    if sys.platform == "win32":  # On Windows a rename never overwrites.
        Path(names[0]).rename(names[1])
        return
    is_folder = stat.S_ISDIR(source.folder.stat(source.name).st_mode)
    if is_folder:
        os.mkdir(names[1], dir_fd=target.folder.fd)
    else:
        create(target, b"")
    try:
        os.replace(*names, src_dir_fd=source.folder.fd, dst_dir_fd=target.folder.fd)
    except OSError:
        (os.rmdir if is_folder else os.unlink)(names[1], dir_fd=target.folder.fd)
        raise


def require_writable(place: CheckedPath, status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode):
        return
    if not (status.st_mode & 0o222 and os.access(place.resolved, os.W_OK)):
        raise ToolError(f"{place.given!r} is read-only.")


def replace(
    place: CheckedPath, data: bytes, old_status: os.stat_result, token: CancellationToken
) -> None:
    """Replace a file atomically, so that no reader or crash sees half of it."""
    folder, temporary_name = place.folder, f".cyclops-{secrets.token_hex(8)}"
    require_writable(place, old_status)
    try:
        with os.fdopen(folder.open(temporary_name, CREATE, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            _copy_attributes(place, old_status, file.fileno())
            flush_to_disk(file)
        if _version(folder.stat(place.name)) != _version(old_status):
            raise ToolError(f"{place.given!r} changed during the edit. Read it again.")
        stop_if_cancelled(token)
        names = (folder.prefix + temporary_name, folder.prefix + place.name)
        os.replace(*names, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    finally:
        with contextlib.suppress(FileNotFoundError):
            folder.remove(temporary_name)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copy_attributes(place: CheckedPath, old_status: os.stat_result, fd: int) -> None:
    if sys.platform != "win32":
        for owner in ((-1, old_status.st_gid), (old_status.st_uid, -1)):
            with contextlib.suppress(PermissionError):  # Only root may give a file away.
                os.fchown(fd, *owner)
        os.fchmod(fd, stat.S_IMODE(old_status.st_mode))
    if sys.platform == "linux":
        with contextlib.suppress(OSError), os.fdopen(place.folder.open(place.name), "rb") as old:
            for name in os.listxattr(old.fileno()):
                with contextlib.suppress(OSError):
                    os.setxattr(fd, name, os.getxattr(old.fileno(), name))
