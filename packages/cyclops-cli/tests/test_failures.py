import socket

import pytest

from support.model_server import error


def only_line(done, code):
    assert (done.returncode, done.stdout) == (code, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def test_a_missing_key_names_its_variable(cyclops, server):
    # Should the check ever fail, the proxy keeps the request on this machine.
    env = {"OPENAI_BASE_URL": None, "https_proxy": server.url, "no_proxy": None, "NO_PROXY": None}
    done = cyclops("run", "Hi", "--model", "openai/gpt-4o-mini", env=env)
    assert only_line(done, 1).endswith("Set OPENAI_API_KEY.")


def test_a_dead_server_is_named(cyclops):
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        done = cyclops("run", "Hi", "--api-base", f"http://{address}/v1")
    assert address in only_line(done, 1)


@pytest.mark.parametrize(
    ("status", "warnings", "ending"),
    [
        (404, [], "See api_base. Check the model's name and --api-base."),
        (
            413,
            ["warning: The request did not fit the model. --context-window states its size."],
            "See api_base. Shorten the prompt, or start a new conversation.",
        ),
    ],
)
def test_only_the_remedy_of_an_error_is_reworded(cyclops, server, status, warnings, ending):
    server.script(error(status, "See api_base"))
    done = cyclops("run", "Hi")
    *earlier, line = done.stderr.splitlines()
    assert (done.returncode, done.stdout, earlier) == (1, "", warnings)
    assert line.startswith("error: ") and line.endswith(ending)


def test_a_refusal_is_one_plain_line_without_the_key(cyclops, server):
    server.script(error(401, "Bad key\nsk-very-secret-key \x1b[2J"))
    line = only_line(cyclops("run", "Hi", env={"OPENAI_API_KEY": "sk-very-secret-key"}), 1)
    assert "Bad key" in line
    assert "sk-very-secret-key" not in line
    assert "\x1b" not in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "Hi", "--modle", "x"], "No such option: --modle"),
        (["run", "Hi", "--model"], "'--model' requires an argument"),
        (["walk"], "No such command 'walk'"),
        (["run", " "], "There is no prompt"),
        (["run", "Hi", "--tools", "calculater"], "No tool or pack is named 'calculater'"),
        (["run", "Hi", "--api-base", "localhost"], "--api-base must be a URL"),
        (["run", "Hi", "--model", "local/a/b", "--api-base", "x"], "--model openai/NAME"),
        (["run", "Hi", "--model", "olama/qwen3"], "Write --model PROVIDER/NAME"),
        (["run", "Hi", "--model", ""], "model"),
        (["run", "Hi", "--max-cost", "nan"], "--max-cost takes US dollars above 0"),
        (["run", "Hi", "--max-cost", "1"], "needs prices, but openai/m has no known price."),
        (["run", "Hi", "--taint", "never"], "'ask', 'block', 'track'"),
        (["run", "Hi", "--session", ""], "--session takes a name"),
        (["run", "Hi", "--memory", "facts.db"], "sqlite:///relative.db"),
        (["resume", "lost"], "There is no session 'lost'"),
        (["resume", "s", "--approve", "a", "--deny", "a"], "both approved and denied"),
        (["sessions"], "Missing command"),
        (["chat"], "chat needs a terminal"),
    ],
)
def test_a_bad_argument_is_explained(cyclops, server, arguments, cause):
    assert cause in only_line(cyclops(*arguments), 2)
    assert not server.requests


@pytest.mark.parametrize(
    ("piped", "cause"),
    [
        ("Hi".encode("utf-16-le"), "UTF-16 with no byte order mark (byte 1)"),
        (b"x" * (16 * 2**20 + 1), "over 16 MiB"),
    ],
    ids=["utf-16", "too long"],
)
def test_unusable_piped_input_is_refused(cyclops, piped, cause):
    assert cause in only_line(cyclops("run", "Hi", stdin=piped), 2)
