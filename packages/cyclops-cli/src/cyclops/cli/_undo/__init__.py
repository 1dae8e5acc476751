"""Recording what the agent changes in a workspace, showing it, and taking it back."""
