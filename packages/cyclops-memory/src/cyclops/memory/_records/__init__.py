"""The knowledge graph's entities, relationships and facts, and how they are stored."""
