"""The runner's tables, as version 3 of the schema makes them. Times are in milliseconds."""

RUNNER_TABLES = [
    # One row for each prompt or queued message. Of a session's open runs only the oldest is ever
    # due, claimed by a worker, or paused. `request` is erased once the session has the prompt.
    """CREATE TABLE cyclops_runs (
        seq {serial}, session_id {name} NOT NULL, id {name} NOT NULL, kind {name} NOT NULL,
        agent {name} NOT NULL, status {name} NOT NULL, worker {name}, due_at BIGINT,
        attempts INTEGER NOT NULL DEFAULT 0, progress BIGINT, is_aborted INTEGER NOT NULL DEFAULT 0,
        has_news INTEGER NOT NULL DEFAULT 0, joined_to {name}, first_position BIGINT,
        end_position BIGINT, created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL,
        data TEXT, output_schema TEXT, request TEXT, outcome TEXT, UNIQUE (session_id, id))""",
    "CREATE INDEX cyclops_runs_by_session ON cyclops_runs (session_id, seq)",
    # {tenant} is a session's id up to its first slash, which is the commonest prefix to list.
    "CREATE INDEX cyclops_runs_by_tenant ON cyclops_runs (({tenant}), seq)",
    "CREATE INDEX cyclops_runs_by_status ON cyclops_runs (status, seq)",
    """CREATE INDEX cyclops_open_runs ON cyclops_runs (session_id, seq)
        WHERE status IN ('queued', 'running', 'paused')""",
    "CREATE INDEX cyclops_due_runs ON cyclops_runs (agent, due_at) WHERE due_at IS NOT NULL",
    "CREATE INDEX cyclops_claimed_runs ON cyclops_runs (worker) WHERE worker IS NOT NULL",
    # One row for each call that has waited for a person. `decided_at` is 0 while it still does.
    # `outcome` is the decision in words, `shown` any diff that the person saw, and `ending` what
    # became of the call.
    """CREATE TABLE cyclops_approvals (
        seq {serial}, id {name} NOT NULL UNIQUE, session_id {name} NOT NULL, call TEXT NOT NULL,
        created_at BIGINT NOT NULL, expires_at BIGINT, decided_at BIGINT NOT NULL DEFAULT 0,
        decided_by TEXT, outcome TEXT, decision TEXT, shown TEXT, ending TEXT, ended_at BIGINT,
        withdrawn_by TEXT, withdrawn_at BIGINT)""",
    "CREATE INDEX cyclops_approvals_by_session ON cyclops_approvals (session_id, decided_at)",
    "CREATE INDEX cyclops_approvals_by_tenant ON cyclops_approvals (({tenant}), decided_at, seq)",
    "CREATE INDEX cyclops_approvals_by_state ON cyclops_approvals (decided_at, seq)",
    """CREATE INDEX cyclops_expiring_approvals ON cyclops_approvals (expires_at)
        WHERE expires_at IS NOT NULL""",
    # The calls of `on_pause` and `on_end` that have not returned yet.
    """CREATE TABLE cyclops_notices (
        seq {serial}, session_id {name} NOT NULL, run_id {name} NOT NULL, agent {name} NOT NULL,
        worker {name}, due_at BIGINT, attempts INTEGER NOT NULL DEFAULT 0, calls TEXT)""",
    "CREATE INDEX cyclops_notices_by_session ON cyclops_notices (session_id)",
    "CREATE INDEX cyclops_due_notices ON cyclops_notices (agent, due_at) WHERE due_at IS NOT NULL",
    "CREATE INDEX cyclops_claimed_notices ON cyclops_notices (worker) WHERE worker IS NOT NULL",
    "CREATE TABLE cyclops_agents (name {name} NOT NULL PRIMARY KEY)",
    # The server's inbox moves to these tables, with a paused run for each waiting conversation.
    """INSERT INTO cyclops_approvals
        (id, session_id, call, created_at, decided_at, decided_by, outcome)
        SELECT id, session_id, held_call, held_at, decided_at, decided_by, outcome
        FROM cyclops_held_calls ORDER BY seq""",
    """INSERT INTO cyclops_runs
        (session_id, id, kind, agent, status, end_position, created_at, updated_at, request)
        SELECT session_id, MIN(id), 'prompt', 'cyclops.server', 'paused',
            (SELECT COUNT(*) FROM cyclops_entries e WHERE e.session_id = c.session_id),
            MIN(held_at), MAX(held_at), '{{"messages": []}}'
        FROM cyclops_held_calls c WHERE decided_at = 0 GROUP BY session_id""",
    "DROP TABLE cyclops_held_calls",
    "DROP TABLE cyclops_signals",
    "ALTER TABLE cyclops_threads ADD COLUMN is_renamed INTEGER NOT NULL DEFAULT 0",
]
