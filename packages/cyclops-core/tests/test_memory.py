import asyncio
import json
import subprocess
import sys
import time

import pytest

from cyclops.core import ConfigurationError
from cyclops.core.memory import FileStorage, InMemoryStorage

WRITER = """
import asyncio, sys
from cyclops.core.memory import FileStorage
async def main(path, name, count):
    for number in range(int(count)):
        await FileStorage(path).store(f"{name}{number}", "x" * 5000)
        print(f"{name}{number}", flush=True)
asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.json"


def writer(*arguments):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, *arguments], stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("on_disk", [False, True])
async def test_values_are_stored_replaced_listed_and_cleared(tmp_path, on_disk):
    memory = FileStorage(tmp_path / "new" / "memory.json") if on_disk else InMemoryStorage()
    await memory.store("a", 1)
    await memory.store("a", {"é": ["\ud800"]})
    assert (await memory.retrieve("a"), await memory.retrieve("b")) == ({"é": ["\ud800"]}, None)
    assert await memory.list_keys() == ["a"]
    await memory.clear()
    assert await memory.list_keys() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_existing_file_keeps_its_layout_and_permissions(path, encoding):
    old = {"a": {"key": "a", "value": "é", "metadata": {"by": "x"}}}
    path.write_text(json.dumps(old, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    path.chmod(0o640)
    await FileStorage(str(path)).store("b", 2)
    assert json.loads(path.read_bytes()) == old | {"b": {"key": "b", "value": 2, "metadata": {}}}
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", [b'{"a": ', b"[1]", b'{"a": 1}', b"\xff\xfe\xfd"])
async def test_a_file_that_cannot_be_parsed_is_set_aside(path, content, caplog):
    path.write_bytes(content)
    await FileStorage(path).store("b", 2)
    (aside,) = path.parent.glob("memory.json.unreadable-*")
    assert aside.read_bytes() == content and aside.name in caplog.text


@pytest.mark.parametrize("value", [object(), {1, 2}, float("nan"), {1: "a"}, b"x"])
async def test_a_value_that_json_cannot_hold_is_refused(path, value):
    memory = FileStorage(path)
    await memory.store("a", 1)
    with pytest.raises(ConfigurationError, match="no JSON form"):
        await memory.store("a", value)
    assert await memory.retrieve("a") == 1


def test_two_processes_lose_nothing(path):
    for process in [writer(path, name, "40") for name in "ab"]:
        process.communicate()
    assert len(asyncio.run(FileStorage(path).list_keys())) == 80


def test_a_killed_writer_loses_nothing_that_it_acknowledged(path):
    acknowledged = set()
    for attempt in range(5):
        with writer(path, f"{attempt}-", "9999") as process:
            first = process.stdout.readline()
            time.sleep(0.013 * attempt)
            process.kill()
            acknowledged |= set((first + process.stdout.read()).split())
    assert acknowledged and acknowledged <= set(json.loads(path.read_bytes()))
