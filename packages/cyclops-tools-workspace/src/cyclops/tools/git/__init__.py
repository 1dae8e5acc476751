"""What a program does around an editing agent: clone, commit, push and open a pull request.

None of this is a tool for a model.
"""

from cyclops.tools.git._clone import Workspace, clone_to_branch
from cyclops.tools.git._commit import commit, pending_diff
from cyclops.tools.git._config import Identity, PublishConfig, publish_config_from_env
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._issues import comment_on_pr, create_issue, list_open_issues, pr_feedback
from cyclops.tools.git._nodes import DeliveryNodes, delivery_nodes
from cyclops.tools.git._pr_body import pr_body_for
from cyclops.tools.git._publish import publish_branch

__all__ = [
    "DeliveryError",
    "DeliveryNodes",
    "Identity",
    "PublishConfig",
    "Workspace",
    "clone_to_branch",
    "comment_on_pr",
    "commit",
    "create_issue",
    "delivery_nodes",
    "list_open_issues",
    "pending_diff",
    "pr_body_for",
    "pr_feedback",
    "publish_branch",
    "publish_config_from_env",
]
