"""Neither side of a fork loses a write, or disturbs the other's connections."""

import subprocess

import pytest

from cyclops.memory import open_store
from support.model_server import say
from support.programs import start_python

PRELUDE = """
    import asyncio, ctypes, os, sys, threading, warnings
    from cyclops import Agent, AgentConfig
    from cyclops.memory import StoreError, open_store

    warnings.simplefilter("always", ResourceWarning)
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    model_url, store_url, variant = sys.argv[1:]
    config = AgentConfig(
        model="openai/m", api_base=model_url, api_key="x", timeout=10, max_retries=0
    )
    store = open_store(store_url)
    native_fork = ctypes.PyDLL(None).fork
"""


def output_of(code, server, store_url, variant=""):
    server.script(*[say("Hi")] * 30)
    program = start_python(PRELUDE + code, server.url, store_url, variant, stderr=subprocess.STDOUT)
    return program.communicate(timeout=100)[0]


@pytest.mark.parametrize("variant", ["inherited", "its own"])
def test_a_child_keeps_its_writes_when_the_parent_exits(server, store_url, variant):
    code = """
    Agent(config, session=store.session("parent")).run("Hello")
    (may_exit, allow_exit), (has_exited, held_by_parent) = os.pipe(), os.pipe()
    if os.fork():
        os.read(may_exit, 1)
        sys.exit()
    os.close(held_by_parent)
    if variant == "its own":
        store = open_store(store_url)
    for n in range(20):
        if n == 5:
            os.write(allow_exit, b".")
            os.read(has_exited, 1)
        Agent(config, session=store.session(f"child {n}")).run("Hello")
    print(len(asyncio.run(open_store(store_url).list_sessions())), flush=True)
    os._exit(0)
    """
    assert output_of(code, server, store_url, variant) == "21\n"
    with open_store(store_url) as store:
        assert store._database.submit(count_sessions).result() == 21


def count_sessions(sql):
    return sql.rows("SELECT COUNT(DISTINCT session_id) FROM cyclops_entries")[0][0]


def test_forks_amid_writes_lose_nothing(server, store_url):
    code = """
    async def write(name, count):
        for n in range(count):
            await store.memory().store(f"{name} {n}", n)

    writer = threading.Thread(target=lambda: asyncio.run(write("parent", 100)))
    writer.start()
    for child in range(5):
        if not (pid := os.fork()):
            asyncio.run(write(child, 4))
            os._exit(0)
        os.waitpid(pid, 0)
    writer.join()
    print(len(asyncio.run(store.memory().list_keys())))
    """
    assert output_of(code, server, store_url) == "120\n"


@pytest.mark.parametrize("variant", ["idle", "working"])
def test_a_childs_exit_is_silent_and_leaves_the_parent_untouched(server, store_url, variant):
    code = """
    from cyclops.toolkit._addons import run_sync
    from cyclops.tools.sandbox import sandboxed_js_tool
    from cyclops.tools.web import http_request_tool

    script = sandboxed_js_tool()
    request = http_request_tool(allowed_hosts=["127.0.0.1"], allow_private_hosts=True)

    def use_everything():
        body = '{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}'
        url = f"{model_url}/chat/completions"
        assert run_sync(request.execute(url=url, method="POST", body=body))["status"] == 200
        assert run_sync(script.execute(code="1 + 1"))["result"] == 2
        return Agent(config, session=store.session("s")).run("Hello")

    use_everything()
    if not (pid := os.fork()):
        if variant == "working":
            use_everything()
        sys.exit(0)
    print(os.waitpid(pid, 0)[1], use_everything())
    """
    assert output_of(code, server, store_url, variant) == "0 Hi\n"


def test_the_child_of_a_store_in_memory_has_a_copy(server):
    code = """
    asyncio.run(store.memory().store("key", "kept"))
    if not os.fork():
        print(asyncio.run(store.memory().retrieve("key")))
    """
    assert output_of(code, server, "sqlite:///:memory:") == "kept\n"


@pytest.mark.parametrize("variant", ["opened", "used"])
def test_after_a_fork_without_hooks_a_write_is_safe_or_refused(server, store_url, variant):
    code = """
    import time
    if variant == "used":
        asyncio.run(store.list_sessions())
    time.sleep(0.2)  # Without the hooks, a thread that is still running could hold a lock.
    if not (pid := native_fork()):
        try:
            asyncio.run(store.memory().store("key", "written"))
        except StoreError as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(pid, 0)
    print(asyncio.run(store.memory().retrieve("key")))
    """
    is_unsafe = variant == "used" and store_url.startswith("sqlite")
    expected = "refused\nNone\n" if is_unsafe else "written\n"
    assert output_of(code, server, store_url, variant) == expected
