"""Exit codes, and errors in the CLI's own terms."""

import typer

FAILED, BAD_USAGE, NEEDS_APPROVAL, OVER_BUDGET, INCOMPLETE = 1, 2, 3, 4, 5
INTERRUPTED, BROKEN_PIPE = 130, 141

# A library error can end in a remedy that names a Python setting. A user of the CLI has options
# and variables instead, so each remedy is reworded here, by the name that the error gives it.
_REMEDIES = {
    "api_key": ".",
    "budget": " Raise --max-cost.",
    "load": "",
    "max_retry_delay_ms": ".",
    "mcp_token": " Set CYCLOPS_MCP_TOKEN.",
    "model_and_url": " Check the model's name and --api-base.",
    "provider": " Write --model PROVIDER/NAME, such as openai/gpt-5.4-mini or ollama/qwen3.",
    "server": " Check that the server is up and --api-base is right.",
    "task": ' Give one, as in: cyclops fix "Make test_login pass"',
    "withheld_key": " To send it there, put the address in {variable}.",
    "url": "--api-base must be a URL such as http://localhost:8000/v1.",
}


class UsageError(Exception):
    """The arguments or the input cannot work. The message says how to change them."""


def exit_if_incomplete(stop_reason: str | None) -> None:
    """Exit with `INCOMPLETE` unless the run ended normally. The caller has printed the warning."""
    if stop_reason != "stop":
        raise typer.Exit(INCOMPLETE)


def in_cli_terms(error: BaseException) -> str:
    """The error's message, with its remedy in the CLI's wording."""
    message, remedy = str(error), getattr(error, "remedy", None)
    if not remedy or not message.endswith(remedy["text"]):
        return message
    if remedy["name"] == "price":  # This error's cause names a Python setting too.
        return f"--max-cost needs prices, but {remedy['problem']}."
    if (wording := _REMEDIES.get(remedy["name"])) is None:
        return message
    return message.removesuffix(remedy["text"]) + wording.format_map(remedy)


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
    message = in_cli_terms(error)
    if isinstance(error, RunAborted | BudgetExceeded):
        return message, INTERRUPTED if isinstance(error, RunAborted) else OVER_BUDGET
    is_usage = isinstance(error, ConfigurationError | ToolDefinitionError)
    return message, BAD_USAGE if is_usage else FAILED
