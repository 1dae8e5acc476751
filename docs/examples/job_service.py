"""A FastAPI back end with background jobs for tenants. Needs `pip install fastapi httpx`.

TENANTS='{"key-1": "acme"}' WEBHOOK=https://example.com/approvals uvicorn job_service:app
curl -X PUT localhost:8000/jobs/1 -H 'x-key: key-1' --json '{"prompt": "Pay invoice 17."}'
curl -N localhost:8000/jobs/1/events -H 'x-key: key-1'
"""

import contextlib
import json
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

import httpx
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import StrictBool

from cyclops import NOT_DONE, Agent, AgentConfig, Middleware, ToolContext, tool
from cyclops.core import BudgetExceeded, ConfigurationError, PendingApproval, SessionLog
from cyclops.memory import open_store
from cyclops.runner import Runner

MODEL = os.environ.get("MODEL", "openai/gpt-5.4-mini")
TENANT_BY_KEY = json.loads(os.environ["TENANTS"])  # Your own sign-in. No name may have a slash.
DOLLARS_PER_TENANT = float(os.environ.get("BUDGET", "5"))

store = open_store(os.environ.get("DATABASE_URL", "sqlite:///jobs.db"))


async def find_payment(arguments: dict[str, Any], context: ToolContext[str]) -> Any:
    payment = await store.memory(f"payments/{context.deps}").retrieve(context.idempotency_key)
    return NOT_DONE if payment is None else "Paid."


@tool(requires_approval=True, reconcile=find_payment)
async def pay(invoice: int, context: ToolContext[str]) -> str:
    """Pay an invoice."""
    # A key-value memory stands in for your bank.
    await store.memory(f"payments/{context.deps}").store(context.idempotency_key, invoice)
    return "Paid."


class TenantBudget(Middleware):
    """Each job keeps its own total, so that jobs which run at once never overwrite each other's."""

    async def wrap_model_call(self, request: Any, call_next: Any, context: Any) -> Any:
        costs = store.memory(f"costs/{context.deps}")
        totals = {job: await costs.retrieve(job) for job in await costs.list_keys()}
        if sum(totals.values()) >= DOLLARS_PER_TENANT:
            raise BudgetExceeded("This tenant's budget is spent.")
        reply = await call_next(request)
        cost = reply.usage.cost.total if reply.usage.cost else 0
        await costs.store(context.session_id, totals.get(context.session_id, 0) + cost)
        return reply


def make_agent(session: SessionLog, data: dict[str, str]) -> Agent[str]:
    config = AgentConfig(model=MODEL, middleware=[TenantBudget()])
    return Agent(config, [pay], session=session, deps=data["tenant"])


async def call_webhook(session_id: str, calls: list[PendingApproval]) -> None:
    """If this raises, it is called again later."""
    body = {"job": session_id, "calls": [call.model_dump(mode="json") for call in calls]}
    async with httpx.AsyncClient() as http:
        (await http.post(os.environ["WEBHOOK"], json=body)).raise_for_status()


runner = Runner({"clerk": make_agent}, store, on_pause=call_webhook, approval_timeout=86_400)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with runner:
        yield


def tenant_of(x_key: Annotated[str, Header()]) -> str:
    if x_key not in TENANT_BY_KEY:
        raise HTTPException(401)
    return str(TENANT_BY_KEY[x_key])


app = FastAPI(lifespan=lifespan)
Tenant = Annotated[str, Depends(tenant_of)]


@app.exception_handler(ConfigurationError)
def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@app.put("/jobs/{job}", status_code=202)
async def start(job: str, prompt: Annotated[str, Body(embed=True)], tenant: Tenant) -> None:
    """The run's id is fixed, so a request that is sent twice starts one run."""
    await runner.submit(f"{tenant}/{job}", prompt, id="job", data={"tenant": tenant})


@app.get("/jobs")
async def list_jobs(tenant: Tenant, after: str | None = None) -> Any:
    return await runner.list_runs(prefix=f"{tenant}/", after=after)


@app.get("/jobs/{job}/events")
async def progress(
    job: str, tenant: Tenant, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """A browser's EventSource sends Last-Event-ID by itself when it reconnects."""
    events = runner.events(f"{tenant}/{job}", after=last_event_id)
    first = await anext(events)  # An unknown job or cursor is refused before the stream begins.

    async def lines() -> AsyncIterator[str]:
        event = first
        while event:
            yield f"id: {event.cursor}\ndata: {json.dumps(event.to_dict())}\n\n"
            event = await anext(events, None)

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/jobs/{job}/calls/{call}")
async def decide(
    job: str, call: str, approved: Annotated[StrictBool, Body(embed=True)], tenant: Tenant
) -> None:
    await runner.answer(f"{tenant}/{job}", {call: approved}, by=tenant)


@app.post("/jobs/{job}/cancel")
async def cancel(job: str, tenant: Tenant) -> None:
    await runner.abort(f"{tenant}/{job}", "job")


@app.get("/jobs/{job}/export")
async def export(job: str, tenant: Tenant) -> dict[str, Any]:
    await runner.status(f"{tenant}/{job}")  # It refuses an unknown job.
    return await store.export_session(f"{tenant}/{job}")


@app.delete("/jobs")
async def erase(tenant: Tenant) -> dict[str, int]:
    """What the tenant has spent and paid is kept, so that erasing gives no new budget."""
    return {"deleted": await store.delete_sessions(prefix=f"{tenant}/")}
