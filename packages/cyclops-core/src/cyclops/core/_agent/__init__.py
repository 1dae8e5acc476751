"""From an agent's settings to a run."""
