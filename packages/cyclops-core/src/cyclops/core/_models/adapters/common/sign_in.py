"""Credentials that expire, shared by all the agents, threads and event loops of a process."""

import asyncio
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, ClassVar, NamedTuple

from cyclops.core import AuthenticationError, CyclopsError, ProviderError
from cyclops.core._models.adapters.common.failures import missing_extra

_RENEW_EARLY_S = 240  # The vendors' caches give out a new token in its last five minutes.
_AMPLE_LIFETIME_S = 60  # While a token has this long left, no request waits for the next one.


class Grant(NamedTuple):
    """The result of one sign-in. `value` is a token's headers, or AWS's signer."""

    value: Any
    secrets: tuple[str, ...]
    renew_at: float
    expires_at: float
    region_or_project: str | None = None  # If the credentials name one.


class SignIn:
    """The vendors' libraries block, so one thread asks them on behalf of all requests."""

    cloud: ClassVar[str]
    library: ClassVar[str]
    extra: ClassVar[str]
    advice: ClassVar[str]  # What to set if there are no credentials, or they are refused.
    # The sign-in's keys in `model_params`, each with the environment variables for its default.
    settings: ClassVar[Mapping[str, tuple[str, ...]]]
    credential_settings: ClassVar[tuple[str, ...]]  # Those that choose an identity.
    library_variables: ClassVar[tuple[str, ...]]  # When one changes, we sign in afresh.

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self._lock = threading.Lock()
        self._grant: Grant | None = None
        self._fetching: Future[Grant | CyclopsError] | None = None
        self._client: Any = None  # The library's own object, which may cache a token too.
        self.secrets: tuple[str, ...] = ()

    async def headers(
        self, url: str, headers: Mapping[str, str], body: bytes, timeout: float | None
    ) -> Mapping[str, str]:
        """The headers for one attempt at this request."""
        return {**headers, **(await self.grant(timeout)).value}

    async def grant(self, timeout: float | None) -> Grant:
        if (grant := self._grant) and time.time() < grant.renew_at:
            return grant
        with self._lock:
            if (fetching := self._fetching) is None:
                fetching = self._fetching = Future()
                fetching.set_running_or_notify_cancel()  # So that no waiter can cancel it.
                threading.Thread(target=self._renew, args=[fetching], daemon=True).start()
        if grant and time.time() < grant.expires_at - _AMPLE_LIFETIME_S:
            return grant
        try:
            outcome = await asyncio.wait_for(asyncio.wrap_future(fetching), timeout)
        except TimeoutError:
            outcome = self._unreachable(f"there was no answer in {timeout:g} s")
        if isinstance(outcome, Grant):
            return outcome
        if grant and time.time() < grant.expires_at:  # It was only being renewed ahead of time.
            return grant
        error = type(outcome)(str(outcome))  # A copy, since each waiter may add to the message.
        vars(error).update(vars(outcome))
        raise error

    def forget(self) -> None:
        """The server has refused the credentials, so the next request signs in from the start."""
        self._grant = self._client = None

    def _fetch(self) -> Grant:
        raise NotImplementedError

    def _is_outage(self, error: Exception) -> bool:
        raise NotImplementedError

    def _renew(self, fetching: "Future[Grant | CyclopsError]") -> None:
        outcome: Grant | CyclopsError
        try:
            outcome = self._grant = self._fetch()
            # Requests that carry the last credentials may still be under way.
            self.secrets = (
                *outcome.secrets,
                *(s for s in self.secrets[:4] if s not in outcome.secrets),
            )
        except ImportError:
            outcome = missing_extra(
                f"Signing in to {self.cloud} without a key", self.library, self.extra
            )
        except Exception as error:
            self._client, outcome = None, self._explained(error)
        with self._lock:
            self._fetching = None
        fetching.set_result(outcome)

    def _explained(self, error: Exception) -> ProviderError:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if self._is_outage(error):
            explained = self._unreachable(cause)
        else:
            explained = AuthenticationError(
                f"Cannot sign in to {self.cloud}: {cause}. {self.advice}"
            )
        secrets = (
            v for name, v in self._given.items() if name.endswith(("secret", "key", "token"))
        )
        return explained.without_secrets(*map(str, secrets), *self.secrets)

    def _unreachable(self, cause: str) -> ProviderError:
        problem = f"Cannot reach the sign-in service of {self.cloud}: {cause}."
        return ProviderError(problem, code="connection", retryable=True)


def token_grant(
    headers: Mapping[str, str], token: str, expires_at: float, project: str | None = None
) -> Grant:
    now = time.time()
    renew_at = max(expires_at - _RENEW_EARLY_S, (now + expires_at) / 2)
    return Grant(headers, (token,), renew_at, expires_at, project)
