"""All that the CLI may use of this package beyond its public names."""

from cyclops.tools.git._task_branch import TaskBranch, start_task

__all__ = ["TaskBranch", "start_task"]
