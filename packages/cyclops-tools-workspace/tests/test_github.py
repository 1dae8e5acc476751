import time
from dataclasses import replace

import pytest

from cyclops.tools.git import (
    DeliveryError,
    clone_to_branch,
    comment_on_pr,
    create_issue,
    list_open_issues,
    pr_feedback,
)
from support.github import TOKEN, GitHubServer, git

ORIGIN = {"full_name": "acme/app"}


def pull_request(branch, repository):
    return {"title": "T", "head": {"ref": branch, "repo": repository}, "base": {"repo": ORIGIN}}


async def test_issues_come_from_every_page_without_pull_requests(source, github, config):
    issues = [
        {"number": n, "title": "t", "body": None, "labels": [n % 2 * "a"]} for n in range(250)
    ]
    github.lists["/issues"] += [*issues, issues[1] | {"pull_request": {}}]
    listed = await list_open_issues(source, config)
    assert listed == [{"number": n, "title": "t", "body": ""} for n in range(250)]
    assert await list_open_issues(source, config, label="a") == listed[1::2]


async def test_feedback_has_comments_reviews_and_line_notes(source, github, config):
    me = {"user": {"login": "reviewer"}}
    github.lists["/pulls"].append(pull_request("b", ORIGIN))
    github.lists["/issues/1/comments"] += [{"user": None, "body": "Hi"}] * 101
    github.lists["/pulls/1/reviews"] += [
        me | {"id": 1, "state": "APPROVED", "body": ""},
        me | {"id": 2, "state": "CHANGES_REQUESTED", "body": "No"},
        me | {"id": 3, "state": "PENDING", "body": "A draft"},
    ]
    note = {"body": "Here", "path": "a.py", "line": None, "original_line": 3}
    github.lists["/pulls/1/comments"].extend(
        me | note | {"pull_request_review_id": n} for n in (2, 3)
    )
    feedback = await pr_feedback(source, 1, config)
    assert (feedback["head_ref_name"], feedback["title"]) == ("b", "T")
    assert feedback["comments"][100:] == [
        {"author": "ghost", "body": "Hi", "path": None, "line": None},
        {"author": "reviewer", "body": "No", "path": None, "line": None},
        {"author": "reviewer", "body": "Here", "path": "a.py", "line": 3},
    ]
    assert await pr_feedback(source, 2, config) is None


async def test_a_long_comment_is_shortened(source, github, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    assert (await comment_on_pr(source, 7, "x" * 70_000))["ok"]
    assert github.lists["/issues/7/comments"][0]["body"].endswith("GitHub's limit.]")


async def test_a_comment_that_cannot_be_made_says_why(source, github, config):
    assert "set GH_TOKEN" in (await comment_on_pr(source, 7, "Hi"))["detail"]
    assert "by its number" in (await comment_on_pr(source, "../1", "Hi", config))["detail"]
    assert github.requests == []


async def test_an_issue_is_created_even_if_its_labels_are_refused(source, github, config):
    await create_issue(source, "One", "Body", config, labels=["bug"])
    github.planned.append((422, {"message": "Bad", "errors": [{"field": "labels"}, "no"]}, {}))
    made = await create_issue(source, "Two", "Body", config, labels=["?"])
    assert made == {"url": f"{github.site}/acme/app/issues/2", "error": None}
    assert [issue.get("labels") for issue in github.lists["/issues"]] == [["bug"], None]
    github.planned.append((410, {"message": "Issues are disabled"}, {}))
    assert "410: Issues are disabled" in (await create_issue(source, "T", "", config))["error"]


async def test_a_short_rate_limit_is_waited_out_and_a_move_followed(tmp_path, github, config):
    github.planned += [(429, {}, {"retry-after": "0"}), (301, {}, {"location": "issues?moved=1"})]
    assert await list_open_issues(tmp_path, replace(config, repository="acme/app")) == []
    assert len(github.requests) == 3


@pytest.mark.parametrize(
    ("status", "content", "headers", "cause"),
    [
        (403, {}, {"x-ratelimit-remaining": "0"}, "Try again in"),
        (403, {"message": "Not accessible"}, {}, "Check the token's permissions"),
        (502, "<html>", {}, "502: Bad Gateway"),
        (200, "<html>", {}, "does not answer as GitHub's API"),
    ],
)
async def test_a_failure_is_never_an_empty_list(
    source, github, config, caplog, status, content, headers, cause
):
    reset = {"x-ratelimit-reset": str(int(time.time()) + 3600)}
    github.planned.append((status, content, headers | reset))
    assert await list_open_issues(source, config) is None
    assert cause in caplog.text


async def test_the_token_does_not_follow_a_page_to_another_server(source, github, config, tmp_path):
    with GitHubServer(tmp_path / "other") as other:
        link = f'<{other.api_url}/repos/acme/app/issues>; rel="next"'
        github.planned.append((200, [], {"link": link}))
        assert (await list_open_issues(source, config), other.requests) == (None, [])


@pytest.mark.parametrize("fork", ["stranger/app", "acme/a-copy", None])
async def test_a_forks_branch_is_never_taken_for_origins(source, github, config, fork):
    git(source, "switch", "-c", "elsewhere")
    github.lists["/pulls"].append(pull_request("main", fork and {"full_name": fork}))
    feedback = await pr_feedback(source, 1, config)
    assert feedback["head_repository"] == fork
    with pytest.raises(DeliveryError, match="fork's branch"):
        await clone_to_branch(source, feedback["head_ref_name"], reuse=True)


async def test_labels_that_github_drops_in_silence_are_named(source, github, config, caplog):
    await create_issue(source, "One", "Body", config, labels=["bug"])
    assert not caplog.text
    github.has_push_access = False
    assert (await create_issue(source, "Two", "Body", config, labels=["bug"]))["url"]
    assert "without the labels bug" in caplog.text
