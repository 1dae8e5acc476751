"""The one place where options become an agent."""

import re
from collections.abc import Sequence

from cyclops.cli._failures import UsageError
from cyclops.cli._options import DEMO_MODEL
from cyclops.cli._terminal import note
from cyclops.core import Agent, AgentConfig
from cyclops.toolkit import BaseTool
from cyclops.toolkit._catalog import find_tools


def agent_from(
    *, model: str | None, api_base: str | None, system: str | None, tools: Sequence[BaseTool]
) -> Agent:
    return Agent(_config_from(model, api_base, system), tools)


def _config_from(model: str | None, api_base: str | None, system: str | None) -> AgentConfig:
    if api_base and (model or DEMO_MODEL).strip().startswith("local/"):
        raise UsageError("--api-base needs the name of that server's model: --model openai/NAME.")
    config = AgentConfig(
        model=DEMO_MODEL if model is None else model,
        api_base=api_base,
        system_prompt=system,
        taint_policy="ask",
    )
    if model is None:
        config.temperature = 0
        note(
            "Using SmolLM2-360M, a small demonstration model that makes mistakes. Pick a real one "
            "with --model or CYCLOPS_MODEL, such as openai/gpt-5.4-mini or ollama/qwen3."
        )
    return config


def tools_from(names: str) -> list[BaseTool]:
    """A tool that is named twice, or by itself and by its pack, is given once."""
    found = {
        (tool.name, tool._owner): tool
        for name in re.findall(r"[^,\s]+", names)
        for tool in find_tools(name)
    }
    return list(found.values())
