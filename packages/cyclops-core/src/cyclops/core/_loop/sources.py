"""Numbering the sources in a tool's result, so that the model can cite them."""

from collections.abc import Sequence

from cyclops.core._data.citations import numbered_sources
from cyclops.core._data.messages import Citation
from cyclops.core._loop.inner_calls import InnerCalls
from cyclops.toolkit import ToolContext


def number_sources(context: ToolContext, sources: Sequence[Citation]) -> list[Citation]:
    """The sources with their numbers, which the tool is to show. They are saved with its result.

    A number means one source throughout a conversation, and a source that comes again keeps it.
    """
    known: dict[int, Citation] = {}
    job = context._in_run.outer if isinstance(context._in_run, InnerCalls) else None
    if job is not None:
        conversation, known = job.run.conversation, job.run.numbered_sources
        with conversation.lock:
            results = [state.result for state in conversation.journal.calls.values()]
            known |= numbered_sources([*conversation.messages, *results])
    numbers = {_with_number(source, None): number for number, source in known.items()}
    numbered = []
    for source in sources:
        number = numbers.setdefault(_with_number(source, None), max(known, default=0) + 1)
        known[number] = _with_number(source, number)
        numbered.append(known[number])
    add_sources(context, numbered)
    return numbered


def add_sources(context: ToolContext, sources: Sequence[Citation]) -> None:
    if isinstance(context._in_run, InnerCalls):
        context._in_run.outer.sources.extend(sources)


def _with_number(source: Citation, number: int | None) -> Citation:
    return source.model_copy(update={"number": number})
