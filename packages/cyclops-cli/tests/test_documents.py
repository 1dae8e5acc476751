import json

import pytest

from support.model_server import calls

SEARCH = calls(("document_search", {"query": "holiday"}))


@pytest.fixture
def wiki(tmp_path):
    (folder := tmp_path / "wiki").mkdir()
    (folder / "leave.md").write_text("# Holiday\x1b[2J\n\nYou get 27 days.")
    return folder


def test_documents_are_added_searched_listed_and_removed(cyclops, wiki):
    (wiki / "bad.pdf").write_text("junk")
    terminal = cyclops.on_terminal("docs", "add", "wiki", "--metadata", "team=hr")
    assert terminal.exit_code() == 1 and b"Adding" in terminal.raw
    assert "wiki/bad.pdf: This PDF is damaged" in terminal.text
    assert "1 added, 1 failed" in terminal.text
    found = cyclops("docs", "search", "holiday", "--where", "team=hr").stdout
    assert found.startswith("wiki/leave.md, Holiday") and "\x1b" not in found
    assert "No passage" in cyclops("docs", "search", "holiday", "--where", "team=it").stderr
    assert json.loads(cyclops("docs", "list", "--json").stdout)[0]["id"] == "wiki/leave.md"
    (wiki / "gone.txt").write_text("Soon gone.")
    cyclops("docs", "add", "wiki")
    (wiki / "gone.txt").unlink()
    assert "1 removed" in cyclops("docs", "add", "wiki", "--delete-missing").stderr
    assert "Nothing was removed" in cyclops("docs", "remove", "wiki", "typo").stderr
    assert "Removed 1 document." in cyclops("docs", "remove", "wiki").stderr


def test_an_answer_names_its_source_and_a_deleted_file_is_forgotten(cyclops, server, wiki):
    server.script(SEARCH, "27 days [1].", SEARCH, "Nobody knows.")
    ran = cyclops("run", "--docs", "wiki", "Holiday?")
    assert ran.stdout == "27 days [1].\n" and "\x1b" not in ran.stderr
    assert "Sources:\n  [1] wiki/leave.md, Holiday" in ran.stderr
    (wiki / "leave.md").unlink()
    (wiki / "new.txt").write_text("Ask about holiday.")
    ran = cyclops("run", "--docs", "wiki", "Holiday?")
    assert "cites nothing. The search's best matches:\n  [1] wiki/new.txt\n" in ran.stderr
    assert "27 days" not in str(server.requests[-1])


def test_a_resumed_run_still_has_its_documents(cyclops, server, wiki):
    send = calls(("send", {"text": "Hi"}))
    server.script(SEARCH, send, SEARCH, "27 days [1].")
    paused = cyclops("run", "--docs", "wiki", "--tools", "mail", "--json", "Holiday?")
    assert paused.returncode == 3
    waiting = json.loads(paused.stdout)
    ran = cyclops("resume", waiting["session"], "--deny", waiting["pending_approvals"][0]["id"])
    assert "[1] wiki/leave.md" in ran.stderr and "27 days" in str(
        server.requests[-1]["messages"][-1]
    )


def test_mistakes_name_the_remedy(cyclops):
    for arguments, advice in [
        (["--collection", "typo"], "cyclops docs add"),
        (["--embed"], "needs --docs"),
    ]:
        ran = cyclops("run", "Holiday?", *arguments)
        assert ran.returncode == 2 and advice in ran.stderr
