"""Reading, searching and changing the knowledge graph."""
