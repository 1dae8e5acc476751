"""Research with citations. The pages are untrusted, so a fetch that they prompt is refused.

python research.py "What is new? See https://docs.python.org/3/whatsnew/3.13.html"
"""

import os
import sys
from collections.abc import Sequence

from pydantic import BaseModel

from cyclops import Agent, AgentConfig, ModelRetry, RunContext
from cyclops.core import ToolResultMessage
from cyclops.tools.web import web_fetch_tool


class Claim(BaseModel):
    text: str
    url: str
    quote: str


def quotes_are_real(claims: list[Claim], context: RunContext) -> None:
    results = [each for each in context.messages if isinstance(each, ToolResultMessage)]
    pages = [each.text for each in results if not each.is_error]
    for claim in claims:
        if not any(claim.url in page and claim.quote in page for page in pages):
            raise ModelRetry(f"{claim.quote!r} is not on {claim.url}. Quote word for word.")


def research(question: str, private_hosts: Sequence[str] = ()) -> list[Claim]:
    fetch = web_fetch_tool(extract="text", allow_private_hosts=private_hosts)
    config = AgentConfig(
        model=os.environ.get("MODEL", "openai/gpt-5.4-mini"),
        system_prompt="Read the pages that the user names. Back each claim with a short quote.",
        taint_policy="block",  # Once a page is read, only addresses that the user typed pass.
        output_guardrails=[quotes_are_real],
    )
    agent = Agent(config, [fetch])
    return agent.run(question, list[Claim])


if __name__ == "__main__":
    for claim in research(sys.argv[1], private_hosts=sys.argv[2:]):
        print(f'{claim.text} ("{claim.quote}", {claim.url})')
