"""The `recording` fixture. pytest imports this in every project, so it imports core only on use."""

import os
import re
import zlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Literal

import pytest

if TYPE_CHECKING:
    from cyclops.core.testing import Recording

_HAS_PASSED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--cyclops-record",
        action="store_true",
        help="Call the real models, and record again for the tests that use `recording`.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "recording(ignore): patterns for text that may differ")


# This is the older style of wrapper, because the file must load under any version of pytest.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call":
        item.stash[_HAS_PASSED] = report.passed


@pytest.fixture
def recording(request: pytest.FixtureRequest) -> Iterator["Recording"]:
    """This test's own `Recording`, in `recordings/` beside it. Saved only if the test passes."""
    from cyclops.core.testing import Recording

    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    name = re.sub(r"[^a-z0-9_.-]+", "-", test.lower()).strip("-")[:100]
    if name != test:  # Two tests must not share a file, even where file names ignore case.
        name += f"-{zlib.crc32(test.encode(errors='replace')):08x}"
    path = request.path.parent / "recordings" / request.path.stem / f"{name}.jsonl"
    mode: Literal["auto", "record", "replay"] = "auto"
    if request.config.getoption("cyclops_record"):
        mode = "record"
    elif os.environ.get("CI", "").lower() not in ("", "0", "false"):
        mode = "replay"
    marker = request.node.get_closest_marker("recording")
    made = Recording(path, mode, marker.kwargs.get("ignore", ()) if marker else ())
    made._how_to_record = "To record, run pytest with --cyclops-record, and commit the file."
    yield made.__enter__()
    made.__exit__(None if request.node.stash.get(_HAS_PASSED, False) else AssertionError)
