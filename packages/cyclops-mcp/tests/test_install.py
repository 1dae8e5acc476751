"""Fresh installs, resolved without the workspace's lock file or its date."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def install(folder, packages, *options):
    def uv(*arguments):
        subprocess.run(
            [ROOT / "scripts/uv", *arguments, "-q", "--no-config"], check=True, cwd=folder
        )

    uv("venv", "--python", sys.executable, "env")
    sources = [ROOT / "packages" / f"cyclops-{name}" for name in packages]
    uv("pip", "install", "--python", "env", "--no-sources", *options, *sources)
    return folder / "env/bin/python"


def test_a_round_trip_with_the_newest_sdk_and_without_core(tmp_path, peers):
    program = """if True:
        import importlib.metadata, importlib.util, sys
        from cyclops.mcp import MCPBridge
        assert not importlib.util.find_spec("cyclops.core")
        assert "mcp>=2.4,<3" in importlib.metadata.requires("cyclops-mcp")
        with MCPBridge() as bridge:
            client = bridge.connect("ours", [sys.executable, sys.argv[1]])
            print(bridge.call_tool(client, "add", {"a": 1, "b": 2}))
    """
    python = install(tmp_path, ["toolkit", "mcp"])
    assert subprocess.check_output([python, "-c", program, peers.ours[1]]) == b"3\n"


def test_without_the_package_its_names_say_what_to_install(tmp_path):
    python = install(tmp_path, ["toolkit", "core"], "--no-deps")
    program = "import cyclops; print(*cyclops.__all__); from cyclops import MCPClient"
    done = subprocess.run([python, "-c", program], capture_output=True, text=True)
    assert "MCP" not in done.stdout
    assert "Agent" in done.stdout
    assert done.stderr.endswith("MCPClient needs the cyclops-mcp package. Install it.\n")
