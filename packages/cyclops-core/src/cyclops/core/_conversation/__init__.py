"""What outlives a run, and how it is saved."""
