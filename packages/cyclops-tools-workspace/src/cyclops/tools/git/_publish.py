"""From a clone's branch to a pull request."""

import base64
import shlex
from typing import TypedDict
from urllib.parse import quote

from cyclops.tools.git._clone import BASE_BRANCH_KEY, Workspace, branch_ref
from cyclops.tools.git._commit import subject_of
from cyclops.tools.git._config import PublishConfig, publish_config_from_env
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Folder, GitFailed, Repository
from cyclops.tools.git._github import NO_TOKEN, GitHub, GitHubRefusal, fitted, open_github
from cyclops.tools.git._origin import Origin, may_get_token, origin_of

MAX_TITLE_CHARS = 256
_FETCH = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_PUSH = ("--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
# git asks this for a login. The token reaches it as a variable, so no argument or file holds it.
_CREDENTIAL_HELPER = (
    '!f() { echo username=x-access-token; printf "password=%s\\n" "$CYCLOPS_GIT_TOKEN"; }; f'
)


class Published(TypedDict):
    pushed: bool
    pr_url: str | None
    open_url: str | None
    error: str | None
    detail: str


async def publish_branch(
    workspace: Workspace,
    repo_root: Folder,
    title: str,
    body: str,
    config: PublishConfig | None = None,
) -> Published:
    """Push the branch to origin, and open its pull request or find the open one.

    A failed push raises. Past that the push stands: without a `pr_url`, `detail` says what to do.
    """
    config = config or publish_config_from_env()
    source, (root, branch) = await Repository.containing(repo_root), workspace
    if not (title := subject_of(title, MAX_TITLE_CHARS)):
        raise DeliveryError("The pull request's title is empty.")
    origin = await origin_of(source, config)
    # Push from the source: a check may have changed the clone's git config to capture the token.
    await fetch_branch_into(workspace, source)
    await _push(source, branch, origin, config)
    if not origin.repository:
        return _pushed_without_pr(origin, branch, "origin is not on the configured GitHub.")
    if not config.token:
        return _pushed_without_pr(origin, branch, NO_TOKEN)
    base = await pushed_base(Repository.at(root), source)
    try:
        async with open_github(origin.repository, config) as github:
            url, note = await _ensure_pull_request(github, branch, base, title, body)
    except DeliveryError as error:
        return _pushed_without_pr(origin, branch, str(error), error=str(error))
    detail = f"Pushed {branch}.{note} Its pull request is {url}"
    return Published(pushed=True, pr_url=url, open_url=None, error=None, detail=detail)


async def fetch_branch_into(workspace: Workspace, source: Repository) -> None:
    """Fetch the branch into the source. git refuses if it is checked out there or has diverged."""
    root, branch = workspace
    ref, clone = await branch_ref(source, branch), Repository.at(root)
    # A check may have switched branches. The commits would then stay behind, unnoticed.
    if await clone.commit_at("HEAD") != await clone.commit_at(ref):
        raise DeliveryError(f"{clone.root} is not on the branch {branch}. Move its commits there.")
    await source.git("fetch", *_FETCH, "--", str(clone.root), f"{ref}:{ref}")


async def pushed_base(clone: Repository, source: Repository) -> str | None:
    """The branch that the source was on when it was cloned, if origin has it."""
    base = await clone.try_git("config", BASE_BRANCH_KEY)
    return base if base and await source.commit_at(f"refs/remotes/origin/{base}") else None


def push_command(workspace: Workspace, source: Repository) -> str:
    """What a person would type to push the branch."""
    ref, git = f"refs/heads/{workspace.branch}", ("git", "-C", str(source.root))
    steps = [("fetch", str(workspace.root), f"{ref}:{ref}"), ("push", "origin", ref)]
    return " && ".join(shlex.join([*git, *step]) for step in steps)


async def _push(source: Repository, branch: str, origin: Origin, config: PublishConfig) -> None:
    settings, env, ref = ["remote.origin.mirror=false"], {}, f"refs/heads/{branch}"
    if config.token and origin.remote and may_get_token(origin.remote, config):
        # The empty value drops the user's helpers, which would save the token.
        key = f"credential.{origin.remote.site}.helper"
        settings += [f"{key}=", f"{key}={_CREDENTIAL_HELPER}"]
        env["CYCLOPS_GIT_TOKEN"] = config.token
    login = base64.b64encode(f"x-access-token:{config.token}".encode()).decode()
    secrets = [config.token, login] if config.token else []
    try:
        await source.git(
            "push", *_PUSH, "origin", f"{ref}:{ref}", env=env, settings=settings, secrets=secrets
        )
    except GitFailed as error:
        raise DeliveryError(f"{error}\nThe branch {branch} is in {source.root}.") from None


async def _find_pull_request(github: GitHub, repository: str, branch: str) -> str | None:
    """Find the branch's open pull request.

    Each result is checked, because GitHub ignores a filter that it cannot read, and the filter also
    matches the owner's own forks.
    """
    owner = repository.partition("/")[0]
    for pull in await github.get_all("/pulls", state="open", head=f"{owner}:{branch}"):
        head = pull["head"]
        if head["ref"] == branch and head["repo"] and head["repo"]["full_name"] == repository:
            return str(pull["html_url"])
    return None


async def _ensure_pull_request(
    github: GitHub, branch: str, base: str | None, title: str, body: str
) -> tuple[str, str]:
    """The pull request's URL, and a note if its base is not the one that was asked for."""
    repository = await github.get("")
    # Origin's URL keeps working after a transfer, but it then names the former owner.
    name, default = repository["full_name"], repository["default_branch"]
    if url := await _find_pull_request(github, name, branch):
        return url, ""
    note = ""
    if base not in (None, default) and not await _has_branch(github, str(base)):
        base, note = None, f" origin no longer has {base}, so the base is {default}."
    try:
        pull = await github.post(
            "/pulls", title=title, head=branch, base=base or default, body=fitted(body)
        )
    except DeliveryError:
        # Another run may have been quicker, or the reply may have been lost.
        if url := await _find_pull_request(github, name, branch):
            return url, ""
        raise
    return str(pull["html_url"]), note


async def _has_branch(github: GitHub, name: str) -> bool:
    try:
        # A renamed branch redirects to its new name.
        return bool((await github.get(f"/branches/{quote(name)}"))["name"] == name)
    except GitHubRefusal as refusal:
        return refusal.status != 404  # A token that cannot read branches may still open a request.


def _pushed_without_pr(
    origin: Origin, branch: str, why: str, error: str | None = None
) -> Published:
    page = origin.new_pull_request_url(branch)
    home = origin.remote and f"{origin.remote.site}/{origin.remote.path}"
    where = f"at {page or home}" if page or home else "where origin is hosted"
    detail = f"Pushed {branch}, but opened no pull request. {why} Open it {where}"
    return Published(pushed=True, pr_url=None, open_url=page, error=error, detail=detail)
