import subprocess
import sys

import pytest

from cyclops.toolkit import PluginManager, ToolRegistry, tool

PLUGINS = """
from cyclops.toolkit import Toolkit, tool

class Maths(Toolkit):
    factor = 2

    @tool
    def double(self, n: int):
        return n * self.factor

class Words(Toolkit):
    shout = tool(lambda text: text.upper(), name="shout")

words = Words()
"""


async def test_the_registry_holds_runs_and_removes_tools():
    registry = ToolRegistry()
    tool(lambda tool_name: tool_name, name="echo", registry=registry)
    registry.register_function("one", "One.", lambda: 1)
    assert registry.list_tools() == list(registry.get_definitions()) == ["echo", "one"]
    assert await registry.execute_tool("echo", tool_name="x") == "x"
    assert await registry.execute_tool(tool_name="one") == 1
    assert (registry.remove_tool("one"), registry.remove_tool("one")) == (True, False)
    registry.clear()
    with pytest.raises(ValueError, match="'echo' not found"):
        await registry.execute_tool("echo")


async def test_entry_points_may_name_classes_or_instances_and_broken_ones_are_skipped(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "sample_plugins.py").write_text(PLUGINS)
    info = tmp_path / "sample-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sample\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[cyclops.toolkits]\nbroken = absent:Kit\n"
        "maths = sample_plugins:Maths\nwords = sample_plugins:words\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    manager = PluginManager()
    manager.load_plugins()
    manager.register_tools()
    assert manager.get_plugin_names() == ["maths", "words"] and "broken" in caplog.text
    assert await manager.registry.execute_tool("double", n=4) == 8


def test_tool_is_the_decorator_whichever_is_imported_first():
    code = (
        "from cyclops.toolkit.tool import Tool; from cyclops.toolkit import tool; "
        "assert type(tool(len)) is Tool"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
