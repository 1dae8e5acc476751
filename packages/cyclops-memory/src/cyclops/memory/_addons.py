"""All that the runner, the server and Temporal may use of this package beyond its public names."""

# ruff: noqa: F401 (these are re-exports)
from cyclops.memory._database.database import Database, prefix_range, require_name, require_storable
from cyclops.memory._database.driver import Outage, Sql
from cyclops.memory._runs.attempt import (
    CURRENT_NOTE,
    DELETED_MESSAGE,
    JOINED_PREFIX,
    Attempt,
    AttemptSession,
    Factories,
    agent_among,
    is_transient,
    takes_data,
)
from cyclops.memory._runs.outcomes import Outcome, error_from, error_outcome, response_from
from cyclops.memory._runs.requests import (
    AnnotatedPrompt,
    Request,
    as_text,
    checked_name,
    data_as_text,
    new_request,
    require_fitting,
)
from cyclops.memory._sessions.entries import WORKER_IS_ALIVE
from cyclops.memory._sessions.leases import (
    RENEW_EVERY_S,
    Lease,
    Worker,
    remove_if_ended,
)
from cyclops.memory._sessions.listing import OPEN_RUN, delete_session
from cyclops.memory._sessions.session import Session
