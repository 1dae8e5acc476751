"""Delivery as three steps over a shared state, for plain code or a graph library."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from cyclops.tools.git import _commit as commits
from cyclops.tools.git._clone import Workspace, clone_to_branch
from cyclops.tools.git._config import PublishConfig, publish_config_from_env
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Folder, Repository
from cyclops.tools.git._pr_body import pr_body_for
from cyclops.tools.git._publish import MAX_TITLE_CHARS, Published, publish_branch, push_command

State: TypeAlias = Mapping[str, Any]
Evidence: TypeAlias = Mapping[str, Any] | Callable[[State], Mapping[str, Any]]


@dataclass(frozen=True)
class DeliveryNodes:
    """Made by `delivery_nodes`. Each step takes the state, and returns plain updates to it.

    What has been committed is read from the clone, so the steps may run in different processes.
    """

    _repo_root: Folder
    _workspace_at: Folder | None
    _branch: str
    _title: str
    _detail_from: str | None
    _evidence: Evidence
    _config: PublishConfig
    _reuse: bool
    _commits: bool
    _publishes: bool

    async def clone(self, state: State) -> dict[str, Any]:
        """Gives `workspace`, the clone's folder, and `branch`."""
        root, branch = await clone_to_branch(
            self._repo_root, self._branch, at=self._workspace_at, reuse=self._reuse
        )
        return {"workspace": str(root), "branch": branch}

    async def commit(self, state: State) -> dict[str, Any]:
        """Commits any change. Gives `committed`, `count`, `subjects`, `details` and `diff`."""
        workspace = self._workspace(state)
        root, branch = workspace
        if self._commits:
            with suppress(commits.NothingToCommit):
                await commits.commit(root, self._message(state), self._config.identity)
        messages = await commits.branch_messages(root)
        source = await Repository.containing(self._repo_root)
        return {
            "committed": bool(messages),
            "count": len(messages),
            "subjects": [subject for subject, _ in messages],
            "details": [detail for _, detail in messages],
            "workspace": str(root),
            "branch": branch,
            "diff": await (commits.branch_diff if self._commits else commits.pending_diff)(root),
            "pr_command": push_command(workspace, source) if messages else None,
        }

    async def publish(self, state: State) -> dict[str, Any]:
        """Gives `published`, which is true with a pull request, and what `publish_branch` does."""
        workspace = self._workspace(state)
        messages = await commits.branch_messages(workspace.root)
        if not (self._publishes and messages):
            why = "Nothing was committed." if self._publishes else "Publishing is off."
            result = Published(pushed=False, pr_url=None, open_url=None, error=None, detail=why)
            return {"published": False, "branch": workspace.branch, **result}
        title = messages[0][0] if len(messages) == 1 else self._title
        evidence = {
            "summary": "\n\n".join(detail for _, detail in messages if detail) or title,
            "changes": [subject for subject, _ in messages],
            "provenance": "Made by an automated Cyclops workflow.",
            **(
                _checked_evidence(self._evidence(state))
                if callable(self._evidence)
                else self._evidence
            ),
        }
        root = (await Repository.containing(self._repo_root)).root
        body = pr_body_for(root, **evidence)
        result = await publish_branch(workspace, root, title, body, self._config)
        return {"published": bool(result["pr_url"]), "branch": workspace.branch, **result}

    def _workspace(self, state: State) -> Workspace:
        if not (root := self._workspace_at or state.get("workspace")):
            raise DeliveryError("The state has no 'workspace'. Run clone, and keep its updates.")
        return Workspace(Path(root).expanduser().resolve(), self._branch)

    def _message(self, state: State) -> str:
        described = state.get(self._detail_from) if self._detail_from else None
        if isinstance(described, str):
            described = {"detail": described}
        subject, detail = _text_field(described, "subject"), _text_field(described, "detail")
        return f"{commits.subject_of(subject) or self._title}\n\n{detail}"


def _text_field(source: object, name: str) -> str:
    value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, "")
    return str(value or "")


def _checked_evidence(evidence: Mapping[str, Any]) -> Mapping[str, Any]:
    if unknown := [key for key in evidence if key not in ("summary", "changes", "provenance")]:
        raise DeliveryError(f"evidence takes summary, changes and provenance, not {unknown[0]!r}.")
    return evidence


def delivery_nodes(
    *,
    repo_root: Folder,
    branch: str,
    title: str,
    workspace_at: Folder | None = None,
    detail_from: str | None = None,
    evidence: Evidence | None = None,
    config: PublishConfig | None = None,
    reuse: bool = False,
    commit: bool = True,
    publish: bool = True,
) -> DeliveryNodes:
    """The `clone`, `commit` and `publish` steps of a workflow. The caller decides their order.

    `detail_from` names the state's key for the commit's text: a body, or `subject` and `detail`.
    """
    if not (title := commits.subject_of(title, MAX_TITLE_CHARS)):
        raise DeliveryError("title is empty. It names the commit and the pull request.")
    return DeliveryNodes(
        _repo_root=repo_root,
        _workspace_at=workspace_at,
        _branch=branch,
        _title=title,
        _detail_from=detail_from,
        _evidence=evidence if callable(evidence) else _checked_evidence(evidence or {}),
        _config=config or publish_config_from_env(),
        _reuse=reuse,
        _commits=commit,
        _publishes=publish,
    )
