"""Adding files to a collection: read only what has changed, embed it, and write it."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cyclops.core import ConfigurationError
from cyclops.memory._database.database import Database, require_name
from cyclops.memory._database.driver import Sql
from cyclops.memory._documents import rows
from cyclops.memory._documents.files import File
from cyclops.memory._documents.rows import Embeddings, NewDocument, StoredVersion
from cyclops.memory._documents.types import AddResult
from cyclops.memory._search.embedders import EMBED_BATCH, Embed, embed_all, model_of
from cyclops.memory._search.vector_table import normalized
from cyclops.toolkit import ToolError, maybe_await, run_in_thread
from cyclops.toolkit._addons import clean_text, log

MAX_METADATA_CHARS = 65_536
_MAX_TITLE_CHARS = 300
_CHECKED_AT_ONCE = 200
_READ_AHEAD = 4

OnProgress = Callable[[int, int], object]


def metadata_as_json(metadata: Mapping[str, Any] | None) -> str:
    try:
        text = json.dumps({**(metadata or {})}, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"metadata= takes a dict of JSON values: {error}.") from None
    if len(text) > MAX_METADATA_CHARS:
        raise ConfigurationError(
            f"metadata= takes up to {MAX_METADATA_CHARS:,} characters of JSON."
        )
    return text


class DocumentAdder:
    """One call of `add`. Workers read the next files while one is embedded and written."""

    def __init__(
        self, database: Database, name: str, embed: Embed | None, metadata: str, result: AddResult
    ) -> None:
        self._database, self._name, self._embed = database, name, embed
        self._metadata, self._result = metadata, result

    async def add_all(self, files: list[File], on_progress: OnProgress | None) -> None:
        changed: list[tuple[File, StoredVersion]] = []
        for start in range(0, len(files), _CHECKED_AT_ONCE):
            changed += await self._changed_among(files[start : start + _CHECKED_AT_ONCE])
        reading: deque[asyncio.Task[NewDocument | None]] = deque()
        try:
            for done in range(len(changed) + 1):
                for file, version in changed[done + len(reading) : done + _READ_AHEAD]:
                    reading.append(asyncio.create_task(self._read(file, version)))
                if on_progress:
                    await maybe_await(on_progress(len(files) - len(changed) + done, len(files)))
                if reading and (document := await reading.popleft()):
                    await self._write(document)
        finally:
            for task in reading:
                task.cancel()
            await asyncio.gather(*reading, return_exceptions=True)

    async def _changed_among(self, files: list[File]) -> list[tuple[File, StoredVersion]]:
        """Return the files that must be read. If only a file's metadata is new, write it here."""
        versions = await run_in_thread(lambda: self._versions_of(files))
        ids = [file.id for file, _ in versions]
        stored = await self._database.run(lambda sql: rows.stored_versions(sql, self._name, ids))
        changed = []
        for file, version in versions:
            old = stored.get(file.id)
            put_metadata = partial(rows.put_metadata, name=self._name, id=file.id, version=version)
            if version == old:
                self._result.unchanged.append(file.id)
            elif old and old.digest == version.digest and await self._database.run(put_metadata):
                self._result.added.append(file.id)
            else:
                changed.append((file, version))
        return changed

    def _versions_of(self, files: list[File]) -> list[tuple[File, StoredVersion]]:
        versions = []
        for file in files:
            try:
                require_name(file.id, "A document's id")
                versions.append((file, StoredVersion(file.digest(), self._metadata)))
            except (ConfigurationError, ToolError) as error:
                self._fail(file, str(error))
        return versions

    async def _read(self, file: File, version: StoredVersion) -> NewDocument | None:
        try:
            read = await file.read()
        except ToolError as error:
            self._fail(file, str(error))
            return None
        if not read["passages"]:
            await self._skip_blank(file)
            return None
        if scanned := read.get("scanned"):
            log.warning(
                "%s: %d of its pages are images with no text, and cannot be searched. The first is "
                "page %d.",
                *(file.name, len(scanned), scanned[0]),
            )
        title = " ".join(clean_text(read.get("title", "")).replace("\0", "").split())
        title = title[:_MAX_TITLE_CHARS] or file.id.rpartition("/")[2]
        return NewDocument(file.id, title, read.get("pages"), version, read["passages"])

    async def _skip_blank(self, file: File) -> None:
        """Skip a blank file in a folder, and delete its old passages. A single blank file fails."""
        if not file.is_from_folder:
            self._fail(file, "It holds no text.")
        elif await self._delete(file.id):
            self._result.deleted.append(file.id)
        else:
            self._result.skipped.append(file.id)

    async def delete_missing(self, folder_id: str) -> None:
        """Delete documents whose files are gone, but not those that only could not be read."""
        result = self._result
        present = {*result.added, *result.unchanged, *result.failed}
        unread = tuple(f"{id}/" for id in result.failed)
        stored = await self._database.run(lambda sql: rows.list_documents(sql, self._name, None, 0))
        for id in (document.id for document in stored):
            is_missing = id not in present and not id.startswith(unread)
            if id.startswith(f"{folder_id}/") and is_missing and await self._delete(id):
                result.deleted.append(id)

    async def _delete(self, id: str) -> bool:
        return await self._database.run(lambda sql: rows.delete_by_id(sql, self._name, id))

    async def _write(self, document: NewDocument) -> None:
        if self._embed:
            passages = [(headings, text) for _, headings, text in document.passages]
            document.embeddings = await _embeddings_of(self._embed, passages)
        await self._database.run(lambda sql: rows.put_document(sql, self._name, document))
        self._result.added.append(document.id)

    def _fail(self, file: File, reason: str) -> None:
        self._result.failed[file.id] = clean_text(f"{file.name}: {reason}")


async def embed_missing(database: Database, name: str, embed: Embed) -> None:
    """Embed the passages that were added with no embedder, saving each batch separately."""

    async def embed_and_save(passages: list[Any]) -> None:
        texts = [(json.loads(headings), text) for _, _, headings, text in passages]
        embeddings, (document, first, *_) = await _embeddings_of(embed, texts), passages[0]

        def save(sql: Sql) -> None:
            with rows.changing(sql, name) as collection:
                rows.put_embeddings(sql, collection, document, first - document, embeddings)

        await database.run(save)

    while found := await database.run(lambda sql: rows.unembedded_passages(sql, name, EMBED_BATCH)):
        await embed_and_save(found)


async def _embeddings_of(embed: Embed, passages: list[tuple[list[str], str]]) -> Embeddings:
    import numpy as np

    texts = ["\n".join([*headings[-1:], text]) for headings, text in passages]
    batches = [
        normalized(await embed_all(embed, texts[start : start + EMBED_BATCH]))
        for start in range(0, len(texts), EMBED_BATCH)
    ]
    return Embeddings(model_of(embed), np.concatenate(batches))
