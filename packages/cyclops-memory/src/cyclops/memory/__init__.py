"""Stores on SQLite and PostgreSQL, and a knowledge graph that knows what was true when."""

from cyclops.memory._database.driver import StoreError
from cyclops.memory._graph.embedders import litellm_embedder, local_embedder
from cyclops.memory._graph.memory_store import InMemoryMemoryIndex, InMemoryMemoryStore, MemoryStore
from cyclops.memory._learning.learn import LearnResult, learn
from cyclops.memory._records.types import Entity, Fact, MemoryResult, Provenance, Relationship
from cyclops.memory._sessions.session import SessionInfo
from cyclops.memory._store import Store, open_store
from cyclops.memory._tools.remember import RememberParameters, remember_tool
from cyclops.memory._tools.search import MemorySearchParameters, memory_search_tool

__all__ = [
    "Entity",
    "Fact",
    "InMemoryMemoryIndex",
    "InMemoryMemoryStore",
    "LearnResult",
    "MemoryResult",
    "MemorySearchParameters",
    "MemoryStore",
    "Provenance",
    "Relationship",
    "RememberParameters",
    "SessionInfo",
    "Store",
    "StoreError",
    "learn",
    "litellm_embedder",
    "local_embedder",
    "memory_search_tool",
    "open_store",
    "remember_tool",
]
