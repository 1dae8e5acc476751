"""Who may decide a pending call."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

from cyclops.core import PendingApproval
from cyclops.server._runs.steps import End
from cyclops.toolkit import maybe_await
from cyclops.toolkit._addons import log

MayDecide = Callable[[str, str, PendingApproval], bool | Awaitable[bool]]


class _UnknownArguments(dict[str, Any]):
    """Empty, and even `get` raises, so that a default of 0 cannot pass for a small amount."""

    def get(self, key: str, default: object = None) -> NoReturn:
        raise KeyError(key)


def owner_decides(user: str, owner: str, call: PendingApproval) -> bool:
    """The `may_decide` for an app in which users approve their own calls."""
    return user == owner


class Permissions:
    def __init__(self, may_decide: MayDecide) -> None:
        self._may_decide, self.only_owners_decide = may_decide, may_decide is owner_decides

    async def may_decide(self, user: str, owner: str, call: PendingApproval) -> bool:
        try:
            verdict = await maybe_await(self._may_decide(user, owner, call.model_copy(deep=True)))
        except Exception:  # One odd call must not take the whole inbox down.
            log.exception("may_decide failed on a call of %s, which counts as no.", call.name)
            return False
        return verdict is True

    async def may_approve_always(self, user: str, owner: str, call: PendingApproval) -> bool:
        """`always` approves arguments that nobody has seen, so `may_decide` must do without them.

        Otherwise someone who may approve refunds of up to 100 could let any refund through.
        """
        if not call.can_approve_always:
            return False
        unseen = call.model_copy(update={"arguments": _UnknownArguments()})
        try:
            return await maybe_await(self._may_decide(user, owner, unseen)) is True
        except Exception:
            return False

    async def paused_at(self, owner: str, pending: Sequence[PendingApproval]) -> End:
        own = [call for call in pending if await self.may_decide(owner, owner, call)]
        return End(decidable=own, awaiting_others=[call for call in pending if call not in own])
