"""Converting files in worker processes: a small input can need gigabytes, or minutes."""

import json
import sys
from pathlib import Path
from typing import Any

from cyclops.toolkit._errors import ToolError
from cyclops.toolkit._runtime.workers import OutOfMemory, ReplyTooLarge, WorkerDied, WorkerPool

_WORKER = Path(__file__).with_name("worker") / "main.py"


class Converter:
    """Calls functions of the modules in `worker/`, and of those in `folder`, which may use them."""

    def __init__(self, memory_bytes: int, max_reply_bytes: int, folder: Path | None = None) -> None:
        # Only absolute entries: the current folder may hold files that a model wrote.
        search_path = [str(entry) for entry in sys.path if Path(entry).is_absolute()]
        if folder is not None:
            search_path.insert(0, str(folder))
        self._memory_bytes = memory_bytes
        self._pool = WorkerPool(
            _WORKER,
            [json.dumps(search_path)],
            memory_bytes=memory_bytes,
            max_reply_bytes=max_reply_bytes,
        )

    async def call(self, module: str, function: str, *arguments: object, seconds: float) -> Any:
        """Call the function and return its dict. A `refusal` in it is raised as a `ToolError`."""
        try:
            reply = await self._pool.call([module, function, arguments], seconds)
        except (OutOfMemory, ReplyTooLarge, WorkerDied):  # Native code aborts when memory runs out.
            raise ToolError(
                f"This document cannot be converted within {self._memory_bytes // 2**20:,} MiB of "
                "memory. It may be nested very deeply, or hold a very large table."
            ) from None
        if "refusal" in reply:
            raise ToolError(reply["refusal"])
        return reply
