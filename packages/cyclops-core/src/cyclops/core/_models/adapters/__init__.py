"""One adapter for each protocol. They use only public names, and are imported on first use."""
