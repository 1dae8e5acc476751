"""Keeping taint when a user trims the history."""

from collections.abc import Sequence

from cyclops.core._data.messages import AssistantMessage, HistoryMessage, taint_of


def with_taint_of_dropped(
    kept: list[HistoryMessage], before: Sequence[HistoryMessage]
) -> list[HistoryMessage]:
    """Mark each reply that was written after untrusted content which `kept` no longer has.

    Such a reply may repeat that content, or the orders in it.
    """
    if not (dropped := taint_of(before) - taint_of(kept)):
        return kept
    read: frozenset[str] = frozenset()
    read_before_reply: dict[str, frozenset[str]] = {}
    for message in before:
        read |= taint_of([message]) & dropped
        if isinstance(message, AssistantMessage):
            read_before_reply.setdefault(_key(message), read)
    marked = []
    for message in kept:
        if isinstance(message, AssistantMessage) and (
            sources := read_before_reply.get(_key(message))
        ):
            message = message.model_copy(
                update={"taint": tuple(sorted({*sources, *message.taint}))}
            )
        marked.append(message)
    return marked


def _key(reply: AssistantMessage) -> str:
    """Identify a reply in a way that survives a round trip through a chat dict."""
    return repr(reply.to_chat_dict())
