"""What a collection of documents gives back."""

from dataclasses import dataclass, field
from typing import Any

from cyclops.toolkit import CyclopsError


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A part of a document that a search found.

    `heading` is the nearest one above it, or empty. `page` counts from 1, and only a PDF has one.
    `score` is from 0 to 1, and compares only the passages of one search.
    """

    text: str
    document_id: str
    title: str
    heading: str
    page: int | None
    score: float
    metadata: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class DocumentInfo:
    """A document in a collection. `pages` is `None` unless it is a PDF."""

    id: str
    title: str
    pages: int | None
    passages: int
    metadata: dict[str, Any]


@dataclass(kw_only=True)
class AddResult:
    """What `add` did, by document id.

    `added` includes the replaced ones. `skipped` has a folder's files of other types, its blank
    ones, and its links that lead outside it. `failed` has the reason for each file that could not
    be read. `deleted` has those whose files have become blank or, with `delete_missing`, are gone.
    """

    added: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)


class DocumentError(CyclopsError):
    """A file cannot be added. The rest of its folder was added, as `result` says."""

    def __init__(self, message: str, result: AddResult | None = None) -> None:
        super().__init__(message)
        self.result = result or AddResult()
