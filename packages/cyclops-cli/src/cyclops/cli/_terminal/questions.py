"""The model's questions to the user, and other calls that take an answer from outside."""

from cyclops.cli._terminal.approval import describe_call
from cyclops.cli._terminal.forms import ReadLine, fill_in
from cyclops.cli._terminal.output import escape_unprintable
from cyclops.core import Answer, Deny, PendingApproval
from cyclops.toolkit import tool


@tool(name="ask_user", external=True)
def ASK_USER(question: str, choices: list[str] | None = None) -> None:
    """Ask the user something that only they know or can decide, and wait for the answer.

    Args:
        question: One clear question.
        choices: Likely answers. The user may give another.
    """


def is_mcp_form(call: PendingApproval) -> bool:
    """Whether it is an MCP server's question."""
    return {"server", "message"} <= call.arguments.keys()


async def answer(call: PendingApproval, read_line: ReadLine) -> Answer | Deny:
    if is_mcp_form(call):
        fields = await fill_in(call.arguments, read_line)
        return Deny() if fields is None else Answer(fields)
    lines, choices = describe_call(call), list[str]()
    if call.name == ASK_USER.name:
        choices = call.arguments.get("choices") or []
        lines = ["The model asks:"]
        lines += [f"  | {line}" for line in str(call.arguments.get("question")).split("\n")]
        lines += [f"  {number}. {choice}" for number, choice in enumerate(choices, 1)]
    try:
        typed = (await read_line(list(map(escape_unprintable, lines)), "answer: ")).strip()
    except EOFError:
        typed = ""
    if not typed:
        return Deny("The user gave no answer.")
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    return Answer(typed if typed in choices else numbered.get(typed, typed))
