"""Key-value memory in a database."""

import json
from typing import Any

from cyclops.core.memory import Memory, as_json_entry
from cyclops.memory._database.database import Database, require_name, require_storable


class StoredMemory(Memory):
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = require_name(namespace, "A namespace")

    async def store(self, key: str, value: Any, metadata: dict[str, Any] | None = None) -> None:
        entry = json.dumps(as_json_entry(require_name(key, "A key"), value, metadata))
        await self._query(
            "INSERT INTO cyclops_values (namespace, key, entry) VALUES (?, ?, ?) "
            "ON CONFLICT (namespace, key) DO UPDATE SET entry = excluded.entry",
            key,
            require_storable(entry, f"The entry {key!r}"),
        )

    async def retrieve(self, key: str) -> Any:
        rows = await self._query(
            "SELECT entry FROM cyclops_values WHERE namespace = ? AND key = ?",
            require_name(key, "A key"),
        )
        return json.loads(rows[0][0])["value"] if rows else None

    async def list_keys(self) -> list[str]:
        rows = await self._query("SELECT key FROM cyclops_values WHERE namespace = ? ORDER BY seq")
        return [key for (key,) in rows]

    async def clear(self) -> None:
        await self._query("DELETE FROM cyclops_values WHERE namespace = ?")

    async def _query(self, statement: str, *values: str) -> list[Any]:
        return await self._database.run(lambda sql: sql.rows(statement, self._namespace, *values))
