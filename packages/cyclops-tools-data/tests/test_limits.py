"""Each tool on large and lopsided input, in a process whose memory and CPU time are capped."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems ignore the cap")

PROGRAM = """
import asyncio, json, resource, sys
from cyclops.toolkit import ToolError
from cyclops.tools.data import *

resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
raised = {"max_rows": 10_000, "max_input_bytes": 50 * 2**20} if sys.argv[1] == "csv_parse" else {}
tool = globals()[sys.argv[1] + "_tool"](timeout_ms=120_000, **raised)
try:
    print(json.dumps(asyncio.run(tool.execute(**eval(f"dict({sys.argv[2]})")))))
except ToolError as error:
    print(error)
"""
LONG_HEADERS = r"','.join(f'c{i}'.ljust(130_000, 'x') for i in range(100)) + '\n1,2' * 10_000"
MANY_HEADERS = r"','.join(f'c{i}' for i in range(16_000)) + '\n' + '1,2\n' * 1000"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("csv_parse", f"csv={LONG_HEADERS}, limit=10_000", "Only 1 row(s) are given"),
        ("csv_parse", f"csv={MANY_HEADERS}, limit=1000, delimiter=','", "Only 62 row(s) are given"),
        ("csv_parse", r"csv='a\nb' + ',' * 10**6, has_header=False", "over the limit of 16,384"),
        ("csv_parse", r"csv='a,b\n' + '1,2\n' * 100 + '1\n' * 500_000", "and 499,990 more"),
        ("json_transform", "data=[{'a': 1, 'b': 2}] * 100_000, pick=['b']", '[{"b": 2}, {'),
        ("stats", "values=[10.0 ** (i % 600 - 300) for i in range(100_000)]", '"count": 100000'),
        ("text_extract", "text='ab ' * 33_000, pattern='(?=(.*))', flags='g'", "over 8 MiB"),
        ("calculator", "expression='+'.join(['9^999/7^999'] * 40) + '>1'", "true"),
        ("current_time", "timezone='a/' * 50", "Unknown timezone"),
    ],
    ids=range(9),
)
def test_a_large_input_gets_a_bounded_result_or_a_refusal(tool, arguments, expected):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tool, arguments], capture_output=True)
    assert expected.encode() in done.stdout, done.stderr
    assert len(done.stdout) < 30_000_000  # The longest input has 13 MB of headers.
