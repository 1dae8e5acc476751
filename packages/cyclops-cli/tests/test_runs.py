import json
import signal

from support.model_server import calls

APP = """
from cyclops import Agent, tool

@tool(requires_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."

agents = {"clerk": lambda session: Agent("openai/m", [pay], session=session)}
"""


def test_a_run_is_submitted_watched_approved_and_aborted(cyclops, server):
    (cyclops.folder / "app.py").write_text(APP)
    server.script(calls(("pay", {"amount": 9})), "It is paid.", calls(("pay", {"amount": 1})))
    worker = cyclops.start("runs", "work", "app:agents")
    assert worker.stdout.readline() == b"Working on the runs of app:agents.\n"
    assert cyclops("runs", "submit", "c", "Pay.", "--id", "r", "--data", "[1]").stdout == "r\n"

    paused = cyclops("runs", "watch", "c", "--json")
    call = json.loads(paused.stdout.splitlines()[-2])["call"]["id"]
    assert paused.returncode == 3 and f"(call {call})" in cyclops("runs", "watch", "c").stderr
    edited = cyclops("runs", "approve", "c", call, "--edit", '{"amount": 4}')
    assert edited.returncode == 0 and "the call waits again" in edited.stderr
    done = cyclops("runs", "watch", "c")
    assert (done.returncode, done.stdout) == (0, "It is paid.\n") and "Paid 4." in done.stderr

    cyclops("runs", "submit", "c", "More.")
    assert cyclops("runs", "watch", "c").returncode == 3
    cyclops("runs", "abort", "c")
    assert "aborted" in cyclops("runs", "watch", "c").stderr
    listed = json.loads(cyclops("runs", "list", "--json").stdout)
    assert [(run["status"], run["data"]) for run in listed] == [("aborted", [1]), ("done", [1])]
    assert cyclops("runs", "list", "--status", "done").stdout.endswith("done     c  r  clerk\n")

    for arguments, cause in [
        (("submit", "c", "Hi", "--agent", "clark"), "no agent 'clark'"),
        (("submit", "c", "Hi", "--data", "{"), "--data takes JSON"),
        (("approve", "c", call), "already answered"),
        (("abort", "nowhere"), "has no runs"),
        (("list", "--store", "sqlite:///typo.db"), "no store at"),
    ]:
        refused = cyclops("runs", *arguments)
        assert refused.returncode == 2 and cause in refused.stderr
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
