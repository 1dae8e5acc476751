"""The knowledge graph's records: entities, relationships and facts."""

import re
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from cyclops.memory._database.database import require_name

MAX_CONTENT_CHARS = 100_000
MAX_DIMENSIONS = 65_536


def in_utc(time: datetime) -> datetime:
    """A time with no zone is read as UTC, so that it means the same on every machine."""
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(f"{time} is outside the years 1 to 9999 in UTC") from None


def now() -> datetime:
    return datetime.now(UTC)


def _not_a_number(value: Any) -> Any:
    """Refuse numbers, because pydantic would read 2024 or 20240301 as seconds since 1970."""
    if isinstance(value, int | float | str) and re.fullmatch(r"[-+]?[\d.]+", str(value)):
        raise ValueError("a number is no time. Write it as 2024-03-01 or 2024-03-01T09:30:00Z")
    return value


def _uuid_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, uuid.UUID) else value


def as_id(name: str | uuid.UUID) -> str:
    return require_name(_uuid_as_text(name), "An id or tag")


Time = Annotated[datetime, BeforeValidator(_not_a_number), AfterValidator(in_utc)]
Name = Annotated[str, BeforeValidator(_uuid_as_text), AfterValidator(as_id)]
Names = Annotated[list[Name], Field(max_length=1000)]


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, allow_inf_nan=False, revalidate_instances="always"
    )


class Provenance(_Model):
    """Where a record came from. `taint` names the untrusted sources that its writer had read."""

    source: Literal["agent", "tool", "human", "system", "derived"] = "system"
    created_at: Time = Field(default_factory=now)
    agent_id: str | None = None
    tool_name: str | None = None
    run_id: str | None = None
    node_id: str | None = None
    confidence: float | None = Field(default=None, ge=0, le=1)
    taint: list[str] = Field(default_factory=list)


class GraphRecord(_Model):
    id: Name = Field(default_factory=lambda: str(uuid.uuid4()))
    tags: Names = Field(default_factory=list)
    provenance: Provenance = Field(default_factory=Provenance)
    valid_from: Time | None = Field(default_factory=now)
    """When it became true. `None` means always."""
    valid_until: Time | None = None
    """When it stopped being true. `None` means that it still is."""
    invalidated_by: Name | None = None
    """What replaced it. With no `valid_until`, it counts as never having been true."""

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.valid_from and self.valid_until and self.valid_until < self.valid_from:
            raise ValueError(
                f"valid_until ({self.valid_until}) is before valid_from ({self.valid_from})"
            )
        return self


class Entity(GraphRecord):
    """A person, place or thing that facts are about."""

    name: str = Field(min_length=1, max_length=MAX_CONTENT_CHARS)
    entity_type: str = Field(default="thing", max_length=MAX_CONTENT_CHARS)
    attributes: dict[str, JsonValue] = Field(default_factory=dict)
    valid_from: Time | None = None


class Relationship(GraphRecord):
    """A directed link between two entities."""

    source_id: Name
    target_id: Name
    relation_type: str = Field(min_length=1, max_length=MAX_CONTENT_CHARS)
    weight: float = Field(default=1, ge=0, le=1)
    attributes: dict[str, JsonValue] = Field(default_factory=dict)


class Fact(GraphRecord):
    """A statement, and the time for which it was true: `Fact(content="...", tags=["order"])`."""

    content: str = Field(min_length=1, max_length=MAX_CONTENT_CHARS)
    entity_ids: Names = Field(default_factory=list)
    scope_tags: Names = Field(default_factory=list)
    """When set, the only scopes that see the fact. Otherwise each of its `tags` is one."""
    embedding: list[float] | None = Field(
        default=None, min_length=1, max_length=MAX_DIMENSIONS, repr=False
    )
    """Stored as 32-bit floats."""
    context: str | None = Field(default=None, max_length=MAX_CONTENT_CHARS, repr=False)
    """Extra text that a search by words also matches. No model is shown it."""


class MemoryResult(_Model):
    """What `retrieve` found. `scores` has each fact's cosine similarity by id, where known."""

    model_config = ConfigDict(revalidate_instances="never")

    facts: list[Fact] = Field(default_factory=list)
    entities: list[Entity] = Field(default_factory=list)
    relationships: list[Relationship] = Field(default_factory=list)
    scores: dict[str, float] = Field(default_factory=dict)
