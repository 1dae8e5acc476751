"""An assistant that learns facts from each conversation, and looks them up in later ones.

python assistant.py ann "I am allergic to peanuts."
python assistant.py ann "What should I cook tonight?"
"""

import asyncio
import os
import sys

from cyclops import Agent, AgentConfig
from cyclops.memory import learn, memory_search_tool, open_store

CONFIG = AgentConfig(
    model=os.environ.get("MODEL", "openai/gpt-5.4-mini"),
    system_prompt="Search your memory of the user before you give advice.",
)


async def main(user: str, text: str) -> None:
    with open_store("sqlite:///assistant.db") as store:
        graph, scope = store.graph(), [f"user:{user}"]
        agent = Agent(CONFIG, [memory_search_tool(store=graph, scope_tags=scope)])
        print(await agent.arun(text))
        await learn(agent.state.messages, store=graph, config=CONFIG, scope_tags=scope)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
