import json
import sqlite3
from contextlib import closing

from support.model_server import calls


def test_replay_counts_differences_and_goes_on_past_a_damaged_session(cyclops, server):
    store = "--store", "sqlite:///s.db"
    server.script(calls(("inbox", {})), calls(("send", {"text": "Hi"})), "Sent.", "Hello.", "Bye.")
    for id in ("mail", "chat", "torn"):
        cyclops("run", "Go", "--session", id, "--tools", "mail", "--taint", "track", *store)
    with closing(sqlite3.connect(cyclops.folder / "s.db")) as database, database:
        database.execute("UPDATE cyclops_entries SET entry = '{' WHERE entry LIKE '%Bye.%'")

    done = cyclops("sessions", "replay", "--tools", "mail", *store)
    heading, row, torn = done.stdout.splitlines()
    assert heading == "1 of 2 conversations would have waited for approval, 1 of them at send"
    assert "such as mail: it is sensitive" in row and torn.startswith(
        "Could not replay torn: The session is damaged at entry 1"
    )
    assert (done.returncode, done.stderr, cyclops.sent) == (0, "", ["Hi"])

    (cyclops.folder / "shop.py").write_text(
        "from cyclops import Agent, AgentConfig\n"
        "def make(session): return Agent(AgentConfig(model='openai/m'), session=session)"
    )
    options = "shop:make", "--json", "--fail-on-difference", *store
    failed = cyclops("sessions", "replay", "--prefix", "ma", *options)
    (differing,) = json.loads(failed.stdout)["differing"]
    assert [each["kind"] for each in differing["differences"]] == ["missing_tool"] * 2
    passed = cyclops("sessions", "replay", "--session", "chat", *options)
    assert (failed.returncode, passed.returncode, len(server.requests)) == (1, 0, 5)
