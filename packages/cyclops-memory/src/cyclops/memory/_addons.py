"""All that the server and Temporal may use of this package beyond its public names."""

from cyclops.memory._database.database import require_name
from cyclops.memory._serving import HeldCall, ServedIndex, ServedSession

__all__ = ["HeldCall", "ServedIndex", "ServedSession", "require_name"]
