"""Saved conversations, and the leases that keep a second writer out of one."""
