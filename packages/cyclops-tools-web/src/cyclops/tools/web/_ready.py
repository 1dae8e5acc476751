"""The tools that the name `web` stands for."""

import os

from cyclops.toolkit import BaseTool, ToolDefinitionError
from cyclops.toolkit._addons import log
from cyclops.tools.web._fetch import web_fetch_tool
from cyclops.tools.web._html_to_markdown import html_to_markdown_tool
from cyclops.tools.web._providers import SERVICES
from cyclops.tools.web._search import web_search_tool


def ready_tools() -> list[BaseTool]:
    """Fetch and HTML conversion, and search with the first provider whose key is set."""
    tools = [web_fetch_tool(extract="markdown"), html_to_markdown_tool()]
    for provider in ("brave", "tavily"):
        variable = SERVICES[provider].key_variable
        if os.environ.get(variable, "").strip():
            try:
                return [web_search_tool(provider=provider), *tools]
            except ToolDefinitionError as error:
                log.warning("Ignored %s: %s", variable, error)
    return tools
