"""Stores on SQLite and PostgreSQL, documents, and a graph that knows what was true when."""

from cyclops.memory._database.driver import StoreError
from cyclops.memory._documents.documents import Documents
from cyclops.memory._documents.types import AddResult, DocumentError, DocumentInfo, Passage
from cyclops.memory._graph.memory_store import InMemoryMemoryIndex, InMemoryMemoryStore, MemoryStore
from cyclops.memory._learning.learn import LearnResult, learn
from cyclops.memory._records.types import Entity, Fact, MemoryResult, Provenance, Relationship
from cyclops.memory._search.embedders import litellm_embedder, local_embedder
from cyclops.memory._sessions.listing import SessionInfo
from cyclops.memory._store import Store, open_store
from cyclops.memory._tools.document_search import DocumentSearchParameters, document_search_tool
from cyclops.memory._tools.remember import RememberParameters, remember_tool
from cyclops.memory._tools.search import MemorySearchParameters, memory_search_tool

__all__ = [
    "AddResult",
    "DocumentError",
    "DocumentInfo",
    "DocumentSearchParameters",
    "Documents",
    "Entity",
    "Fact",
    "InMemoryMemoryIndex",
    "InMemoryMemoryStore",
    "LearnResult",
    "MemoryResult",
    "MemorySearchParameters",
    "MemoryStore",
    "Passage",
    "Provenance",
    "Relationship",
    "RememberParameters",
    "SessionInfo",
    "Store",
    "StoreError",
    "document_search_tool",
    "learn",
    "litellm_embedder",
    "local_embedder",
    "memory_search_tool",
    "open_store",
    "remember_tool",
]
