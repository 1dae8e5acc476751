"""`learn`, which turns a conversation into facts."""
