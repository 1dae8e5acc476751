"""Graph records as rows. All kinds share one table, and are found through their labels.

A label such as `Fact:tag:order` stands for one tag, scope or entity of a record.
"""

import contextlib
import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from cyclops.core import ConfigurationError
from cyclops.memory._database.database import require_storable
from cyclops.memory._database.driver import Sql
from cyclops.memory._records.types import Entity, Fact, GraphRecord, Relationship
from cyclops.memory._search.text_index import text_index
from cyclops.memory._search.vector_table import normalized, put_vectors
from cyclops.memory._search.words import indexed_words, text_digest

R = TypeVar("R", bound=GraphRecord)

UNTAGGED = ""  # The scope of a record with no tags. No real tag is empty.
NO_SCOPE = [UNTAGGED]  # The scope of a tool that was given no `scope_tags`. See `has_scope`.
UNEMBEDDED, WITH_CONTEXT = "Fact:unembedded:", "Fact:context:"
_EPOCH, _FAR_FUTURE = datetime(1970, 1, 1, tzinfo=UTC), 2**62
_COUNT_CAP = 500
_BATCH = 500


@dataclass
class Filter:
    """Selects records valid at `at`, with a label from each of `groups` but not `without`."""

    groups: list[list[str]] = field(default_factory=list)
    at: datetime | None = None
    without: str | None = None
    unscoped_only: bool = False  # Only for facts.

    def and_any_of(self, group: list[str]) -> "Filter":
        return replace(self, groups=[group, *self.groups]) if group else self


def labels(kind: type[GraphRecord], role: str, names: Iterable[str] | None) -> list[str]:
    return [f"{kind.__name__}:{role}:{name}" for name in dict.fromkeys(names or ())]


def labels_of(kind: type[GraphRecord], fields: dict[str, Any]) -> list[str]:
    ends = [fields["source_id"], fields["target_id"]] if kind is Relationship else None
    return [
        *labels(kind, "any", [""]),
        *labels(kind, "tag", fields["tags"]),
        *labels(kind, "scope", fields.get("scope_tags") or fields["tags"] or [UNTAGGED]),
        *labels(kind, "entity", ends or fields.get("entity_ids")),
    ]


def has_scope(fields: dict[str, Any]) -> bool:
    """Whether a record has `scope_tags`, or a tag that names an owner, as `user:ann` does.

    Any other tag is taken for a topic. `sql_condition` says the same in SQL.
    """
    return bool(fields.get("scope_tags")) or any(":" in tag for tag in fields["tags"])


def scopes_of(fact: Fact) -> list[str]:
    return fact.scope_tags or fact.tags or [UNTAGGED]


def text_label(kind: str, text: str) -> str:
    """The label of all facts with this content, or of all entities with this name."""
    return f"{kind}:text:{text_digest(text)}"


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def placeholders(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))


@contextlib.contextmanager
def write_transaction(sql: Sql) -> Iterator[int]:
    """A transaction and its revision. Writers take turns, so revisions commit in order."""
    with sql.transaction():
        bump = "UPDATE cyclops_schema SET graph_revision = graph_revision + 1"
        yield sql.rows(f"{bump} RETURNING graph_revision")[0][0]


def put(sql: Sql, revision: int, records: Sequence[GraphRecord]) -> None:
    languages = graph_languages(sql)
    for record in records:
        kind, fields = type(record), record.model_dump(mode="json", exclude={"embedding"})
        vector = record.embedding if isinstance(record, Fact) else None
        ((seq,),) = sql.rows(
            """INSERT INTO cyclops_records
                (kind, id, revision, valid_from, valid_until, dimensions, record, embedding)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (kind, id) DO UPDATE SET
                revision = excluded.revision, valid_from = excluded.valid_from,
                valid_until = excluded.valid_until, dimensions = excluded.dimensions,
                record = excluded.record, embedding = excluded.embedding
            RETURNING seq""",
            *(kind.__name__, record.id, revision, *_validity(record), vector and len(vector)),
            require_storable(json.dumps(fields, separators=(",", ":")), "The record"),
            vector and _pack_embedding(vector),
        )
        names = labels_of(kind, fields)
        if isinstance(record, Fact):
            index_fact(sql, seq, record.content, record.context, languages)
            copy_embedding(sql, seq, vector)
            names.append(text_label("Fact", record.content))
            if not vector:
                names.append(UNEMBEDDED)
            if record.context:
                names.append(WITH_CONTEXT)
        elif isinstance(record, Entity):
            names.append(text_label("Entity", record.name))
        sql("DELETE FROM cyclops_labels WHERE seq = ?", seq)
        sql(
            f"INSERT INTO cyclops_labels VALUES {', '.join(['(?, ?)'] * len(names))}",
            *(value for name in names for value in (name, seq)),
        )
    if any(getattr(record, "embedding", None) for record in records):
        _require_same_dimensions(sql)


def graph_languages(sql: Sql) -> list[str]:
    languages: str = sql.rows("SELECT graph_languages FROM cyclops_schema")[0][0]
    return languages.split()


def add_language(sql: Sql, language: str) -> None:
    """Unless the graph has it already, index all facts again with this language's stems as well."""
    if language in graph_languages(sql):
        return
    with write_transaction(sql):
        languages, seq = list(dict.fromkeys([*graph_languages(sql), language])), 0
        sql("UPDATE cyclops_schema SET graph_languages = ?", " ".join(languages))
        page = (
            "SELECT seq, record FROM cyclops_records WHERE seq > ? AND kind = 'Fact' "
            f"AND record IS NOT NULL ORDER BY seq LIMIT {_BATCH}"
        )
        while facts := sql.rows(page, seq):
            for seq, record in facts:
                fields = json.loads(record)
                index_fact(sql, seq, fields["content"], fields.get("context"), languages)


def index_fact(
    sql: Sql, seq: int, content: str, context: str | None, languages: Sequence[str] = ()
) -> None:
    words = indexed_words(content, languages), indexed_words(context or "", languages)
    sql(text_index(sql).upsert, seq, *words)


def copy_embedding(sql: Sql, seq: int, embedding: Sequence[float] | None) -> None:
    """On PostgreSQL, a fact's embedding is also kept in the form that pgvector can search."""
    if sql.engine == "postgresql" and embedding:
        put_vectors(sql, [seq], normalized([embedding]))
    elif sql.engine == "postgresql":
        sql("DELETE FROM cyclops_vectors WHERE seq = ?", seq)


def delete(sql: Sql, revision: int, where: str, *values: Any) -> int:
    erased = sql.rows(
        "UPDATE cyclops_records SET revision = ?, id = NULL, valid_from = NULL, valid_until = NULL,"
        f" dimensions = NULL, record = NULL, embedding = NULL WHERE {where} RETURNING seq",
        revision,
        *values,
    )
    for start in range(0, len(erased), _BATCH):
        seqs = [seq for (seq,) in erased[start : start + _BATCH]]
        for table, key in (
            ("cyclops_labels", "seq"),
            ("cyclops_vectors", "seq"),
            ("cyclops_words", text_index(sql).key),
        ):
            sql(f"DELETE FROM {table} WHERE {key} IN ({placeholders(seqs)})", *seqs)
    return len(erased)


def facts_by_seq(sql: Sql, seqs: Sequence[int], matching: Filter) -> dict[int, Fact]:
    """The facts in the order of `seqs`, less any that have left the scope since the ranking."""
    if not seqs:
        return {}
    condition, values = sql_condition(matching)
    query = (
        "SELECT seq, record, embedding FROM cyclops_records r "
        f"WHERE seq IN ({placeholders(seqs)}) {condition}"
    )
    found = {seq: row for seq, *row in sql.rows(query, *seqs, *values)}
    return {seq: from_row(Fact, *found[seq]) for seq in seqs if seq in found}


def get(sql: Sql, kind: type[R], ids: Iterable[str], matching: Filter | None = None) -> list[R]:
    """The records of these ids that pass the filter, in the order of the ids."""
    wanted, found = list(dict.fromkeys(ids)), {}
    condition, values = sql_condition(matching or Filter())
    for start in range(0, len(wanted), _BATCH):
        batch = wanted[start : start + _BATCH]
        query = (
            "SELECT id, record, embedding FROM cyclops_records r "
            f"WHERE kind = ? AND id IN ({placeholders(batch)}) {condition}"
        )
        for id, *row in sql.rows(query, kind.__name__, *batch, *values):
            found[id] = from_row(kind, *row)
    return [found[id] for id in wanted if id in found]


def find(
    sql: Sql,
    kind: type[R],
    matching: Filter,
    limit: int,
    offset: int = 0,
    newest_first: bool = True,
) -> list[R]:
    """Find records by the index of the rarest group, so the cost follows `limit`, not the store."""
    groups = rarest_first(sql, matching.groups or [labels(kind, "any", [""])])
    condition, values = sql_condition(replace(matching, groups=groups[1:]))
    query = (
        "SELECT l.seq, record, embedding FROM cyclops_labels l "
        f"CROSS JOIN cyclops_records r WHERE r.seq = l.seq AND l.label = ? {condition} "
        f"ORDER BY l.seq {'DESC' if newest_first else 'ASC'} LIMIT ? OFFSET ?"
    )
    skipped = offset if len(groups[0]) == 1 else 0
    rows = {
        seq: row
        for label in groups[0]
        for seq, *row in sql.rows(query, label, *values, limit + offset - skipped, skipped)
    }
    chosen = sorted(rows, reverse=newest_first)[offset - skipped :][:limit]
    return [from_row(kind, *rows[seq]) for seq in chosen]


def rarest_first(sql: Sql, groups: list[list[str]]) -> list[list[str]]:
    return sorted(groups, key=lambda group: _capped_count(sql, group)) if groups[1:] else groups


def from_row(kind: type[R], record: str, embedding: bytes | None) -> R:
    parsed = kind.model_validate(json.loads(record))
    if embedding is not None and isinstance(parsed, Fact):
        parsed.embedding = unpack_embedding(embedding)
    return parsed


def unpack_embedding(packed: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


def sql_condition(matching: Filter, seq: str = "r.seq") -> tuple[str, list[Any]]:
    has = f"EXISTS (SELECT 1 FROM cyclops_labels x WHERE x.seq = {seq} AND x.label IN ({{}}))"
    parts = [has.format(placeholders(group)) for group in matching.groups]
    values: list[Any] = [label for group in matching.groups for label in group]
    if matching.without:
        parts.append(f"NOT {has.format('?')}")
        values.append(matching.without)
    if matching.unscoped_only:
        owner_tag = "SELECT 1 FROM cyclops_labels x WHERE x.seq = r.seq AND x.label LIKE ?"
        parts += ["r.record LIKE ?", f"NOT EXISTS ({owner_tag})"]
        values += ['%"scope_tags":[]%', "Fact:tag:%:%"]
    if matching.at:
        parts.append("r.valid_from <= ? AND ? < r.valid_until")
        values += [to_microseconds(matching.at)] * 2
    return "".join(f" AND {part}" for part in parts), values


def _capped_count(sql: Sql, group: list[str]) -> int:
    some = f"SELECT 1 FROM cyclops_labels WHERE label IN ({placeholders(group)}) LIMIT {_COUNT_CAP}"
    return int(sql.rows(f"SELECT COUNT(*) FROM ({some}) AS few", *group)[0][0])


def _validity(record: GraphRecord) -> tuple[int, int]:
    start = to_microseconds(record.valid_from) if record.valid_from else -_FAR_FUTURE
    if record.valid_until:
        return start, to_microseconds(record.valid_until)
    return start, start if record.invalidated_by else _FAR_FUTURE


def _pack_embedding(vector: list[float]) -> bytes:
    try:
        return struct.pack(f"<{len(vector)}f", *vector)
    except OverflowError:
        raise ConfigurationError("An embedding has a value too large for 32 bits.") from None


def _require_same_dimensions(sql: Sql) -> None:
    # This is checked after the write, so that one batch can move a whole graph to another embedder.
    ((smallest, largest),) = sql.rows(
        "SELECT (SELECT MIN(dimensions) FROM cyclops_records), "
        "(SELECT MAX(dimensions) FROM cyclops_records)"
    )
    if smallest != largest:
        raise ConfigurationError(
            f"Embeddings of {smallest} and of {largest} dimensions cannot share a graph. "
            "Use one embedder for all of its facts. Nothing was stored."
        )
