"""Collections of documents: reading files, storing their passages, and searching them."""
