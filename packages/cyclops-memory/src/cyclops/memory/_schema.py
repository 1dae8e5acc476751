"""The tables, and how a database gets from any earlier version to this one."""

import json
from collections.abc import Callable

from cyclops.memory._database.database import Database
from cyclops.memory._database.driver import Driver, Sql, StoreError
from cyclops.memory._records.rows import copy_embedding, index_fact, text_label, unpack_embedding
from cyclops.memory._runs.tables import RUNNER_TABLES
from cyclops.memory._search.text_index import PASSAGE_WORDS, text_index


def _index_existing_records(sql: Sql) -> None:
    for statement in (*text_index(sql).set_up, *text_index(sql).create):
        sql(statement)
    page = (
        "SELECT seq, kind, record FROM cyclops_records WHERE seq > ? AND record IS NOT NULL "
        "AND kind <> 'Relationship' ORDER BY seq LIMIT 500"
    )
    seq = 0
    while records := sql.rows(page, seq):
        for seq, kind, record in records:
            text = json.loads(record)["content" if kind == "Fact" else "name"]
            sql("INSERT INTO cyclops_labels VALUES (?, ?)", text_label(kind, text), seq)
            if kind == "Fact":
                index_fact(sql, seq, text, None)


def _create_passage_index(sql: Sql) -> None:
    for statement in text_index(sql, PASSAGE_WORDS).create:
        sql(statement)


def _copy_existing_embeddings(sql: Sql) -> None:
    page = (
        "SELECT seq, embedding FROM cyclops_records WHERE seq > ? AND embedding IS NOT NULL "
        "ORDER BY seq LIMIT 500"
    )
    seq = 0
    while sql.engine == "postgresql" and (facts := sql.rows(page, seq)):
        for seq, embedding in facts:
            copy_embedding(sql, seq, unpack_embedding(embedding))


# Step N takes a database from version N - 1 to N. A released step never changes: add another.
MIGRATIONS: list[list[str | Callable[[Sql], None]]] = [
    [
        # Every table has a primary key: logical replication refuses to update one without.
        """CREATE TABLE cyclops_schema (
            version INTEGER NOT NULL PRIMARY KEY, graph_revision BIGINT NOT NULL)""",
        "INSERT INTO cyclops_schema VALUES (0, 0)",
        """CREATE TABLE cyclops_values (
            seq {serial}, namespace {name} NOT NULL, key {name} NOT NULL, entry TEXT NOT NULL,
            UNIQUE (namespace, key))""",
        """CREATE TABLE cyclops_entries (
            session_id {name} NOT NULL, position BIGINT NOT NULL, saved_at BIGINT NOT NULL,
            digest BIGINT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (session_id, position))""",
        "CREATE INDEX cyclops_sessions ON cyclops_entries (session_id) WHERE position = 0",
        # A deleted record leaves a row of nulls, from which indexes learn that it is gone.
        """CREATE TABLE cyclops_records (
            seq {serial}, kind {name} NOT NULL, id {name}, revision BIGINT NOT NULL,
            valid_from BIGINT, valid_until BIGINT, dimensions INTEGER, record TEXT,
            embedding {bytes}, UNIQUE (kind, id))""",
        "CREATE INDEX cyclops_changes ON cyclops_records (revision)",
        "CREATE INDEX cyclops_dimensions ON cyclops_records (dimensions)",
        """CREATE TABLE cyclops_labels (
            label {name} NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (label, seq)) {clustered}""",
        "CREATE INDEX cyclops_labelled ON cyclops_labels (seq, label)",
    ],
    [
        # This takes the writers' lock, so that no fact is added while the index is being built.
        "UPDATE cyclops_schema SET version = version",
        _index_existing_records,
        # The conversations that `learn` has read, by a digest of their messages.
        """CREATE TABLE cyclops_learned (
            scope {name} NOT NULL, digest {name} NOT NULL, PRIMARY KEY (scope, digest))""",
        # For cyclops-server: each user's conversations, the inbox, and messages between processes.
        """CREATE TABLE cyclops_threads (
            session_id {name} NOT NULL PRIMARY KEY, owner {name} NOT NULL, thread {name} NOT NULL,
            title TEXT NOT NULL, updated_at BIGINT NOT NULL)""",
        "CREATE INDEX cyclops_latest_threads ON cyclops_threads (owner, updated_at, thread)",
        # decided_at is 0 while a call is pending.
        """CREATE TABLE cyclops_held_calls (
            seq {serial}, id {name} NOT NULL UNIQUE, session_id {name} NOT NULL,
            owner {name} NOT NULL, thread {name} NOT NULL, held_call TEXT NOT NULL,
            held_at BIGINT NOT NULL, decided_at BIGINT NOT NULL, decided_by TEXT, outcome TEXT)""",
        "CREATE INDEX cyclops_calls_by_session ON cyclops_held_calls (session_id, decided_at)",
        "CREATE INDEX cyclops_calls_by_owner ON cyclops_held_calls (owner, decided_at, seq)",
        "CREATE INDEX cyclops_calls_by_state ON cyclops_held_calls (decided_at, seq)",
        """CREATE TABLE cyclops_signals (
            id {name} NOT NULL PRIMARY KEY, session_id {name} NOT NULL, sent_at BIGINT NOT NULL,
            payload TEXT NOT NULL)""",
    ],
    [
        # Leases move from cyclops_values to each session's last entry.
        "DELETE FROM cyclops_values WHERE namespace = ''",
        "ALTER TABLE cyclops_entries ADD COLUMN worker {name}",
        "CREATE INDEX cyclops_latest_entries ON cyclops_entries (saved_at)",
        "CREATE TABLE cyclops_workers (id {name} NOT NULL PRIMARY KEY, expires_at BIGINT NOT NULL)",
        # This also takes the graph's writers' lock, so that no embedding is left uncopied.
        "ALTER TABLE cyclops_schema ADD COLUMN graph_languages TEXT NOT NULL DEFAULT ''",
        """CREATE TABLE cyclops_vectors (
            seq {serial}, dimensions INTEGER NOT NULL, embedding {vector} NOT NULL)""",
        _copy_existing_embeddings,
        """CREATE TABLE cyclops_collections (
            seq {serial}, name {name} NOT NULL UNIQUE, revision BIGINT NOT NULL DEFAULT 0,
            next_passage BIGINT NOT NULL DEFAULT 0, languages TEXT NOT NULL DEFAULT '',
            embedder TEXT NOT NULL DEFAULT '', dimensions INTEGER)""",
        # A document has the seq of its first passage. `embedded` counts those with an embedding.
        """CREATE TABLE cyclops_documents (
            seq {serial}, collection BIGINT NOT NULL, id {name} NOT NULL, title TEXT NOT NULL,
            pages INTEGER, digest TEXT NOT NULL, metadata TEXT NOT NULL, passages INTEGER NOT NULL,
            embedded INTEGER NOT NULL, UNIQUE (collection, id))""",
        """CREATE INDEX cyclops_unembedded ON cyclops_documents (collection)
            WHERE embedded < passages""",
        """CREATE TABLE cyclops_document_labels (
            document BIGINT NOT NULL, label {name} NOT NULL, PRIMARY KEY (document, label))
            {clustered}""",
        """CREATE TABLE cyclops_passages (
            seq {serial}, document BIGINT NOT NULL, page INTEGER, headings TEXT NOT NULL,
            text TEXT NOT NULL)""",
        _create_passage_index,
        *RUNNER_TABLES,
    ],
]


def open_database(driver: Driver) -> Database:
    database = Database(driver)
    try:
        database.submit(lambda sql: _migrate(sql, driver)).result()
    except StoreError:
        database.close()
        raise
    # The connections are closed because a server such as uWSGI forks after start-up, and does not
    # run Python's fork hooks.
    database.release_idle_connections()
    return database


def _migrate(sql: Sql, driver: Driver) -> None:
    """Migrate the database in one transaction. Another program's database is never written to."""
    version = _version(sql, driver)
    driver.configure_database(sql.connection)
    if version < len(MIGRATIONS):
        with sql.transaction():
            sql.rows("{lock_schema}")
            for step in MIGRATIONS[_version(sql, driver) :]:  # Another process may have been first.
                for statement in step:
                    if callable(statement):
                        statement(sql)
                    else:
                        sql(statement)
            sql("UPDATE cyclops_schema SET version = ?", len(MIGRATIONS))


def _version(sql: Sql, driver: Driver) -> int:
    tables = sorted(name for (name,) in sql.rows("{tables}"))
    if not tables:
        return 0
    if "cyclops_schema" not in tables:
        raise StoreError(
            f"{driver.name} is not a Cyclops store: it has other tables, such as {tables[0]!r}. "
            "It was left as it is. Give Cyclops a database or schema of its own."
        )
    ((version,),) = sql.rows("SELECT MAX(version) FROM cyclops_schema")
    if not isinstance(version, int):
        raise StoreError(f"{driver.name} is damaged: its table cyclops_schema has no version.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"A newer Cyclops wrote {driver.name} (schema {version}; this one knows up to "
            f"{len(MIGRATIONS)}). It was left as it is. Upgrade cyclops-memory to open it."
        )
    return version
