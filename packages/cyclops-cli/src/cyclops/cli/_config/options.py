"""Options that commands share. A new field of `Options` reaches run, chat and resume."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

# A small model tends to pick the first tool that could fit, so the narrower one comes first.
DEFAULT_TOOLS = "stats,calculator,current_time"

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
    typer.Option(
        "--api-base",
        metavar="URL",
        envvar="CYCLOPS_API_BASE",
        help="The model's server, if not the usual one.",
    ),
]
System = Annotated[str | None, typer.Option("--system", metavar="TEXT", help="The system prompt.")]
Tools = Annotated[
    str,
    typer.Option("--tools", metavar="NAMES", help="Tools and packs, with commas. '' for none."),
]
Mcp = Annotated[
    list[Path] | None,
    typer.Option("--mcp", metavar="FILE", help="Add the tools of the MCP servers in this file."),
]
CodeMode = Annotated[
    bool,
    typer.Option("--code-mode", help="The model calls its tools from JavaScript that it writes."),
]
Memory = Annotated[
    str | None,
    typer.Option(
        "--memory",
        metavar="URL",
        envvar="CYCLOPS_MEMORY",
        help="A database in which the agent can remember and search facts.",
    ),
]
Docs = Annotated[
    Path | None,
    typer.Option(
        "--docs",
        metavar="FOLDER",
        exists=True,
        resolve_path=True,
        help="Answer from the PDF, DOCX, HTML, Markdown and text files in this folder.",
    ),
]
Collection = Annotated[
    str | None,
    typer.Option("--collection", metavar="NAME", help="Answer from what 'docs add' has added."),
]
Language = Annotated[
    str | None,
    typer.Option("--language", metavar="CODE", help="Of documents and facts, such as de."),
]
Embed = Annotated[
    bool,
    typer.Option("--embed", help="Find passages by meaning too, with a local English model."),
]
Workspace = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="A folder whose files the agent can search, read, edit, move and delete.",
    ),
]
Disposable = Annotated[
    bool,
    typer.Option("--disposable", help="The workspace is a copy, so writes need no approval."),
]
AllowFile = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-file", metavar="GLOB", help="An ignored dotfile or a key that the agent may read."
    ),
]
Shell = Annotated[
    bool, typer.Option("--shell", help="The agent can run commands, confined to the workspace.")
]
ShellNetwork = Annotated[
    bool, typer.Option("--shell-network", help="A shell with the network. Each command asks.")
]
Readable = Annotated[
    list[Path] | None,
    typer.Option(
        "--readable",
        metavar="PATH",
        exists=True,
        resolve_path=True,
        help="A file or folder outside the workspace that commands and checks may read.",
    ),
]
Check = Annotated[
    list[str] | None,
    typer.Option(
        "--check",
        metavar="CMD",
        help="Must pass; may be repeated. It runs confined to the workspace.",
    ),
]
CheckEnv = Annotated[
    list[str] | None,
    typer.Option("--check-env", metavar="NAME", help="A variable of yours that the check may see."),
]
CheckTimeout = Annotated[
    int,
    typer.Option("--check-timeout", metavar="SECONDS", min=1, help="For one run of the check."),
]
CheckNetwork = Annotated[
    bool, typer.Option("--check-network", help="The check may use the network.")
]
UnconfinedCheck = Annotated[
    bool, typer.Option("--unconfined-check", help="The check runs with your rights.")
]
ContextWindow = Annotated[
    int | None,
    typer.Option(
        "--context-window", metavar="TOKENS", min=1, help="How much the model's server can read."
    ),
]
Taint = Annotated[
    Literal["ask", "block", "track"],
    typer.Option("--taint", help="What becomes of sensitive calls after untrusted text."),
]
MaxCost = Annotated[
    float | None,
    typer.Option("--max-cost", metavar="USD", help="Stop once an answer has cost this much."),
]
MaxRounds = Annotated[
    int, typer.Option("--max-rounds", metavar="N", min=0, help="Tool rounds for one answer.")
]

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
FailOnLimit = Annotated[
    bool,
    typer.Option(
        "--fail-on-limit/--no-fail-on-limit",
        help="Exit with 5 if the answer is empty, or --max-rounds or the token limit ended it.",
    ),
]
Session = Annotated[
    str | None,
    typer.Option("--session", metavar="ID", help="Save the conversation, or continue it."),
]
SessionId = Annotated[str, typer.Argument(metavar="ID", help="The saved conversation.")]
Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        envvar="CYCLOPS_STORE",
        help="sqlite:///FILE or postgresql://... By default, a file in your data folder.",
    ),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What makes the agent. A session saves these as JSON, so none may be an API key."""

    model: Model = None
    api_base: ApiBase = None
    system: System = None
    tools: Tools = DEFAULT_TOOLS
    mcp: Mcp = None
    code_mode: CodeMode = False
    memory: Memory = None
    docs: Docs = None
    collection: Collection = None
    language: Language = None
    embed: Embed = False
    workspace: Workspace = None
    disposable: Disposable = False
    allow_file: AllowFile = None
    shell: Shell = False
    shell_network: ShellNetwork = False
    readable: Readable = None
    check: Check = None
    check_env: CheckEnv = None
    check_timeout: CheckTimeout = 600
    check_network: CheckNetwork = False
    unconfined_check: UnconfinedCheck = False
    context_window: ContextWindow = None
    taint: Taint = "ask"
    max_cost: MaxCost = None
    max_rounds: MaxRounds = 25


def typed_options(context: typer.Context) -> list[str]:
    """The names of the `Options` that were given on the command line."""
    sources = {f.name: context.get_parameter_source(f.name) for f in dataclasses.fields(Options)}
    return [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]


def agent_command(
    command: Callable[..., Coroutine[Any, Any, None]], without: tuple[str, ...] = ()
) -> Callable[..., None]:
    """Makes a command of an async function whose first parameter takes the `Options`."""
    fields = inspect.signature(Options).parameters
    shared = {name: field for name, field in fields.items() if name not in without}
    _, *own = inspect.signature(command).parameters.values()
    wants_context = any(parameter.name == "context" for parameter in own)

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def wrapper(context: typer.Context, **given: Any) -> None:
        import asyncio

        options = Options(**{name: given.pop(name) for name in shared})
        # With no workspace, these are dropped unless they were typed. Otherwise a settings file
        # that has them would make every plain question fail.
        if "workspace" in shared and not options.workspace:
            unused: dict[str, Any] = {"check": None, "shell": False, "shell_network": False}
            for name in typed_options(context):
                unused.pop(name, None)
            options = dataclasses.replace(options, **unused)
        asyncio.run(command(options, **given, **({"context": context} if wants_context else {})))

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [*own, *shared.values(), *([] if wants_context else [context])]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
