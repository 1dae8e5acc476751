"""Copies of a call's arguments, so that code which edits them cannot change what is to run."""

import copy

from cyclops.core._data.messages import Json
from cyclops.toolkit import PendingApproval

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def copy_arguments(arguments: Json) -> Json:
    """Most arguments are flat, and `deepcopy` is slow even for those."""
    is_flat = _SCALAR_TYPES.issuperset(map(type, arguments.values()))
    return dict(arguments) if is_flat else copy.deepcopy(arguments)


def copy_pending(call: PendingApproval) -> PendingApproval:
    return call.model_copy(update={"arguments": copy_arguments(call.arguments)})
