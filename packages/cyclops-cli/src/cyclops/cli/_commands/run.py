"""cyclops run"""

from typing import Annotated

import typer

from cyclops.cli import _options as options
from cyclops.cli._prompt import read_prompt

_Prompt = Annotated[
    list[str] | None,
    typer.Argument(metavar="PROMPT", help="What to ask. Piped input is added after it."),
]


def run(
    prompt: _Prompt = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    system: options.System = None,
    tools: options.Tools = options.DEFAULT_TOOLS,
    json: options.Json = False,
) -> None:
    """Answer one prompt, using tools."""
    from cyclops.cli._agents import agent_from, tools_from
    from cyclops.cli._view import View, show_json, show_totals

    chosen, text = tools_from(tools), read_prompt(prompt or [])
    agent = agent_from(model=model, api_base=api_base, system=system, tools=chosen)
    response = View(streams_text=not json).follow(agent, text)
    if json:
        show_json(response)
    show_totals(response)
