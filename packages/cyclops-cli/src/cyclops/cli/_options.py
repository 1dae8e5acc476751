"""Options that commands share."""

from typing import Annotated

import typer

DEMO_MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_TOOLS = "calculator,current_time,stats"

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        envvar="CYCLOPS_MODEL",
        help="Such as openai/gpt-5.4-mini or ollama/qwen3. By default, a small local model.",
    ),
]
ApiBase = Annotated[
    str | None,
    typer.Option("--api-base", metavar="URL", help="The model's server, if not the usual one."),
]
System = Annotated[str | None, typer.Option("--system", metavar="TEXT", help="The system prompt.")]
Tools = Annotated[
    str,
    typer.Option("--tools", metavar="NAMES", help="Tools and packs, with commas. '' for none."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
