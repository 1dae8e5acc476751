"""search against ripgrep on a tree of 20,000 files. Exits with 1 if the target is missed.

Give a folder to search that instead of a generated tree. `rg` must be on PATH.
"""

import asyncio
import random
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from cyclops.tools.workspace import search_tool

FILES, ROUNDS, TARGET = 20_000, 11, 3
QUERY = "def settle_invoice"
# A name, a query, the options of `search`, and those of ripgrep. Only the first has a target.
CASES: list[tuple[str, str, dict[str, bool], str]] = [
    ("literal text", QUERY, {}, "-Fn"),
    ("a word, ignoring case", "SETTLE_Invoice", {"ignore_case": True}, "-Fin"),
    ("an alternation", "settle_invoice|refund_order|void_payment", {"regex": True}, "-n"),
    ("an anchored definition", r"^def settle_\w+\(", {"regex": True}, "-n"),
    ("no literal part", r"[s-t][d-e][s-t]{2}[k-l][d-e][_-][h-i][m-n]", {"regex": True}, "-n"),
]
ENDINGS = ("log", "so", "egg", "bak", "tmp", "swp", "o", "a", "class", "cover", "mo", "pot")
IGNORED = [
    *(f"*.{ending}" for ending in ENDINGS),
    *(f"generated_{number}/" for number in range(40)),
    *("*.py[cod]", "*.egg-info/", ".coverage.*", "/site", "docs/_build/", ".env*", "!.env.sample"),
]


def make_tree(root: Path) -> None:
    """Files of 1 to 16 KB, cut from the standard library, ten to a folder. Five hold the query."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text, dice = b"".join(path.read_bytes() for path in sources), random.Random(0)
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text("\n".join(IGNORED))
    for number in range(FILES):
        path = root / f"app_{number // 1000}/part_{number // 10}/module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = dice.randrange(len(text) - 16_000)
        hit = f"\n{QUERY}():\n".encode() if number % 4000 == 3999 else b""
        path.write_bytes(text[start : start + dice.randint(1_000, 16_000)] + hit)


async def ratio(root: Path, ripgrep: str, case: tuple[str, str, dict[str, bool], str]) -> float:
    name, query, options, flags = case
    search = search_tool(root, skip_dirs=(), timeout_ms=0)
    command = [ripgrep, "--no-config", "--hidden", "--glob=!.git", flags, "--", query, "."]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        found = await search.execute(query=query, **options)
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        expected = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
        theirs.append(time.perf_counter() - start)
    if len(re.findall(r"^  \d+: ", found, re.MULTILINE)) != expected.count("\n"):
        raise RuntimeError(f"The two disagree:\n{found}\n{expected}")
    mine, bare = statistics.median(ours), statistics.median(theirs)
    print(f"{name}: search {mine * 1e3:.0f} ms, ripgrep {bare * 1e3:.0f} ms, {mine / bare:.2f} x")
    return mine / bare


async def compare(root: Path, ripgrep: str) -> bool:
    literal, *_ = [await ratio(root, ripgrep, case) for case in CASES]
    print(f"Literal text, at most {TARGET} x: {'ok' if literal <= TARGET else 'MISSED'}")
    return literal <= TARGET


def main() -> bool:
    ripgrep = shutil.which("rg") or sys.exit("Install ripgrep: rg is not on PATH.")
    if len(sys.argv) > 1:
        return asyncio.run(compare(Path(sys.argv[1]), ripgrep))
    with tempfile.TemporaryDirectory() as folder:
        make_tree(Path(folder))
        return asyncio.run(compare(Path(folder), ripgrep))


if __name__ == "__main__":
    sys.exit(not main())
