"""The tools with which a model searches and writes the knowledge graph."""
