import pytest

from cyclops.tools.data import calculator_tool, stats_tool


@pytest.mark.parametrize("tool", [calculator_tool(), stats_tool()], ids=lambda tool: tool.name)
async def test_worked_examples_show_what_the_tool_really_returns(tool):
    assert tool.examples
    for example in tool.examples:
        assert await tool.execute(**example.arguments) == pytest.approx(example.result)
