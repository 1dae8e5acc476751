"""All that the server and Temporal may use of this package beyond its public names."""

from cyclops.memory._database.database import require_name
from cyclops.memory._serving import InboxCall, ServedIndex, ServedSession

__all__ = ["InboxCall", "ServedIndex", "ServedSession", "require_name"]
