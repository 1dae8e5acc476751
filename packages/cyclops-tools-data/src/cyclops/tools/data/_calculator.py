"""The calculator tool."""

from typing import Annotated, Any

from pydantic import Field

from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext
from cyclops.tools.data import _examples
from cyclops.tools.data._expression import evaluate
from cyclops.tools.data._fields import FiniteNumber, at_most


class CalculatorParameters(PackParameters):
    """The arguments of `calculator`."""

    expression: Annotated[str, at_most(500, "characters")]
    variables: Annotated[dict[str, FiniteNumber] | None, at_most(1000, "variables")] = Field(
        default=None, description="Values of names in the expression"
    )


def calculator_tool(*, timeout_ms: float = 5_000) -> BaseTool:
    """`calculator`: arithmetic that keeps whole numbers and decimal fractions exact.

    A decimal result with more digits than a float holds comes as text.
    """

    async def run(arguments: CalculatorParameters, context: ToolContext) -> dict[str, Any]:
        return {"result": evaluate(arguments.expression, arguments.variables or {})}

    return PackTool(
        "calculator",
        "Evaluate an arithmetic expression, such as (2 + 3) * 4, 2^8, sqrt(2), sin(pi / 2) or "
        "5% of 60.",
        CalculatorParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=_examples.CALCULATOR,
    )
