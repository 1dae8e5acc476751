"""Chat Completions, sent directly or through LiteLLM."""
