"""Large replies and histories, in a process whose memory and CPU time are capped."""

import subprocess
import sys

import pytest

from support.model_server import call_delta, chunk, stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems ignore the cap")

START = """
import gc, resource, sys, tracemalloc
from cyclops import Agent, AgentConfig
from cyclops.core import ImageContent, UserMessage

resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
config = AgentConfig(model="openai/m", api_base=sys.argv[1], api_key="x")
"""
ONE_CALL = """
def note(text: str):
    print(len(text))

Agent(config, [note]).run("Go.")
"""
IMAGES = """
agent = Agent(config)
for number in range(500):
    image = ImageContent(data=f"iVBORw0K{number:08000}", mime_type="image/png")
    agent.state.messages += [UserMessage(content=[image]), {"role": "assistant", "content": "Ok."}]
agent.run("And?")
tracemalloc.start()
agent.run("And then?")
gc.collect()
print(tracemalloc.get_traced_memory()[0] / (500 * 8000))
"""


def printed_by(program, server):
    command = [sys.executable, "-c", START + program, server.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout)


def test_deltas_that_each_repeat_the_name_and_end_in_a_brace_are_read_once(server):
    pieces = ['{"text": "', *["x" * 999 + "}"] * 4000, '"}']
    deltas = (chunk(tool_calls=[call_delta("note", each, index=0)]) for each in pieces)
    server.script(stream(*deltas), "Done.")
    assert printed_by(ONE_CALL, server) == 1000 * 4000


def test_a_turn_does_not_encode_the_earlier_images_again(server):
    server.default = "Fine."
    new_copies_of_the_images = printed_by(IMAGES, server)
    assert new_copies_of_the_images < 0.5
