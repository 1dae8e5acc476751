import json

from support.model_server import calls


def test_a_script_shows_its_calls_pauses_and_goes_on_in_another_process(cyclops, server):
    script = """await tools.send({text: "First"}); await tools.inbox()
        await tools.send({text: "Second"}); return "both sent" """
    server.script(
        calls(("run_code", {"code": script})), lambda sent: sent["messages"][-1]["content"]
    )
    paused = cyclops("run", "Go", "--tools", "mail", "--code-mode", "--json")
    assert '\n  > send {"text": "First"}\n' in paused.stderr
    assert "run_code" in str(server.requests[0]["tools"]) and cyclops.sent == ["First"]
    pause = json.loads(paused.stdout)
    (call,) = pause["pending_approvals"]
    assert (call["name"], call["arguments"]) == ("send", {"text": "Second"})
    done = cyclops("resume", pause["session"], "--approve", call["id"])
    assert (done.stdout, cyclops.sent) == ("both sent\n", ["First", "Second"])
