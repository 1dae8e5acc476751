import pytest

from support.model_server import STALL, Reply, calls, chunk, error, say


@pytest.fixture
def chat(cyclops):
    terminal = cyclops.on_terminal("chat", "--tools", "mail", "--session", "s")
    terminal.wait_for_prompt()
    return terminal


def prompts(server):
    return [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "user"]


def ask(chat, keys, answer):
    chat.type(keys)
    chat.wait_for(answer)
    chat.wait_for_prompt()


def test_markdown_shows_as_it_streams_and_ctrl_c_keeps_the_conversation(chat, server, cyclops):
    pieces = ["Some **bo", "ld** text.\n\n- one\n", "- tw"]
    server.script(Reply([*(chunk(content=piece) for piece in pieces), STALL]), "Again.")
    chat.type("First\r")
    chat.wait_for("you: First\nSome bold text.\n\n • one\n • tw\n")
    assert b"\x1b[1mbold" in chat.raw
    ask(chat, "\x03", "Stopped.")
    ask(chat, "Second\r", "Again.")
    assert prompts(server) == ["First", "Second"]
    assert chat.text.count("Some bold text.") == chat.text.count("• tw") == 1
    chat.type("\x04")
    assert chat.exit_code() == 0
    assert cyclops("sessions", "show", "s").stdout.endswith("user: Second\nassistant: Again.\n")


def test_a_line_typed_during_a_tool_call_steers_the_run(chat, server, cyclops):
    server.script(calls(("wait", {})), "Steered.")
    chat.type("Go\r")
    chat.wait_for("> wait {}")
    chat.type("In French\rhalf a lin")
    chat.wait_for("waiting: In French")
    (cyclops.folder / "go").touch()
    chat.wait_for("< wait Waited.\nyou: In French\nSteered.")
    chat.wait_until(lambda text: text.endswith("you: half a lin"))
    assert (prompts(server), len(server.requests)) == (["Go", "In French"], 2)


def test_a_line_that_a_stopped_run_never_heard_is_given_back(chat, server):
    server.script(calls(("wait", {})), "Heard.")
    chat.type("Go\r")
    chat.wait_for("> wait {}")
    chat.type("Later\r\x03")
    chat.wait_until(lambda text: "Stopped." in text and text.endswith("\nyou: Later"))
    ask(chat, " on\r", "Heard.")
    assert prompts(server) == ["Go", "Later on"]


def test_a_long_answer_is_printed_once_with_nothing_lost(chat, server):
    code = [f"line_{number} = {number}" for number in range(60)]
    text = [
        "Use List<int> and <b>.",
        "",
        "```python",
        *code,
        "```",
        "[1]: http://a.example/",
        "End.",
    ]
    server.script(say(*(f"{line}\n" for line in text)))
    ask(chat, "Go\r", "End.")
    shown = [line.strip() for line in chat.text.splitlines()]
    wanted = [line for line in text if line and "```" not in line]
    assert [line for line in shown if line in wanted] == wanted


def test_markdown_takes_nothing_from_sums_names_and_tables(chat, server):
    literal = ["2*3*4 is 24", "2**3**2 is 512", "(a+b)*(c+d)*(e)", "src/*/a/*.py", "__init__.py"]
    table = f"| a | b |\n|---|---|\n| {'q' * 150} | 2 |"
    wide = "\n".join(cell * 60 for cell in ("|h", "|-", "|Z"))
    server.script("\n\n".join([*literal, table, wide, "*Slanted* and **bold**."]))
    ask(chat, "Go\r", "Slanted and bold.")
    assert [line for line in chat.text.splitlines() if line in literal] == literal
    assert (chat.text.count("q"), chat.text.count("Z")) == (150, 60)


def test_control_characters_never_reach_the_terminal(chat, server):
    hostile = "a\x1b]0;title\x07b\x9b2J &#27;[8m &#12; [link](http://a.example/\x1b)"
    server.script(calls((hostile, {hostile: hostile})), say(*hostile), error(400, hostile))
    ask(chat, "Go\r", "tokens")
    ask(chat, "More\r", "error:")
    assert "a\\x1b]0;title\\x07b\\x9b2J" in chat.text
    for sequence in ("\x1b]", "\x07", "\x9b", "\x1b[8m", "\x0c"):
        assert sequence.encode() not in chat.raw


def test_a_failure_leaves_the_chat_open_and_reset_starts_afresh(chat, server):
    server.script(error(400, "No good"), calls(("wait", {})), "Fresh.")
    ask(chat, "One\r", "No good")
    chat.type("Two\r")
    chat.wait_for("> wait {}")
    ask(chat, "/reset\r", "The conversation starts afresh.")
    ask(chat, "\x1b[200~pasted\rlines\x1b[201~\r", "Fresh.")
    assert prompts(server) == ["pasted\nlines"]


def test_approval_is_asked_and_leaving_refuses(chat, server, cyclops):
    server.script(calls(("inbox", {})), *(calls(("send", {"text": t})) for t in ("one", "two")))
    chat.type("Go\r")
    chat.wait_for('untrusted text from inbox.\n  text: "one"\nRun send?')
    chat.type("y\r")
    chat.wait_for('  text: "two"\nRun send?')
    chat.type("\x04")
    assert (chat.exit_code(), cyclops.sent) == (0, ["one"])


def test_a_half_typed_line_is_no_answer_to_an_approval_and_comes_back(chat, server, cyclops):
    server.script(calls(("inbox", {}), ("wait", {})), calls(("send", {"text": "one"})), "Unsent.")
    chat.type("Go\r")
    chat.wait_for("> wait {}")
    chat.type("yes")
    chat.wait_for("steer: yes")
    (cyclops.folder / "go").touch()
    chat.wait_for("Run send?")
    chat.type("\r")
    chat.wait_for("Unsent.")
    assert cyclops.sent == []
    chat.wait_until(lambda text: text.endswith("you: yes"))
