"""All that the server and Temporal may use of this package beyond its public names."""

from cyclops.memory._database.database import require_name
from cyclops.memory._serving import InboxCall, ServedIndex, ServedSession
from cyclops.memory._sessions.session import Session

__all__ = ["InboxCall", "ServedIndex", "ServedSession", "Session", "require_name"]
