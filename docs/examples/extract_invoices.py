"""Structured output from PDFs, images or text files, several at a time.

python extract_invoices.py invoices/*.pdf
"""

import asyncio
import os
import sys
from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from cyclops import Agent, AgentConfig, CyclopsError, FileContent
from cyclops.core import TextContent, UserMessage


class Invoice(BaseModel):
    seller: str
    issued: date
    total: Decimal


CONFIG = AgentConfig(
    model=os.environ.get("MODEL", "openai/gpt-5.4-mini"), limiter=asyncio.Semaphore(8)
)


async def extract(path: str) -> str:
    try:
        content = [TextContent(text="Read this invoice."), FileContent.from_path(path)]
        invoice = await Agent(CONFIG).arun(UserMessage(content=content, taint=("file",)), Invoice)
    except CyclopsError as error:
        return f"{path}: {error}"
    return f"{path}: {invoice.model_dump_json()}"


async def main(paths: list[str]) -> None:
    for line in await asyncio.gather(*map(extract, paths)):
        print(line)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
