"""Issues and comments of the repository that origin names."""

import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

from cyclops.tools.git._commit import subject_of
from cyclops.tools.git._config import PublishConfig, publish_config_from_env
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Folder, Repository
from cyclops.tools.git._github import GitHub, GitHubRefusal, fitted, open_github
from cyclops.tools.git._origin import origin_of
from cyclops.tools.git._publish import MAX_TITLE_CHARS

_log = logging.getLogger("cyclops.tools.git")


async def comment_on_pr(
    repo_root: Folder, pr_number: int, body: str, config: PublishConfig | None = None
) -> dict[str, Any]:
    """Returns `ok`, and as `detail` the comment's URL or why there is none."""
    try:
        async with _github_of(repo_root, config) as github:
            created = await github.post(f"/issues/{_number(pr_number)}/comments", body=fitted(body))
            return {"ok": True, "detail": created["html_url"]}
    except DeliveryError as error:
        return {"ok": False, "detail": str(error)}


async def create_issue(
    repo_root: Folder,
    title: str,
    body: str,
    config: PublishConfig | None = None,
    *,
    labels: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns `url` and `error`, one of them None. Labels that GitHub refuses are left off."""
    fields = {"title": subject_of(title, MAX_TITLE_CHARS), "body": fitted(body)}
    names = [labels] if isinstance(labels, str) else list(labels)
    try:
        async with _github_of(repo_root, config) as github:
            try:
                created = await github.post("/issues", **fields, labels=names)
            except GitHubRefusal as refusal:
                if not names or refusal.status != 422:
                    raise
                created = await github.post("/issues", **fields)
                _log.warning("The issue was created without its labels. %s", refusal)
            else:
                _warn_of_dropped_labels(names, created)
            return {"url": created["html_url"], "error": None}
    except DeliveryError as error:
        return {"url": None, "error": str(error)}


async def list_open_issues(
    repo_root: Folder, config: PublishConfig | None = None, *, label: str | None = None
) -> list[dict[str, Any]] | None:
    """Each one's `number`, `title` and `body`. None, with a logged cause, if GitHub cannot say."""
    query = {"labels": label} if label else {}
    try:
        async with _github_of(repo_root, config) as github:
            return [
                {"number": issue["number"], "title": issue["title"], "body": issue["body"] or ""}
                for issue in await github.get_all("/issues", state="open", **query)
                if "pull_request" not in issue
            ]
    except DeliveryError as error:
        _log.warning("Could not list the issues. %s", error)
        return None


async def pr_feedback(
    repo_root: Folder, pr_number: int, config: PublishConfig | None = None
) -> dict[str, Any] | None:
    """`head_ref_name`, `head_repository`, `title` and `comments`, or None with a logged cause.

    A fork's branch is named `owner:branch`, so that it cannot be taken for one of origin's.
    """
    try:
        async with _github_of(repo_root, config) as github:
            number = _number(pr_number)
            pull = await github.get(f"/pulls/{number}")
            reviews = await github.get_all(f"/pulls/{number}/reviews")
            drafts = {review["id"] for review in reviews if review["state"] == "PENDING"}
            comments = [
                *await github.get_all(f"/issues/{number}/comments"),
                *(review for review in reviews if review["id"] not in drafts),
                *await github.get_all(f"/pulls/{number}/comments"),
            ]
            head = pull["head"]
            # It is `None` for a deleted fork.
            repository = head["repo"] and head["repo"]["full_name"]
            is_fork = repository != pull["base"]["repo"]["full_name"]
            owner = (repository or "ghost").partition("/")[0]
            submitted = [
                comment
                for comment in comments
                if comment.get("pull_request_review_id") not in drafts
            ]
            return {
                "head_ref_name": f"{owner}:{head['ref']}" if is_fork else head["ref"],
                "head_repository": repository,
                "title": pull["title"],
                "comments": [_comment(review) for review in submitted if review["body"]],
            }
    except DeliveryError as error:
        _log.warning("Could not read the pull request. %s", error)
        return None


@contextlib.asynccontextmanager
async def _github_of(repo_root: Folder, config: PublishConfig | None) -> AsyncIterator[GitHub]:
    config = config or publish_config_from_env()
    repository = config.repository
    if repository is None:
        repository = (await origin_of(await Repository.containing(repo_root), config)).repository
    if repository is None:
        raise DeliveryError("origin is not on the configured GitHub. Set api_url or repository.")
    async with open_github(repository, config) as github:
        yield github


def _warn_of_dropped_labels(names: list[str], issue: dict[str, Any]) -> None:
    given = {label["name"].casefold() for label in issue.get("labels", ())}
    if dropped := [name for name in names if name.casefold() not in given]:
        _log.warning(
            "GitHub created the issue without the labels %s. Labels need push access.",
            ", ".join(dropped),
        )


def _number(given: object) -> str:
    if not (number := str(given)).isdecimal():
        raise DeliveryError(f"A pull request is named by its number, not by {given!r}.")
    return number


def _comment(comment: dict[str, Any]) -> dict[str, Any]:
    return {
        # GitHub calls a deleted account "ghost".
        "author": comment["user"]["login"] if comment["user"] else "ghost",
        "body": comment["body"],
        "path": comment.get("path"),
        "line": comment.get("line") or comment.get("original_line"),
    }
