"""Finding tools by name among the installed packs and plugins."""

from collections.abc import Iterator

from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit._runtime.log import log
from cyclops.toolkit.plugins import PluginManager
from cyclops.toolkit.tool import BaseTool


def installed_groups(first: str = "") -> Iterator[tuple[str, list[BaseTool]]]:
    """Each pack's, then each plugin's, name and tools. A pack is imported only when reached.

    A `cyclops.packs` entry point names a function that returns the pack's ready tools.
    """
    from importlib.metadata import entry_points

    packs = sorted(entry_points(group="cyclops.packs"), key=lambda e: (e.name != first, e.name))
    for entry in packs:
        try:
            tools = list(entry.load()())
        except Exception as error:
            log.warning("Skipped tool pack %r: %r", entry.name, error)
            continue
        yield entry.name, tools
    manager = PluginManager()
    manager.load_plugins()
    for name, plugin in manager._plugins.items():
        alone = PluginManager()
        alone.register(plugin, name)
        alone.register_tools()
        yield name, list(alone.registry._tools.values())


def find_tools(name: str) -> list[BaseTool]:
    """The installed tool of that name, or all tools of the pack or plugin of that name."""
    known: list[str] = []
    for group, tools in installed_groups(first=name):
        if found := [tool for tool in tools if tool.name == name]:
            return found
        if group == name:
            return tools
        known.append(f"{group} ({', '.join(tool.name for tool in tools)})")
    installed = "; ".join(known) or "none. Install a pack such as cyclops-tools-data"
    raise ToolDefinitionError(f"No tool or pack is named {name!r}. Installed: {installed}.")
