"""Exit codes, and errors in the command's own terms."""

import typer

FAILED, BAD_USAGE, NEEDS_APPROVAL, OVER_BUDGET = 1, 2, 3, 4
INTERRUPTED, BROKEN_PIPE = 130, 141

# The library's remedies name its settings. Here the user has options and variables instead.
_REMEDIES = {
    ", or pass api_key": "",
    ", or set compaction=True": "",
    "api_base": "--api-base",
    "The budget caps cost": "--max-cost needs prices",
    " Give one with get_model(..., cost=ModelCost(...)), or cap total_tokens instead.": "",
    " Give a price with get_model(..., cost=ModelCost(...)), or cap seconds instead.": "",
    "Raise the budget, or start a new run": "Raise --max-cost",
    "Pass token=": "Set CYCLOPS_MCP_TOKEN",
    " Call load() to take up what was saved.": "",
    ", over max_retry_delay_ms": "",
    "max_iterations=": "--max-rounds ",
    "Write the model as": "Write --model",
}


class UsageError(Exception):
    """The arguments or the input cannot work. The message says how to change them."""


def in_command_terms(message: str) -> str:
    for library, command in _REMEDIES.items():
        message = message.replace(library, command)
    return message


def explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, UsageError):
        return str(error), BAD_USAGE
    if isinstance(error, typer.TyperException):
        message = getattr(error, "format_message", error.__str__)().rstrip(".")
        command = getattr(getattr(error, "ctx", None), "command_path", "cyclops")
        return f"{message}. See '{command} --help'.", BAD_USAGE

    from cyclops.core import BudgetExceeded, ConfigurationError, RunAborted
    from cyclops.toolkit import CyclopsError, ToolDefinitionError

    if not isinstance(error, CyclopsError):
        return f"{type(error).__name__}: {error}. Set CYCLOPS_DEBUG=1 for the traceback.", FAILED
    message = in_command_terms(str(error))
    if isinstance(error, RunAborted | BudgetExceeded):
        return message, INTERRUPTED if isinstance(error, RunAborted) else OVER_BUDGET
    is_usage = isinstance(error, ConfigurationError | ToolDefinitionError)
    return message, BAD_USAGE if is_usage else FAILED
