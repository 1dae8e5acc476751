import json
import re
import signal

import pytest

from support.model_server import STALL, Reply, calls, chunk, error, say

HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\x08e"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def offered(server):
    return [tool["function"]["name"] for tool in server.requests[-1].get("tools", [])]


def test_the_answer_goes_to_stdout_and_the_rest_to_stderr(cyclops, server):
    server.script(calls(("calculator", {"expression": "6 * 7"})), say("It is ", "42."))
    done = cyclops("run", "What is 6 * 7?", "--model", "openai/gpt-4o-mini", forked=False)
    assert (done.returncode, done.stdout) == (0, "It is 42.\n")
    assert done.stderr.splitlines() == [
        '> calculator {"expression": "6 * 7"}',
        '< calculator {"result": 42}',
        "20 tokens (14 in, 6 out), $0.000006",
    ]
    assert offered(server) == ["stats", "calculator", "current_time", "read_result"]


def test_options_reach_the_request(cyclops, server):
    server.script("Yes.")
    options = ("--api-base", server.url, "--system", "Be brief.", "--tools", "stats, stats,")
    done = cyclops("run", "two", "words", *options, env={"OPENAI_BASE_URL": None})
    assert "cost unknown" in done.stderr
    assert server.requests[0]["model"] == "m"
    assert [each["content"] for each in server.requests[0]["messages"]] == [
        "Be brief.",
        "two words",
    ]
    assert offered(server) == ["stats", "read_result"]


def test_a_pack_gives_its_tools_once_and_an_empty_list_none(cyclops, server):
    server.script("One.", "Two.")
    cyclops("run", "Hi", "--tools", "stats,data")
    assert {"calculator", "current_time"} < set(offered(server))
    assert offered(server).count("stats") == 1
    assert cyclops("run", "Hi", "--tools", "").stdout == "Two.\n"
    assert offered(server) == []


@pytest.mark.parametrize(
    ("words", "piped", "prompt"),
    [
        (["Sum up."], b"caf\xc3\xa9\nbar\n", "Sum up.\n\ncafé\nbar"),
        (["Sum up."], b"\xef\xbb\xbfcaf\xc3\xa9\r\nbar\r\n", "Sum up.\n\ncafé\nbar"),
        ([], b"Only this.\n", "Only this."),
    ],
)
def test_piped_input_joins_the_prompt(cyclops, server, words, piped, prompt):
    server.script("Done.")
    assert cyclops("run", *words, stdin=piped).stdout == "Done.\n"
    assert server.requests[0]["messages"][-1]["content"] == prompt


def test_json_is_one_response_and_loses_nothing(cyclops, server):
    server.script(calls(("calculator", {"expression": "6 * 7"}), text="Wait."), HOSTILE)
    done = cyclops("run", "What is 6 * 7?", "--json")
    response = json.loads(done.stdout)
    assert not CONTROL.search(done.stdout)
    assert (response["content"], response["tokens_used"]) == (HOSTILE, 20)
    assert response["tool_calls"][0]["result"] == {"result": 42}


def test_control_characters_never_reach_the_terminal(cyclops, server):
    server.script(calls((HOSTILE, {}), ("current_time", {"timezone": HOSTILE})), say(*HOSTILE))
    done = cyclops("run", "Hi")
    assert done.stdout == "a\\x1b]0;title\\x07b\\x9b2Jcd\\x08e\n"
    assert "< current_time failed:" in done.stderr
    assert not CONTROL.search(done.stderr)


def test_an_answer_that_was_cut_off_is_flagged(cyclops, server):
    server.script(say("Once upon", finish="length"))
    assert "warning: The answer was cut off" in cyclops("run", "Hi").stderr


def test_an_empty_answer_is_flagged(cyclops, server):
    server.script(say(""), say(""))
    done = cyclops("run", "Hi")
    assert done.returncode == 5 and "warning: The model's answer is empty." in done.stderr


def test_a_long_wait_to_retry_is_announced_without_the_key(cyclops, server):
    server.script(error(429, "Slow down, sk-very-secret-key", {"retry-after": "2"}), "Done.")
    done = cyclops("run", "Hi", env={"OPENAI_API_KEY": "sk-very-secret-key"})
    assert done.stdout == "Done.\n"
    assert re.match(r"warning: Retrying in 2.0 s: .*Slow down", done.stderr)
    assert "sk-very-secret-key" not in done.stderr


def test_a_failed_run_shows_what_it_spent(cyclops, server):
    server.script(calls(("current_time", {})), error(400, "No good"))
    spent, failure = cyclops("run", "Hi", "--model", "openai/gpt-4o-mini").stderr.splitlines()[2:]
    assert spent == "So far: 10 tokens (7 in, 3 out), $0.000003"
    assert "No good" in failure


def test_text_streams_and_ctrl_c_stops_a_stalled_model(cyclops, server):
    server.script(Reply([chunk(content="So far"), STALL]))
    process = cyclops.start("run", "Hi")
    process.stdin.close()
    assert process.stdout.read(6) == b"So far"
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert (process.stdout.read(), process.stderr.read()) == (b"\n", b"Interrupted.\n")


def test_a_reader_that_leaves_ends_the_run_quietly(cyclops, server):
    server.script(Reply([chunk(content="So far"), STALL]))
    process = cyclops.start("run", "Hi")
    process.stdout.close()
    process.stdin.close()
    assert (process.wait(30), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ([calls(("current_time", {})), "So far."], 5),
        ([say("So far.", finish="length")], 5),
        (["So far."], 0),
    ],
)
def test_the_exit_code_tells_a_script_that_the_answer_is_not_whole(cyclops, server, script, code):
    server.script(*script, *script)
    done = cyclops("run", "Hi", "--max-rounds", "1")
    assert (done.returncode, done.stdout) == (code, "So far.\n")
    assert cyclops("run", "Hi", "--max-rounds", "1", "--no-fail-on-limit").returncode == 0


def test_files_are_attached_and_taint(cyclops, server):
    (cyclops.folder / "notes.txt").write_bytes("café\r\n".encode("utf-16"))
    (cyclops.folder / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    server.script(calls(("send", {"text": "hi"})))
    done = cyclops("run", "Go", "--file", "notes.txt", "--file", "dot.png", "--tools", "mail")
    prompt, notes, image = server.requests[0]["messages"][-1]["content"]
    assert (prompt["text"], "café" in notes["text"]) == ("Go", True)
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert (done.returncode, cyclops.sent) == (3, [])
    assert "file notes.txt" in done.stderr


@pytest.mark.parametrize(
    ("name", "problem"), [("gone.pdf", "No such file"), (".", "directory"), ("a.zip", "a.zip")]
)
def test_a_file_that_cannot_be_sent_is_bad_usage(cyclops, server, name, problem):
    (cyclops.folder / "a.zip").write_bytes(b"PK\3\4\0\0\xff")
    done = cyclops("run", "Hi", "--file", name)
    assert (done.returncode, problem in done.stderr, server.requests) == (2, True, [])


@pytest.mark.parametrize(("data", "text"), [(b"caf\xe9", r"caf\xe9"), ("é".encode("utf-16"), "é")])
def test_piped_input_need_not_be_utf8(cyclops, server, data, text):
    server.script("Done.")
    done = cyclops("run", stdin=data)
    assert server.requests[0]["messages"][-1]["content"] == text
    assert ("not UTF-8" in done.stderr) == (text != "é")
