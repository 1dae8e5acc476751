"""Stores on SQLite and PostgreSQL, and a knowledge graph that knows what was true when."""

from cyclops.memory._driver import StoreError
from cyclops.memory._embedders import litellm_embedder, local_embedder
from cyclops.memory._graph import InMemoryMemoryIndex, InMemoryMemoryStore, MemoryStore
from cyclops.memory._learn import LearnResult, learn
from cyclops.memory._records import Entity, Fact, MemoryResult, Provenance, Relationship
from cyclops.memory._remember_tool import RememberParameters, remember_tool
from cyclops.memory._search_tool import MemorySearchParameters, memory_search_tool
from cyclops.memory._sessions import SessionInfo
from cyclops.memory._store import Store, open_store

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
