"""`cyclops fix` through a whole refactor, by a model that knows only what its tools tell it."""

import json
import re
import shlex
import sys

from support.github import git
from support.model_server import calls

FILES = {
    "AGENTS.md": "Keep the tests passing.\n",
    "shop/__init__.py": "",
    "shop/util.py": '"""Sums of money."""\n\nRATE = 2\n\n\ndef calc(x):\n    return x * RATE\n',
    "shop/legacy.py": "def unused():\n    pass\n",
    "tests/__init__.py": "",
    "README.md": "Use `calc(1)`.\n",
}
for n in range(12):
    FILES[f"shop/part_{n}.py"] = f"from shop.util import calc\n\nTOTAL = calc({n}) + calc(1)\n"
    FILES[f"tests/test_{n}.py"] = (
        f"import unittest\nfrom shop import part_{n}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test_total(self):\n        assert part_{n}.TOTAL == {n * 2 + 2}\n"
    )


def refactoring_model():
    """Yields each reply, and is sent the results of its calls."""

    def paths_in(hits):
        return re.findall(r"^[^\s\[]+$", hits, re.MULTILINE)

    def replace_everywhere(pattern, find, replace):
        (hits,) = yield calls(("search", {"query": pattern, "regex": True}))
        yield calls(*(("read_file", {"path": path}) for path in paths_in(hits)))
        edit = {"find": find, "replace": replace, "replace_all": True}
        results = yield calls(*(("edit_file", {"path": p, **edit}) for p in paths_in(hits)))
        assert all("replacement" in result for result in results)

    (listed,) = yield calls(("list_files", {"pattern": "*.py"}))
    (hits,) = yield calls(("search", {"query": "^def calc", "regex": True}))
    (module,) = paths_in(hits)
    move = calls(("move_file", {"path": module, "to": "shop/money/prices.py"}))
    (refusal,) = yield move
    yield calls((re.search(r"with (\w+) first", refusal)[1], {"path": module}))
    yield move
    one_test = calls(("diagnostics", {"targets": [listed.split()[-1]]}))
    (failure,) = yield one_test
    missing = re.search(r"No module named '([\w.]+)'", failure)[1]
    assert "Ran 1 test " in failure
    yield from replace_everywhere(re.escape(missing), missing, "shop.money.prices")
    yield from replace_everywhere(r"\bcalc\b", "calc", "price_of")
    (hits,) = yield calls(("search", {"query": "UNUSED", "ignore_case": True}))
    (dead,) = paths_in(hits)
    yield calls(("read_file", {"path": dead}), ("delete_file", {"path": dead}))
    for check in (one_test, calls(("diagnostics", {}))):
        (result,) = yield check
        assert result.startswith("The check passed")
    yield "Moved the module, renamed calc and deleted dead code."


def test_a_refactor_ends_in_a_checked_commit_whose_renames_git_sees(cyclops, server, github):
    assert len(FILES) == 30
    repo, model = github.checkout(cyclops.folder / "repo", FILES), refactoring_model()

    def reply(request):
        messages = request["messages"]
        last = max((i for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
        results = [each["content"] for each in messages[last:] if each["role"] == "tool"]
        return model.send(results or None)

    server.script(*[reply] * 20)
    python = shlex.quote(sys.executable)
    checks = ("--check", f"{python} -B -m unittest", "--check", f"{python} -B -m tabnanny shop")
    done = cyclops("fix", "Tidy up", "--repo", "repo", "--branch", "tidy", *checks)
    assert done.returncode == 0, done.stderr
    assert "Keep the tests passing." in json.dumps(server.requests[0])
    changes = git(repo, "diff", "--name-status", "-M", "main", "tidy").splitlines()
    assert re.fullmatch(r"R\d+\tshop/util.py\tshop/money/prices.py", changes[2])
    assert (changes[1], len(changes)) == ("D\tshop/legacy.py", 15)
    assert git(repo, "show", "tidy:shop/part_3.py").endswith("price_of(3) + price_of(1)")
    assert "Running check 2 of 2" in done.stderr
    assert "shop/{util.py => money/prices.py}" in done.stderr
    assert done.stderr.splitlines()[-1].startswith(" 15 files changed")


def test_a_moved_folder_is_committed_without_what_the_check_left_in_it(cyclops, server, github):
    repo = github.checkout(cyclops.folder / "repo", {"old/a.py": "x = 1\n"})
    server.script(
        calls(("diagnostics", {}), ("create_file", {"path": "old/b.py", "contents": ""})),
        calls(("read_file", {"path": "old/a.py"}), ("move_file", {"path": "old", "to": "new"})),
        "Moved.",
    )
    check = f"{shlex.quote(sys.executable)} -m compileall -q ."
    done = cyclops("fix", "Move", "--repo", "repo", "--branch", "b", "--check", check)
    assert done.returncode == 0, done.stderr
    assert git(repo, "ls-tree", "-r", "--name-only", "b").split() == ["new/a.py", "new/b.py"]
