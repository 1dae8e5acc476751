"""A server's resources as two tools for the model."""

from typing import Any, Protocol

from cyclops.toolkit import Destinations, Tool
from cyclops.toolkit._addons import Content


class Client(Protocol):
    async def list_resources(self) -> list[dict[str, Any]]: ...

    async def list_resource_templates(self) -> list[dict[str, Any]]: ...

    async def read_resource(self, uri: str) -> list[Content]: ...


class ResourceTool(Tool):
    _client: Client

    @property
    def _owner(self) -> str:
        return "an MCP server's resources"


def resource_tools(client: Client) -> list[ResourceTool]:
    async def list_resources(containing: str = "") -> dict[str, Any]:
        """List the documents and data that this server offers, and the templates of further URIs.

        Args:
            containing: Only those whose URI, name or description has this text.
        """

        def matching(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
            return [
                {key: value for key, value in item.items() if value}
                for item in items
                if containing.casefold() in " ".join(item.values()).casefold()
            ]

        return {
            "templates": matching(await client.list_resource_templates()),
            "resources": matching(await client.list_resources()),
        }

    async def read_resource(uri: str) -> list[Content] | str:
        """Read one of this server's resources.

        Args:
            uri: From the list of resources, from a link in a result, or a template filled in.
        """
        return await client.read_resource(uri) or "The resource is empty."

    async def is_listed(uri: str, context: object) -> bool:
        return any(resource["uri"] == uri for resource in await client.list_resources())

    # A URI that the model composed can carry data to wherever the server fetches it from.
    listed = Destinations("uri", allow=is_listed)
    tools = [
        ResourceTool("list_resources", "", list_resources, taints=True, idempotent=True),
        ResourceTool(
            "read_resource", "", read_resource, taints=True, sensitive=listed, idempotent=True
        ),
    ]
    for tool in tools:
        # The schema of its blocks would be too long for a script's prompt.
        tool._client, tool._result_schema = client, {}
    return tools
