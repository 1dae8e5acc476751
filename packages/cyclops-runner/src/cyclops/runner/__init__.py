"""Runs that outlive their process, on the database that holds the sessions."""

from cyclops.runner._events import RunEvent
from cyclops.runner._runner import Runner
from cyclops.runner._tables.listing import ApprovalInfo, RunInfo

__all__ = ["ApprovalInfo", "RunEvent", "RunInfo", "Runner"]
