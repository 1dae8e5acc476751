"""What the graph and documents share for searching: words, embeddings and their indexes."""
