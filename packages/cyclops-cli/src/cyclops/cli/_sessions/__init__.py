"""Saving, resuming and replaying conversations."""
