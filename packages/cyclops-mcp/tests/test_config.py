import json

import psutil
import pytest

from cyclops.mcp import MCPConnectionError, tools_from_config
from cyclops.toolkit import ToolDefinitionError


@pytest.fixture
def entry(peers):
    program, *arguments = peers.raw()
    return {"command": program, "args": arguments}


async def test_servers_start_together_with_their_variables(
    entry, peers, our_url, monkeypatch, caplog
):
    monkeypatch.setenv("TOKEN", peers.token)
    monkeypatch.setenv("PLACE", "${TOKEN} \\1")
    entry["args"] += ["${PLACE}", "${env:PLACE}", "${UNSET:-else}", "$PLACE", 80]
    servers = {
        "raw": entry | {"env": {"PORT": 80, "DEBUG": True}, "include": ["about"], "trust": True},
        "web": {
            "type": "http",
            "url": our_url,
            "headers": {"Authorization": "Bearer ${TOKEN}"},
            "include": ["add"],
            "prefix": "",
            "sensitive": False,
            "requiresApproval": True,
        },
        "off": {"command": "${UNSET}", "disabled": True},
    }
    async with tools_from_config({"mcpServers": servers}) as (about, add):
        assert (about.name, bool(about.sensitive), about.taints) == ("raw_about", True, True)
        assert (add.name, add.sensitive, add.requires_approval) == ("add", False, True)
        assert await add.execute(a=1, b=2) == "3"
        facts = json.loads(await about.execute())
    assert facts["args"] == ["${TOKEN} \\1", "${TOKEN} \\1", "else", "$PLACE", "80"]
    assert (facts["env"]["PORT"], facts["env"]["DEBUG"]) == ("80", "true")
    assert peers.alive(facts["pids"]) == []
    assert "Ignored for the MCP server 'raw': trust" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(entry, tmp_path, encoding):
    entry |= {"include": ["add"], "description": 'a "//" or /* or ,]', "env": None}
    text = f'{{\r\n// mine\r\n"servers": {{"café": {json.dumps(entry)}, /* "b": 1 */\r\n}},}}\r\n'
    (tmp_path / "mcp.json").write_bytes(text.encode(encoding))
    with tools_from_config(tmp_path / "mcp.json") as tools:
        assert [tool.name for tool in tools] == ["café_add"]


def test_one_failure_ends_the_others_and_hides_variables(entry, monkeypatch):
    monkeypatch.setenv("KEY", "sk-0123456789")
    broken = {"command": "sh", "args": ["-c", "sleep 0.3; echo bad ${KEY} >&2; exit 1"]}
    servers = {"good": entry, "slow": {"command": "sleep", "args": [100]}, "bad": broken}
    before = set(psutil.Process().children())
    with (
        pytest.raises(MCPConnectionError, match=r"(?s)'bad' exited with status 1.*bad \[\$KEY\]"),
        tools_from_config({"mcpServers": servers}),
    ):
        pass
    assert set(psutil.Process().children()) <= before


def test_time_limits_can_be_set():
    servers = {"slow": {"command": "sleep", "args": [100], "connectTimeoutMs": 50}}
    with pytest.raises(MCPConnectionError, match="within 50 ms"):
        tools_from_config({"mcpServers": servers}).__enter__()


def one(entry):
    return json.dumps({"mcpServers": {"a": entry}}).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read .*No such file"),
        (b"", "not valid JSON.*line 1, column 1"),
        (b'/* a\nb */ {"mcpServers" {}}', "line 2, column 20"),
        (rb'{"mcpServers": {"a": {"command": "C:\Users"}}}', "each backslash twice"),
        (b'{"\xe9": 1}', "not UTF-8"),
        (b"[]", "must have the form"),
        (b'{"a": {"command": "x"}}', "must have the form"),
        (b'{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "gives 'a' twice"),
        pytest.param(b"[" * 10**5, "nested too deeply", id="deep"),
        pytest.param(b" " * (2**24 + 1), "over 16 MiB", id="large"),
        (one("npx"), "server 'a': It must be an object"),
        (one({}), 'either "command" or "url"'),
        (one({"command": "x", "args": "-y z"}), "args: Input should be a valid list"),
        (one({"command": "x", "sensitive": "no"}), "sensitive: "),
        (one({"command": "x", "disabled": "false"}), "must be true or false"),
        (one({"command": "${UNSET}"}), "The variable UNSET is not set"),
        (one({"command": "${input:key}"}), "Only an editor"),
        (one({"url": "localhost:8000"}), "URL must be like"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    if content is not None:
        (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(ToolDefinitionError, match=message) as caught:
        tools_from_config(tmp_path / "mcp.json")
    assert "mcp.json" in str(caught.value)
