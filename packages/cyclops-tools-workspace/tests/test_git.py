import asyncio
import os

import psutil
import pytest

from cyclops.tools.git import (
    DeliveryError,
    Identity,
    PublishConfig,
    clone_to_branch,
    commit,
    delivery_nodes,
    pending_diff,
    pr_body_for,
    publish_branch,
    publish_config_from_env,
)
from support.github import TOKEN, GitHubServer, checkout_state, git, head_of
from support.programs import start_python

HOOKS = ("pre-commit", "post-commit", "post-checkout", "pre-push", "reference-transaction")


async def changed_clone(source, branch="fix/x", folder="clone", text="x = 2\n", **options):
    workspace = await clone_to_branch(source, branch, at=source.parent / folder, **options)
    (workspace.root / "app.py").write_text(text)
    await commit(workspace.root, "Change x")
    return workspace


async def test_a_busy_checkout_is_untouched_and_no_hook_runs(source, github, config, monkeypatch):
    (source / "app.py").write_text("staged\n")
    git(source, "add", ".")
    (source / "app.py").write_text("unstaged\n")
    hooks, ran = source.parent / "hooks", source.parent / "ran"
    hooks.mkdir()
    for name in HOOKS:
        (hooks / name).write_text(f"#!/bin/sh\necho {name} >> {ran}\n")
        (hooks / name).chmod(0o755)
    git(source, "config", "--global", "core.hooksPath", hooks)
    before = checkout_state(source)
    with monkeypatch.context() as inside_a_hook:
        inside_a_hook.setenv("GIT_DIR", str(source / ".git"))
        inside_a_hook.setenv("GIT_INDEX_FILE", str(source / ".git" / "index"))
        await publish_branch(await changed_clone(source), source, "Title", "Body", config)
    assert (checkout_state(source), ran.exists()) == (before, False)
    assert git(github.bare, "show", "fix/x:app.py") == "x = 2"


async def test_the_users_settings_for_gits_output_change_nothing(source):
    git(source, "config", "--global", "column.ui", "always")
    git(source, "config", "--global", "i18n.commitEncoding", "latin1")
    git(source, "config", "--global", "i18n.logOutputEncoding", "latin1")
    git(source, "branch", "docs")
    clone = source.parent / "clone"
    with pytest.raises(DeliveryError, match="beside the branch 'docs'"):
        await clone_to_branch(source, "docs/x", at=clone)
    nodes = delivery_nodes(repo_root=source, workspace_at=clone, branch="b", title="Café")
    state = await nodes.clone({})
    (clone / "app.py").write_text("x = 2\n")
    assert (await nodes.commit(state))["subjects"] == ["Café"]
    assert git(clone, "log", "-1", "--encoding=UTF-8", "--format=%s") == "Café"


async def test_the_pending_diff_has_new_files_and_leaves_the_index(source):
    (source / "app.py").write_text("x = 2\n")
    (source / "nëw.txt").write_bytes(b"caf\xe9\n")
    (source / "debug.log").write_text("noise")
    git(source, "config", "color.ui", "always")
    before, diff = checkout_state(source), await pending_diff(source)
    assert "\n-x = 1\n+x = 2\n" in diff
    assert diff.endswith("+++ b/nëw.txt\n@@ -0,0 +1 @@\n+caf\ufffd\n")
    assert ("debug.log" in diff, checkout_state(source)) == (False, before)


async def test_a_commit_has_its_message_and_identity_as_given(source, tmp_path):
    root, _ = await clone_to_branch(source, "b", at=tmp_path / "clone")
    with pytest.raises(DeliveryError, match="Nothing has changed"):
        await commit(root, "Empty")
    for name in ("*.txt", "other.txt", "ignored.log"):
        (root / name).touch()
    message, who = "--amend $(date)\n\n# Not a comment", Identity("Bot", "bot@example.com")
    id = await commit(root, message + "\0", who, new_files=["*.txt", "ignored.log"])
    shown = git(root, "show", "--name-only", "--format=%an %ce %B", id)
    assert shown == f"Bot bot@example.com {message}\n\n\n*.txt"
    assert "bot@" not in (root / ".git" / "config").read_text()


async def test_a_folder_inside_a_repository_is_not_taken_for_it(source):
    (source / "inner").mkdir()
    (source / "inner" / "file").touch()
    with pytest.raises(DeliveryError, match="not a git repository"):
        await commit(source / "inner", "Oops")


@pytest.mark.parametrize("branch", ["-f", "a b", "a:main", "a..b", "", "HEAD", "a\0", "é" * 101])
async def test_a_bad_branch_name_is_refused(source, branch):
    with pytest.raises(DeliveryError, match="cannot name a branch"):
        await clone_to_branch(source, branch)


@pytest.mark.parametrize("branch", ["+main", "$(id);`id`&#é%41"])
async def test_an_odd_branch_name_and_title_stay_text(source, github, config, branch):
    workspace, title = await changed_clone(source, branch), '--force "$(id)"'
    await publish_branch(workspace, source, title, "", config)
    (pull,) = github.lists["/pulls"]
    assert (pull["head"]["ref"], pull["title"]) == (branch, title)
    assert git(github.bare, "show", "main:app.py") == "x = 1"


async def test_cloning_refuses_what_would_lose_or_change_something(source, tmp_path):
    git(tmp_path, "init", "empty")
    for repo, branch, options, cause in [
        (source, "main", {}, "already exists"),
        (source, "main", {"reuse": True}, "is checked out"),
        (source, "main/x", {}, "beside the branch 'main'"),
        (source, "b", {"at": source / "tmp"}, "must be outside"),
        (source, "b", {"at": tmp_path / "hosted"}, "is in use"),
        (source, "b", {"copy": ["app.py"]}, "'app.py' is a file"),
        (tmp_path / "empty", "b", {}, "no commit yet"),
        (tmp_path / "nowhere", "b", {}, "Cannot use"),
    ]:
        with pytest.raises(DeliveryError, match=cause):
            await clone_to_branch(repo, branch, **options)


async def test_a_temporary_folder_inside_the_checkout_is_not_made(source, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(source))
    before = sorted(source.iterdir())
    with pytest.raises(DeliveryError, match="must be outside"):
        await clone_to_branch(source, "b")
    assert sorted(source.iterdir()) == before


def lean_checkout(source, github, *flags):
    """As CI and large repositories have it. Only origin's branch `theirs` has a third file."""
    for branch, path in (("main", "lib/a.py"), ("theirs", "lib/b.py")):
        (source / "lib").mkdir(exist_ok=True)
        (source / path).write_text(path)
        git(source, "add", ".")
        git(source, "commit", "-m", path)
        git(source, "push", github.bare, f"HEAD:refs/heads/{branch}")
    git(github.bare, "config", "uploadpack.allowFilter", "true")
    git(source.parent, "clone", "--no-single-branch", *flags, github.bare.as_uri(), "lean")
    return source.parent / "lean"


@pytest.mark.parametrize("branch", ["new", "theirs"])
@pytest.mark.parametrize(
    "flags",
    [
        "--depth=1",
        "--filter=blob:none --sparse",
        "--filter=tree:0 --sparse",
        "--filter=blob:none --sparse --depth=1",
    ],
)
async def test_a_shallow_or_partial_checkout_loses_no_file(source, github, config, flags, branch):
    lean = lean_checkout(source, github, *flags.split())
    before = checkout_state(lean)
    workspace = await changed_clone(lean, branch, reuse=True)
    await publish_branch(workspace, lean, "Title", "", config)
    assert (workspace.root / "lib" / "b.py").exists() == (branch == "theirs")
    assert git(github.bare, "show", "--name-status", "--format=", branch) == "M\tapp.py"
    assert checkout_state(lean) == before


async def test_files_that_cannot_be_had_stop_the_clone(source, github, tmp_path):
    lean = lean_checkout(source, github, "--filter=blob:none", "--sparse")
    git(lean, "remote", "set-url", "origin", tmp_path / "gone")
    with pytest.raises(DeliveryError, match="could not fetch its other files"):
        await clone_to_branch(lean, "b", at=tmp_path / "clone")
    blob = git(source, "rev-parse", "HEAD:app.py")
    (source / ".git" / "objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(DeliveryError, match="app.py"):
        await clone_to_branch(source, "b", at=tmp_path / "clone")
    assert not (tmp_path / "clone").exists()


async def test_reuse_goes_on_from_what_others_have_pushed(source, github, config):
    await publish_branch(await changed_clone(source), source, "Title", "", config)
    tree = git(github.bare, "rev-parse", "fix/x^{tree}")
    theirs = git(github.bare, "commit-tree", tree, "-p", "fix/x", "-m", "Suggestion")
    git(github.bare, "update-ref", "refs/heads/fix/x", theirs)
    git(source, "fetch", github.bare, "fix/x:refs/remotes/origin/fix/x")
    workspace = await changed_clone(source, folder="again", text="x = 3\n", reuse=True)
    await publish_branch(workspace, source, "Title", "", config)
    assert git(github.bare, "rev-parse", "fix/x^") == theirs


async def test_dependencies_are_copied_and_never_committed(source, tmp_path):
    (source / "node_modules").mkdir()
    (source / "node_modules" / "a.js").write_text("old")
    root, _ = await clone_to_branch(source / "node_modules", "b", at=tmp_path / "clone")
    assert (root / "node_modules" / "a.js").read_text() == "old"
    (root / "node_modules" / "a.js").write_text("new")
    assert (await pending_diff(root), (source / "node_modules" / "a.js").read_text()) == ("", "old")


async def test_a_shallow_detached_checkout_publishes_to_the_default_branch(source, github, config):
    git(source, "commit", "--allow-empty", "-m", "Second")
    git(source, "push", github.bare, "main")
    ci = source.parent / "ci"
    git(source.parent, "clone", "--depth=1", github.bare.as_uri(), ci)
    git(ci, "checkout", "--detach")
    git(ci, "remote", "set-url", "origin", f"{github.site}/acme/app")
    await publish_branch(await changed_clone(ci), ci, "Title", "", config)
    assert github.lists["/pulls"][0]["base"] == "main"


async def test_a_linked_worktree_publishes_to_its_own_branch(source, github, config):
    linked = source.parent / "linked"
    git(source, "worktree", "add", "-b", "release", linked)
    git(source, "push", github.bare, "release")
    git(source, "update-ref", "refs/remotes/origin/release", "release")
    await publish_branch(await changed_clone(linked), linked, "Title", "", config)
    assert github.lists["/pulls"][0]["base"] == "release"


async def test_publishing_again_finds_our_own_pull_request(source, github, config):
    others = [("fix/x", "fork/app"), ("fix/x", "acme/fork-of-app")]
    others += [(f"b{n}", "acme/app") for n in range(99)]
    github.lists["/pulls"] += [{"head": head_of(ref, repository)} for ref, repository in others]
    first = await publish_branch(await changed_clone(source), source, "T", "x" * 70_000, config)
    again = await changed_clone(source, folder="again", text="x = 3\n", reuse=True)
    assert await publish_branch(again, source, "T", "", config) == first
    assert (first["pr_url"][-4:], github.requests[1][2]["head"]) == ("/102", "acme:fix/x")
    assert github.lists["/pulls"][-1]["body"].endswith("[Shortened to fit GitHub's limit.]")
    assert git(github.bare, "rev-list", "--count", "fix/x") == "3"


async def test_a_pull_request_opened_meanwhile_is_returned(source, github, config):
    workspace = await changed_clone(source)
    first = await publish_branch(workspace, source, "T", "", config)
    github.planned += [None, (200, [], {})]
    assert await publish_branch(workspace, source, "T", "", config) == first


async def test_someone_elses_commits_are_never_overwritten(source, github, config):
    workspace = await changed_clone(source)
    theirs = git(source, "commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "Theirs")
    git(source, "push", github.bare, f"{theirs}:refs/heads/fix/x")
    git(source, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    with pytest.raises(DeliveryError, match="rejected"):
        await publish_branch(workspace, source, "T", "", config)
    assert (git(github.bare, "rev-parse", "fix/x"), github.requests) == (theirs, [])


async def test_the_token_is_in_no_file_argument_or_log(source, config, monkeypatch, caplog):
    git(source, "config", "--global", "credential.helper", f"store --file={source.parent}/saved")
    monkeypatch.setenv("GIT_TRACE", str(source.parent / "commands"))
    caplog.set_level("DEBUG")
    assert (await publish_branch(await changed_clone(source), source, "T", "", config))["pr_url"]
    files = b"".join(path.read_bytes() for path in source.parent.rglob("*") if path.is_file())
    assert b"git push" in files
    assert TOKEN not in f"{files} {caplog.text} {config}"


async def test_a_failed_push_shows_no_login(source, github):
    git(
        source, "remote", "set-url", "origin", github.site.replace("//", "//hunter2@") + "/acme/app"
    )
    with pytest.raises(DeliveryError, match="git push failed") as raised:
        await publish_branch(await changed_clone(source), source, "T", "")
    assert "hunter2" not in str(raised.value)


async def test_another_server_is_not_offered_the_token(source, tmp_path):
    with GitHubServer(tmp_path / "other") as other:
        elsewhere = PublishConfig(token=TOKEN, api_url=other.api_url)
        with pytest.raises(DeliveryError, match="could not read Username"):
            await publish_branch(await changed_clone(source), source, "T", "", elsewhere)


@pytest.mark.parametrize(
    ("url", "token", "open_url", "advice"),
    [
        ("git@github.com:acme/app.git", None, "https://github.com/acme/app", "set GH_TOKEN"),
        ("https://me:pw@github.com/acme/app/", None, "https://github.com/acme/app", "set GH_TOKEN"),
        ("ssh://git@ssh.github.com:443/acme/app", None, "https://github.com/acme/app", "GH_TOKEN"),
        ("git@gitlab.example:a/b/c.git", TOKEN, None, "Open it at https://gitlab.example/a/b/c"),
        ("/srv/app.git", TOKEN, None, "where origin is hosted"),
    ],
)
async def test_with_no_token_or_another_host_the_push_stands(
    source, github, url, token, open_url, advice
):
    git(source, "remote", "set-url", "origin", url)
    git(source, "remote", "set-url", "--push", "origin", github.bare)
    proxy = PublishConfig(token=token, api_url=github.site)
    result = await publish_branch(await changed_clone(source, "a#b"), source, "T", "", proxy)
    assert result["open_url"] == (open_url and f"{open_url}/pull/new/a%23b")
    assert (result["pushed"], result["pr_url"], result["error"]) == (True, None, None)
    assert advice in result["detail"]
    assert (github.branches, github.requests) == (["a#b", "main"], [])


async def test_a_refusal_leaves_the_push_standing_and_hides_the_token(source, github):
    git(source, "remote", "set-url", "--push", "origin", github.bare)
    wrong = PublishConfig(token="expired", api_url=github.api_url)
    result = await publish_branch(await changed_clone(source), source, "T", "", wrong)
    assert (
        result["error"] == "GitHub answered 401: Bad credentials: Bearer [token]. Check the token."
    )
    assert result["open_url"] == f"{github.site}/acme/app/pull/new/fix/x"


async def test_cancelling_ends_git(source, github, config):
    workspace, pipe = await changed_clone(source), source.parent / "pipe"
    os.mkfifo(pipe)
    (github.bare / "hooks" / "pre-receive").write_text(f"#!/bin/sh\ncat {pipe}\nexit 1\n")
    (github.bare / "hooks" / "pre-receive").chmod(0o755)
    git(source, "remote", "set-url", "--push", "origin", github.bare)
    task = asyncio.create_task(publish_branch(workspace, source, "T", "", config))
    with await asyncio.to_thread(pipe.open, "w"):
        (push,) = [child for child in psutil.Process().children() if "push" in child.cmdline()]
        task.cancel()
        await asyncio.wait([task])
        while push.is_running() and push.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.01)
    assert task.cancelled()


def test_without_git_the_package_imports_and_says_so(tmp_path):
    code = """
        import asyncio, cyclops.tools.git as git
        try:
            asyncio.run(git.clone_to_branch(".", "b"))
        except git.DeliveryError as error:
            print(error)
    """
    output, _ = start_python(code, env={"PATH": str(tmp_path)}).communicate()
    assert "The git program was not found" in output


def test_the_config_comes_from_the_environment():
    env = {"GH_TOKEN": " ", "GITHUB_TOKEN": "b\n", "GIT_AUTHOR_NAME": "Bot"}
    assert publish_config_from_env(env) == PublishConfig(token="b")
    env |= {"GH_TOKEN": "a", "GIT_AUTHOR_EMAIL": "b@c", "GITHUB_API_URL": "https://h/api/v3"}
    expected = PublishConfig(token="a", identity=Identity("Bot", "b@c"), api_url="https://h/api/v3")
    assert publish_config_from_env(env) == expected
    for bad in ({"GH_TOKEN": "sec ret"}, {"GITHUB_API_URL": "https://sec@h"}):
        with pytest.raises(DeliveryError) as raised:
            publish_config_from_env(bad)
        assert "sec" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("none", "", "## Summary\n\nS\n## Changes\n\n## Changes\n\n- a\n\n## Provenance\n\nP\n"),
        (
            ".github/PULL_REQUEST_TEMPLATE.md",
            "\ufeff## Summary\r\n<!--\r\n## Changes\r\n-->\r\n### 🔧 Changes:\r\n-\r\n"
            "- [ ] Docs\r\n## Testing\r\n```\r\n# Provenance\r\n```\r\n",
            "## Summary\n\nS\n## Changes\n\n### 🔧 Changes:\n\n- a\n\n- [ ] Docs\n\n"
            "## Testing\n```\n# Provenance\n```\n\n## Provenance\n\nP\n",
        ),
        (
            "docs/pull_request_template.md",
            "Thanks!",
            "## Summary\n\nS\n## Changes\n\nThanks!\n\n## Changes\n\n- a\n\n## Provenance\n\nP\n",
        ),
    ],
)
def test_the_body_follows_the_template(tmp_path, name, template, expected):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(template.encode())
    assert pr_body_for(tmp_path, "S\n## Changes", ["a"], "P") == expected


def test_a_template_that_is_a_link_is_not_read(tmp_path):
    (tmp_path / "private").write_text("secret")
    (tmp_path / "pull_request_template.md").symlink_to("private")
    assert pr_body_for(tmp_path, "S") == "## Summary\n\nS\n"


async def test_publishing_again_after_a_transfer_finds_the_pull_request(source, github, config):
    github.owner = "new-owner"
    workspace = await changed_clone(source)
    first, second = [await publish_branch(workspace, source, "T", "", config) for _ in range(2)]
    assert first["pr_url"] and second["pr_url"] == first["pr_url"]


async def test_a_base_that_origin_has_deleted_gives_way_to_the_default(source, github, config):
    git(source, "switch", "-c", "release/1")
    git(source, "update-ref", "refs/remotes/origin/release/1", "HEAD")
    published = await publish_branch(await changed_clone(source), source, "T", "", config)
    assert "no longer has release/1, so the base is main" in published["detail"]
    assert github.lists["/pulls"][0]["base"] == "main"


async def test_a_login_that_the_server_echoes_stays_out_of_the_error(source, github, config):
    github.git_refusal = f"Refused {{login}} for {TOKEN}"
    with pytest.raises(DeliveryError, match=r"Refused Basic \[token\] for \[token\]"):
        await publish_branch(await changed_clone(source), source, "T", "", config)
