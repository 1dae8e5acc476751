"""`get_api_key`: a fresh key for each model call."""

import dataclasses

from cyclops.core._data.callbacks import GetApiKey
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._loop.feature import Feature
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import maybe_await


class FreshApiKey(Feature):
    def __init__(self, get_api_key: GetApiKey) -> None:
        self._get_api_key = get_api_key

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if key := await maybe_await(self._get_api_key(request.model.provider)):
            options = dataclasses.replace(request.options, api_key=key)
            request = dataclasses.replace(request, options=options)
        return await inner(request, on_event)
