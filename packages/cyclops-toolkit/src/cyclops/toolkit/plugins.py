"""Groups of tools that other packages offer through the `cyclops.toolkits` entry point."""

import inspect

from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit._runtime.log import log
from cyclops.toolkit.registry import ToolRegistry
from cyclops.toolkit.tool import BaseTool


class Toolkit:
    """A group of tools: subclass it, and set tools as attributes or put `@tool` on methods."""

    def get_tools(self) -> list[BaseTool]:
        """The public attributes that are tools, in the order of their names."""
        return [
            getattr(self, name)
            for name in dir(self)
            if not name.startswith("_")
            and isinstance(inspect.getattr_static(self, name, None), BaseTool)
        ]


class PluginManager:
    """Collects toolkits and puts their tools in a registry."""

    def __init__(self, registry: ToolRegistry | None = None) -> None:
        self.registry = ToolRegistry() if registry is None else registry
        self._plugins: dict[str, Toolkit] = {}

    def register(self, plugin: Toolkit, name: str | None = None) -> None:
        """Add a toolkit, by default under the name of its class."""
        if not isinstance(plugin, Toolkit):
            raise ToolDefinitionError(f"A plugin must be a Toolkit instance, not {plugin!r}.")
        self._plugins[name or type(plugin).__name__] = plugin

    def load_plugins(self) -> None:
        """Add every installed toolkit, class or instance. A broken one is logged and skipped."""
        from importlib.metadata import entry_points

        for entry in entry_points(group="cyclops.toolkits"):
            try:
                loaded = entry.load()
                self.register(loaded() if isinstance(loaded, type) else loaded, entry.name)
            except (Exception, SystemExit) as error:
                log.warning("Skipped plugin %r (%s): %r", entry.name, entry.value, error)

    def register_tools(self) -> None:
        """Put the tools of all toolkits in the registry."""
        for name, plugin in self._plugins.items():
            try:
                for tool in plugin.get_tools():
                    self.registry.register(tool)
            except Exception as error:
                log.warning("Skipped the tools of plugin %r: %r", name, error)

    def get_plugin_names(self) -> list[str]:
        """The names of the toolkits added so far."""
        return list(self._plugins)
