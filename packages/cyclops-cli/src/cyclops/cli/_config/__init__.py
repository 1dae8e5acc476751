"""The options that make an agent, and where their defaults come from."""
