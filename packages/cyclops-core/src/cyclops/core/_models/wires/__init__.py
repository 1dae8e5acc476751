"""One file for each way to reach a model. Each is imported on first use."""
