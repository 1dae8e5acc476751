"""AG-UI and the AI SDK's stream, which other front ends speak."""
