"""Connecting to Temporal, and its failures as Cyclops errors."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from temporalio import runtime
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from cyclops.core import ConfigurationError
from cyclops.toolkit import CyclopsError, redact
from cyclops.toolkit._addons import PerProcess

_DESCRIBE_TIMEOUT = timedelta(seconds=10)


async def connect(address: str | None, settings: dict[str, Any]) -> Client:
    config: dict[str, Any] = {
        "target_host": "localhost:7233",
        **_settings_from_environment(),
        **({"target_host": address} if address else {}),
        **{name: value for name, value in settings.items() if value is not None},
    }
    if isinstance(config.get("api_key"), str):  # A key read from a file ends in a line break.
        config["api_key"] = config["api_key"].strip()
        if not config["api_key"].isprintable():
            raise ConfigurationError("Temporal's API key has a line break or a control character.")
    try:
        client = await Client.connect(**config, runtime=_runtime.get())
    except (RuntimeError, ValueError) as error:
        cause = " ".join(_without_key(str(error), config.get("api_key")).split())[:300]
        raise CyclopsError(
            f"Cannot connect to Temporal at {config['target_host']}. Set TEMPORAL_ADDRESS, or "
            f"start a server with 'temporal server start-dev'. The cause: {cause}"
        ) from None
    try:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=_DESCRIBE_TIMEOUT)
    except RPCError as error:  # Credentials that cannot describe a namespace may still run.
        if error.status == RPCStatusCode.NOT_FOUND:
            raise ConfigurationError(
                f"Temporal at {config['target_host']} has no namespace {client.namespace!r}."
            ) from None
    return client


def _settings_from_environment() -> Mapping[str, Any]:
    try:
        return ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]  # The rest quotes the file, and so perhaps its key.
    raise ConfigurationError(f"Cannot read Temporal's settings. {cause}")


@contextlib.contextmanager
def as_cyclops_errors(client: Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        cause = _without_key(error.message, client.api_key)
        # The original is left out only if the server echoed the key in it.
        original = error if cause == error.message else None
        raise CyclopsError(f"Temporal refused the request: {cause}") from original
    except WorkflowUpdateRPCTimeoutOrCancelledError as error:
        if error.__cause__ and not isinstance(error.__cause__, Exception):
            raise error.__cause__ from None  # The SDK wraps a cancellation, which breaks timeouts.
        raise CyclopsError("Temporal did not answer in time. Is a worker running?") from error


def _without_key(text: str, api_key: str | None) -> str:
    return redact(text, {api_key: "[key]"} if api_key else {}, whole_word_below=8)


def _quiet_runtime() -> runtime.Runtime:
    """Make a runtime that logs its warnings, because the SDK's default one prints them."""
    logs = runtime.LoggingConfig(
        filter=runtime.TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=runtime.LogForwardingConfig(logger=logging.getLogger("cyclops.temporal")),
    )
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs))


_runtime = PerProcess(_quiet_runtime)  # Its threads do not survive a fork.
