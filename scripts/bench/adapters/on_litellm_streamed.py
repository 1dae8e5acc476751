"""Baseline: a bare loop on litellm.acompletion that streams every reply, as Cyclops does."""

import litellm

from adapters import on_litellm
from adapters.bare import STREAM, Json, build, run, stream, wrap

__all__ = ["build", "connect", "run", "stream", "wrap"]


class Model(on_litellm.Model):
    async def complete(self, body: Json) -> Json:
        text, calls = "", []
        async for chunk in await litellm.acompletion(**self.target, **body, **STREAM):
            if chunk.choices:
                delta = chunk.choices[0].delta
                text += delta.content or ""
                # The scripted server sends each call whole.
                calls += [call.model_dump(exclude={"index"}) for call in delta.tool_calls or ()]
        return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


connect = Model
