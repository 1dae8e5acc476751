"""What keeps a chat open: its commands, its saving, and the model's questions."""

import json
import re

import pytest

from support.model_server import calls, error


@pytest.fixture
def open_chat(cyclops):
    def start(*options, **how):
        terminal = cyclops.on_terminal("chat", *options, **how)
        terminal.wait_for_prompt()
        return terminal

    return start


def ask(chat, line, answer):
    chat.type(f"{line}\r")
    chat.wait_for(answer)
    chat.wait_for_prompt()


def leave(chat):
    chat.type("\x04")
    assert chat.exit_code() == 0


def said(request):
    return [each["content"] for each in request["messages"]]


def test_a_chat_is_saved_and_continued_with_its_options_and_lines(open_chat, server, cyclops):
    server.script("One.", "Elsewhere.", "Two.")
    chat = open_chat("--model", "openai/chosen")
    assert "Saving as the session" in chat.text
    ask(chat, "First", "One.")
    leave(chat)
    (other := cyclops.folder / "other").mkdir()
    cyclops.start("run", "Hi", "--session", "newer", cwd=other, forked=True).communicate()
    chat = open_chat("--continue")
    ask(chat, "\x1b[A again", "Two.")
    assert said(server.requests[-1]) == ["First", "One.", "First again"]
    assert server.requests[-1]["model"] == "chosen"
    assert (cyclops.folder / "data/cyclops/history").stat().st_mode & 0o777 == 0o600


def test_no_save_writes_nothing_and_still_changes_model(open_chat, server, cyclops):
    server.script("One.", "Two.")
    chat = open_chat("--no-save")
    ask(chat, "First", "One.")
    ask(chat, "/fork", "no saved conversation")
    ask(chat, "/model openai/other", "Model: openai/other")
    ask(chat, "Second", "Two.")
    leave(chat)
    assert said(server.requests[-1]) == ["First", "One.", "Second"]
    assert not (cyclops.folder / "data").exists()


def test_commands_show_and_change_the_conversation(open_chat, server, cyclops):
    (cyclops.folder / "my notes.txt").write_text("Buy milk.")
    server.script("One.", "Two.")
    chat = open_chat("--session", "s", "--model", "openai/gpt-4o-mini")
    ask(chat, "/help", "/compact")
    ask(chat, "/tools", "calculator: ")
    ask(chat, "/modle x", "The nearest is /model")
    ask(chat, "/model nonsense", "Write /model PROVIDER/NAME")
    ask(chat, "/file gone", "No such file")
    for keys, completed in [("/fi\t", "you: /file"), (" my\t", "you: /file my notes.txt")]:
        chat.type(keys)
        chat.wait_for(completed)
    ask(chat, "", "goes with your next line")
    ask(chat, "/tmp is full", "One.")
    assert "Buy milk." in json.dumps(server.requests[0])
    assert server.requests[0]["model"] == "gpt-4o-mini"
    assert re.search(r"openai/gpt-4o-mini · 0% of context · \$0\.0000\nyou:$", chat.text)
    ask(chat, "/fork s", "exists already")
    ask(chat, "/fork t", "Continuing in the session t")
    ask(chat, "/model openai/gpt-4o", "Model: openai/gpt-4o\n")
    ask(chat, "Second", "Two.")
    assert server.requests[1]["model"] == "gpt-4o"
    ask(chat, "/cost", "of 128,000 tokens")
    each = [int(count) for count in re.findall(r"^(\d+) tokens", chat.text, re.MULTILINE)]
    assert f"This conversation: {sum(each)} tokens" in chat.text and len(each) == 2
    leave(chat)
    assert "Two." not in cyclops("sessions", "show", "s").stdout
    fork = cyclops("sessions", "show", "t").stdout
    assert "Two." in fork and "untrusted text from: file my notes.txt" in fork


def test_compact_keeps_instructions_whole_and_names_loaded_skills(open_chat, server, cyclops):
    root = cyclops.folder / "project"
    (root / ".agents/skills/tidy").mkdir(parents=True)
    (root / ".agents/skills/tidy/SKILL.md").write_text(
        "---\nname: tidy\ndescription: Tidies.\n---\nSort the imports."
    )
    (root / "a").mkdir()
    for path, text in {"AGENTS.md": "Root rule.", "a/AGENTS.md": "Nested rule.", "a/b": ""}.items():
        (root / path).write_text(text)
    work = calls(("skills", {"name": "tidy"}), ("read_file", {"path": "a/b"}))
    server.script(work, "One.", "The gist.", "Two.")
    chat = open_chat("--workspace", "project")
    ask(chat, "/compact", "nothing to summarise")
    ask(chat, "First", "One.")
    assert "Root rule." not in chat.text
    ask(chat, "/compact", "Summarised.")
    ask(chat, "Second", "Two.")
    request = json.dumps(server.requests[-1]["messages"])
    for text in ("Root rule.", "Nested rule.", "The gist.", "skill tidy was loaded"):
        assert request.count(text) == 1
    assert "Sort the imports." not in request


def test_the_model_asks_and_a_question_outlasts_the_chat(open_chat, server, cyclops):
    question = calls(("ask_user", {"question": "Which port?", "choices": ["80", "443"]}))
    server.script(question, "Noted.", question, question, "Later.")
    chat = open_chat("--session", "s")
    chat.type("Go\r")
    chat.wait_for("The model asks:\n  | Which port?\n  1. 80\n  2. 443\nanswer:")
    ask(chat, "2", "Noted.")
    assert said(server.requests[-1])[-1] == "443"
    chat.type("Again\r")
    chat.wait_until(lambda text: text.endswith("answer:"))
    chat.type("\x03")
    chat.wait_for("Stopped.")
    chat.type("Once more\r")
    chat.wait_until(lambda text: text.count("| Which port?") == 3 and text.endswith("answer:"))
    leave(chat)
    call = re.search(r"--answer (\w+)=TEXT", cyclops("resume", "s").stderr)[1]
    assert cyclops("resume", "s", "--answer", f"{call}=8080").stdout == "Later.\n"
    assert said(server.requests[-1])[-1] == "8080"


def test_a_long_line_of_code_is_left_whole_on_a_narrow_terminal(open_chat, server):
    code = "    total = " + " + ".join(f"value_{number}" for number in range(12))
    server.script(f"- Try:\n  ```\n  {code}\n  ```\n\nEnd.")
    chat = open_chat("--model", "openai/" + "m" * 50, columns=40)
    ask(chat, "Go", "End.")
    assert code.encode() in chat.raw
    assert re.search(r"\n\nm+\.\.\. · 0% · cost unknown\nyou:$", chat.text)


def test_a_window_that_an_overflow_shows_is_announced_and_kept(cyclops, server):
    overflow = "This model's maximum context length is 32000 tokens."
    server.script("One.", error(400, overflow, code="context_length_exceeded"), "Summary.", "Two.")
    cyclops("run", "word " * 9000, "--session", "s")
    shown = cyclops("run", "Again", "--session", "s").stderr
    assert "did not fit" in shown and "Summarising" in shown
    for options, window in (((), "32,000"), (("--context-window", "9000"), "9,000")):
        chat = cyclops.on_terminal("chat", "--session", "s", *options)
        chat.wait_for_prompt()
        chat.type("/cost\r")
        chat.wait_for(f"of {window} tokens")
