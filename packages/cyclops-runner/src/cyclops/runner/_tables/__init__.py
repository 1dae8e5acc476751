"""The runner's SQL. The tables themselves are in the schema of cyclops-memory."""
