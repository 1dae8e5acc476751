import pytest

from cyclops import Agent, AgentOptions, FileContent
from cyclops.core import ConfigurationError
from cyclops.core.testing import ScriptedModel


def test_a_file_beside_a_prompt_is_refused_with_the_way_to_send_it():
    agent = Agent(AgentOptions(stream_fn=ScriptedModel("Read.")))
    with pytest.raises(ConfigurationError, match=r"UserMessage\(content=\[TextContent"):
        agent.run(["Read this.", FileContent(b"%PDF-1.4", "application/pdf", "a.pdf")])
    assert agent.messages == []
