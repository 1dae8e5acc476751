"""A disposable clone on a branch of its own."""

import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit import run_in_thread
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Folder, GitFailed, Repository

# The clone's first commit and base branch are saved in it, so that a later process finds them.
START_REF, BASE_BRANCH_KEY = "refs/cyclops/start", "cyclops.base"
_MAX_BRANCH_BYTES = 200
_PARTIAL_CLONE_KEYS = r"^(remote\..*\.promisor|extensions\.partialclone)$"


class Workspace(NamedTuple):
    """A clone's folder, and the branch that it is on."""

    root: Path
    branch: str


async def clone_to_branch(
    repo_root: Folder,
    branch: str,
    *,
    at: Folder | None = None,
    reuse: bool = False,
    copy: Collection[str] = ("node_modules",),
) -> Workspace:
    """Clone the last commit into `at`, or else a temporary folder, and start `branch` there.

    With `reuse`, a branch that exists is continued. `copy` names untracked folders to bring along.
    """
    if isinstance(copy, str):
        raise DeliveryError(f"copy is a list of names, such as [{copy!r}].")
    source = await Repository.containing(repo_root)
    if files := [name for name in copy if (source.root / name).is_file()]:
        raise DeliveryError(f"copy takes folders, and {files[0]!r} is a file.")
    start = await _starting_point(source, branch, reuse)
    root = Path(tempfile.gettempdir() if at is None else at).expanduser().resolve()
    if root.is_relative_to(source.root):
        raise DeliveryError(
            f"The clone must be outside {source.root}, which is never changed, so not in {root}."
        )
    if at is None:
        root = Path(tempfile.mkdtemp(prefix="cyclops-", dir=root))
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise DeliveryError(f"{root} is in use. Clone into a new or empty folder.")
    try:
        clone = await _check_out(source, root, branch, start)
        await clone.git("update-ref", START_REF, start)
        if base := await source.git("branch", "--show-current"):
            await clone.git("config", "--", BASE_BRANCH_KEY, base)
        excludes = source.root / await source.git("rev-parse", "--git-path", "info/exclude")
        await run_in_thread(lambda: _copy_untracked(source.root, root, copy, excludes))
    except BaseException as error:
        shutil.rmtree(root, ignore_errors=True)
        if isinstance(error, OSError):
            raise DeliveryError(f"Could not fill the clone: {error}") from None
        raise
    return Workspace(root, branch)


async def branch_ref(repository: Repository, branch: str) -> str:
    """The branch's full ref, which git cannot mistake for an option, a tag or a refspec's `+`."""
    ref = f"refs/heads/{branch}"
    if re.fullmatch(r"[\w-]+:\S+", branch):
        raise DeliveryError(
            f"{branch[:_MAX_BRANCH_BYTES]!r} cannot name a branch of origin: OWNER:BRANCH is a "
            "fork's branch, and nothing is pushed to a fork. Choose a new name."
        )
    is_reserved = branch in ("HEAD", "@") or branch.startswith("-") or not branch.isprintable()
    is_long = len(branch.encode(errors="replace")) > _MAX_BRANCH_BYTES
    if is_reserved or is_long or await repository.try_git("check-ref-format", ref) is None:
        raise DeliveryError(
            f"{branch[:_MAX_BRANCH_BYTES]!r} cannot name a branch. Use up to {_MAX_BRANCH_BYTES} "
            "letters, digits, dashes and slashes, as in fix/login."
        )
    return ref


async def _starting_point(source: Repository, branch: str, reuse: bool) -> str:
    ref = await branch_ref(source, branch)
    if not (head := await source.commit_at("HEAD")):
        raise DeliveryError(f"{source.root} has no commit yet. Commit its files first.")
    existing = await source.commit_at(ref)
    pushed = await source.commit_at(f"refs/remotes/origin/{branch}")
    if pushed and (
        not existing or await source.try_git("merge-base", existing, pushed) == existing
    ):
        existing = pushed  # Publishing leaves a branch here, which falls behind when others push.
    if existing and not reuse:
        raise DeliveryError(f"The branch {branch!r} already exists. Choose another name.")
    if f"branch {ref}" in (await source.git("worktree", "list", "--porcelain")).split("\n"):
        raise DeliveryError(f"The branch {branch!r} is checked out. Switch away from it first.")
    branches = await source.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/")
    for other in branches.split("\n"):
        if branch.startswith(f"{other}/") or other.startswith(f"{branch}/"):
            raise DeliveryError(f"git cannot hold {branch!r} beside the branch {other!r}.")
    return existing or head


async def _check_out(source: Repository, root: Path, branch: str, start: str) -> Repository:
    if await source.try_git("config", "--get-regexp", _PARTIAL_CLONE_KEYS):
        # A partial clone downloads the files that it is asked to compare, in one batch.
        empty_tree = await source.git("hash-object", "-t", "tree", "--stdin")
        try:
            await source.git("diff-tree", "-r", "--shortstat", empty_tree, start)
        except GitFailed as error:
            raise DeliveryError(
                f"{source.root} is a partial clone, and could not fetch its other files. {error}"
            ) from None
    # Through hard links, a check could damage the source's objects.
    flags = ("--quiet", "--no-hardlinks", "--no-checkout", "--template=")
    await source.git("clone", *flags, "--", str(source.root), str(root))
    clone = Repository.at(root)
    if not await clone.commit_at(start):  # A shallow source hands over only its own branches.
        await clone.git("fetch", "--no-tags", "--update-shallow", "--", str(source.root), start)
    await clone.git("checkout", "--quiet", "-B", branch, start, "--")
    # git may skip a file that it cannot read, and the next commit would then delete it.
    if unread := await clone.git("ls-files", "--deleted"):
        raise DeliveryError(
            f"git could not read {unread.splitlines()[0]!r} from {source.root}. Run git fsck there."
        )
    return clone


def _copy_untracked(source: Path, root: Path, folders: Collection[str], excludes: Path) -> None:
    """Copy folders into the clone. With links, a check could write into the source checkout."""
    rules = [excludes.read_bytes()] if excludes.is_file() else []
    for name in folders:
        if (source / name).is_dir() and not (root / name).exists():
            shutil.copytree(source / name, root / name, symlinks=True)
            rules.append(f"/{name}".encode())
    (root / ".git" / "info").mkdir(exist_ok=True)
    (root / ".git" / "info" / "exclude").write_bytes(b"\n".join(rules) + b"\n")
