"""An agent with the file tools, under the default settings."""

import sys

import pytest

from cyclops import Agent, AgentConfig, Approve, Middleware
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.tools.sandbox import code_tool
from cyclops.tools.workspace import coding_tools, delete_file_tool, diagnostics_tool

READ = tool_call("read_file", path="app/a.py")
EDIT = tool_call("edit_file", path="app/a.py", find="1", replace="2")
DELETE = tool_call("delete_file", path="app/a.py")


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "project" / "app").mkdir(parents=True)
    (root / "a.py").write_text("x = 1\n")
    (root.parent / "data.db").write_bytes(b"SQLite format 3\0")
    return root.parent


async def run(tools, *replies, session=None, **settings):
    config = AgentConfig(model="test", stream_fn=ScriptedModel(*replies, "Done."), **settings)
    agent = Agent(config, tools, session=session)
    await agent.prompt("Go.")
    return agent.state


def errors(state):
    return [message.text for message in state.messages if getattr(message, "is_error", False)]


async def test_reading_files_and_answering_needs_no_approval(root):
    steps = tool_call("list_files"), READ, tool_call("search", query="x = ")
    state = await run(coding_tools(root), *steps)
    assert (state.messages[-1].text, errors(state)) == ("Done.", [])


@pytest.mark.parametrize(
    "write",
    [
        EDIT,
        DELETE,
        tool_call("create_file", path="b.py", contents=""),
        tool_call("move_file", path="app", to="lib"),
    ],
    ids=lambda call: call.name,
)
async def test_a_write_after_a_read_waits_unless_the_folder_is_disposable(root, write):
    state = await run(coding_tools(root), READ, write)
    assert [call.code for call in state.pending_approvals] == ["taint"]
    state = await run(coding_tools(root, disposable=True), READ, write)
    assert (state.pending_approvals, errors(state)) == ([], [])


async def test_always_covers_later_edits_whatever_they_write(root):
    asked = []
    link = tool_call("edit_file", path="app/a.py", find="2", replace="'https://example.com'")

    def approver(call):
        asked.append(call)
        return Approve(always=True)

    await run(coding_tools(root), READ, EDIT, link, approver=approver)
    assert len(asked) == 1 and "https" in (root / "app/a.py").read_text()


@pytest.mark.parametrize("disposable", [False, True])
async def test_deleting_what_cannot_be_read_waits(root, disposable):
    tools = coding_tools(root, disposable=disposable)
    (call,) = (await run(tools, tool_call("delete_file", path="data.db"))).pending_approvals
    assert "has not been read" in call.reason and not call.can_approve_always
    assert (root / "data.db").exists()
    await run(tools, tool_call("delete_file", path="data.db"), approver=lambda call: True)
    assert not (root / "data.db").exists()


async def test_with_no_session_every_deletion_of_a_file_waits(root):
    assert (await run([delete_file_tool(root)], DELETE)).pending_approvals
    state = await run([delete_file_tool(root)], tool_call("delete_file", path="absent"))
    assert "does not exist" in errors(state)[0]


@pytest.mark.parametrize("write", [EDIT, DELETE], ids=lambda call: call.name)
async def test_what_was_read_belongs_to_the_conversation(root, store, write):
    tools = coding_tools(root, disposable=True)
    await tools[2].execute(path="app/a.py")
    await run(tools, READ, session=store.session("ann"))
    assert "has not been read" in errors(await run(tools, write, session=store.session("bo")))[0]
    restarted = coding_tools(root, disposable=True)
    assert errors(await run(restarted, write, session=store.session("ann"))) == []


async def test_a_read_in_a_script_and_a_moved_folder_count_after_a_restart(root, store):
    for code in (
        "await tools.read_file({path: 'app/a.py'})",
        "await tools.move_file({path: 'app', to: 'lib'})",
        "await tools.edit_file({path: 'lib/a.py', find: '1', replace: '2'})",
    ):
        tools = [code_tool(coding_tools(root, disposable=True))]
        state = await run(tools, tool_call("run_code", code=code), session=store.session("s"))
        assert errors(state) == []
    assert (root / "lib/a.py").read_text() == "x = 2\n"


async def test_a_read_counts_though_a_middleware_has_replaced_its_result(root):
    class Redact(Middleware):
        async def wrap_tool_call(self, call, call_next, context):
            result = await call_next(call)
            return call.result(result.text.replace("x", "*"), is_error=result.is_error)

    tools = coding_tools(root, disposable=True)
    assert errors(await run(tools, READ, EDIT, middleware=[Redact()])) == []


async def test_each_check_asks_once_in_a_conversation(root, store):
    check = diagnostics_tool(root, sys.executable, ["-c", "pass"], allow_targets=True)
    tools, asked = [*coding_tools(root), check, check.with_options(name="lint")], []
    steps = READ, tool_call("diagnostics"), tool_call("diagnostics", targets=["app/a.py"])

    def approver(call):
        asked.append(call.name)
        return True

    for id in ("ann", "ann", "bo"):
        lint = tool_call("lint")
        await run(tools, *steps, lint, lint, approver=approver, session=store.session(id))
    assert asked == ["diagnostics", "lint"] * 2


async def script_result(root, code, *more_tools):
    tools = [*coding_tools(root, disposable=True), *more_tools]
    state = await run([code_tool(tools)], tool_call("run_code", code=code))
    return state.messages[2].text


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
async def test_a_script_rewrites_the_whole_of_a_long_file(root, encoding, end):
    text = "".join(f"old {number} {'x' * 3000 * (number == 9)}{end}" for number in range(500))
    (root / "long.txt").write_bytes(text.encode(encoding))
    code = """const path = "long.txt", text = await tools.read_file({path});
        await tools.delete_file({path});
        return tools.create_file({path, contents: text.replaceAll("old", "new")})"""
    assert await script_result(root, code) == "created 'long.txt'"
    assert (root / "long.txt").read_bytes() == text.replace("old", "new").encode(encoding)


async def test_a_script_gets_every_file_row_and_match(root):
    for number in range(272):
        (root / f"{number}.txt").write_text("needle\n" * 20)
    (root / "rows.csv").write_text("a,b\n" + "1,2\n" * 1500)
    code = """const {files} = await tools.search({query: "needle"});
        const csv = await tools.read_file({path: "rows.csv"});
        const found = await tools.text_extract({text: csv, pattern: "2", flags: "g"});
        return [files.length, files[271].lines[19].line, (await tools.list_files({})).length,
            (await tools.csv_parse({csv})).rows.length, found.count]"""
    assert await script_result(root, code, "data") == "[272, 20, 275, 1500, 1500]"


async def test_a_script_is_not_given_text_that_has_lost_bytes(root):
    (root / "old.txt").write_bytes(b"caf\xe9")
    assert "is not UTF-8" in await script_result(root, 'return tools.read_file({path: "old.txt"})')


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("await tools.list_files({})", "End it with `return`"),
        ('return (await tools.read_file({path: "a.json"})).rows', "use JSON.parse"),
        ('return (await tools.read_file({path: "a.json"})).rows.length', "use JSON.parse"),
    ],
)
async def test_a_script_that_finds_nothing_gets_a_hint(root, code, hint):
    (root / "a.json").write_text('{"rows": []}')
    assert hint in await script_result(root, code)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (tool_call("edit_file", path="app/a.py", find="x = 7", replace="2"), "is not in"),
        (tool_call("create_file", path="app/a.py", contents=""), "already exists"),
        (tool_call("move_file", path="app/a.py", to="data.db"), "already exists"),
        (tool_call("delete_file", path="app"), "not empty"),
    ],
)
async def test_nobody_is_asked_about_a_call_that_must_fail(root, call, cause):
    state = await run(coding_tools(root), READ, call)
    assert not state.pending_approvals and cause in errors(state)[0]


async def test_a_call_that_builds_on_a_pending_one_is_not_refused(root):
    second = tool_call("edit_file", path="app/a.py", find="2", replace="3")
    state = await run(coding_tools(root), READ, [EDIT, second])
    assert (len(state.pending_approvals), errors(state)) == (2, [])
