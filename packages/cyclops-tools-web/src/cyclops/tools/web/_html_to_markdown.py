"""The `html_to_markdown` tool."""

from urllib.parse import urlsplit

from pydantic import Field, field_validator

from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext, ToolError
from cyclops.toolkit._addons import clean_text, require_positive
from cyclops.tools.web._converter import Mode, convert_html
from cyclops.tools.web._guard import MAX_URL_CHARS


class HtmlToMarkdownParameters(PackParameters):
    """The arguments of `html_to_markdown`."""

    html: str = Field(description="A page or a fragment.")
    mode: Mode = "markdown"
    base_url: str | None = Field(
        None, max_length=MAX_URL_CHARS, description="The URL that relative links start from."
    )

    @field_validator("base_url")
    @classmethod
    def _whole_url(cls, url: str | None) -> str | None:
        url = (url or "").strip()
        if url and not urlsplit(url).scheme:
            raise ValueError("give a whole URL, such as https://example.com/page")
        return url or None


def html_to_markdown_tool(
    *, max_input_bytes: int = 5 * 1024 * 1024, timeout_ms: float = 10_000
) -> BaseTool:
    """A tool that converts HTML faithfully, with its tables, lists, code and links."""
    require_positive(max_input_bytes=max_input_bytes)

    async def run(arguments: HtmlToMarkdownParameters, context: ToolContext) -> dict[str, str]:
        html = arguments.html
        if len(html) > max_input_bytes or len(html.encode(errors="replace")) > max_input_bytes:
            raise ToolError(
                f"The HTML is over the limit of {max_input_bytes:,} bytes. Convert it in parts."
            )
        return {"content": await convert_html(clean_text(html), arguments.mode, arguments.base_url)}

    return PackTool(
        "html_to_markdown",
        "Convert HTML to Markdown or plain text.",
        HtmlToMarkdownParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
    )
