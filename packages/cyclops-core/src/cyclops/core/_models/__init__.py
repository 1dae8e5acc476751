"""Model calls. Nothing here knows an agent, a run or their settings."""
