"""Threads, event loops, worker processes and child processes, for all Cyclops packages."""
