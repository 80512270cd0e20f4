"""A web service that starts a refund, waits for a person's approval, and pays. It needs the `web` extra.

    APPROVER_TOKEN=choose-one uvicorn --app-dir examples approval_service:app
    curl -X POST localhost:8000/orders/A-1/refund
    curl -H "Authorization: Bearer choose-one" localhost:8000/approvals
    curl -H "Authorization: Bearer choose-one" -X POST localhost:8000/approvals/RUN/yes

A waiting refund is a paused run, and its trace is the only state, so the service can be restarted at any
time. Traces and the database go in the working directory.
"""

import asyncio
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import TypedDict

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import nika

WORKFLOW = Path(__file__).with_suffix(".nika")
APPROVER_TOKEN = os.environ.get("APPROVER_TOKEN", "")
ORDERS = {"A-1": 4200, "A-2": 1999}  # cents paid


class Order(TypedDict):
    id: str
    cents: int


@nika.tool(idempotent=True)
async def find_order(order: str) -> Order:
    """Look up an order."""
    if order not in ORDERS:
        raise LookupError(f"there is no order {order}")
    return Order(id=order, cents=ORDERS[order])


@nika.tool(idempotent=True)  # the primary key makes a second call harmless
def refund(order: str, cents: int) -> int:
    """Refund an order, unless it has been already. Return the cents refunded for it."""
    with closing(sqlite3.connect("refunds.db", timeout=60)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS refunds (id TEXT PRIMARY KEY, cents INTEGER)")
        database.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?)", (order, cents))
        return int(database.execute("SELECT cents FROM refunds WHERE id = ?", (order,)).fetchone()[0])


TOOLS: dict[str, list[Callable[..., object]]] = {"shop": [find_order, refund]}


def build_response(result: nika.Result) -> JSONResponse:
    error = result.error["message"] if result.error else None
    body = {"run": result.id, "state": result.state, "outputs": result.outputs, "error": error}
    return JSONResponse(body, {"success": 200, "paused": 202}.get(result.state, 422))


def require_approver(request: Request) -> None:
    authorization = request.headers.get("authorization", "")
    if not secrets.compare_digest(authorization.encode(), f"Bearer {APPROVER_TOKEN}".encode()):
        raise HTTPException(401, "Only an approver may do this.")


async def list_pending_approvals() -> dict[str, str]:
    """Return the question of each pending refund, by run ID."""
    runs = await asyncio.to_thread(nika.inbox)
    return {run.id: run.questions[0].message for run in runs if run.workflow == "refund" and run.questions}


async def request_refund(request: Request) -> JSONResponse:
    try:
        return build_response(await nika.arun(WORKFLOW, tools=TOOLS, inputs={"order": request.path_params["order"]}))
    except nika.UsageError as error:
        raise HTTPException(400, error.message) from None


async def list_approvals(request: Request) -> JSONResponse:
    require_approver(request)
    return JSONResponse(await list_pending_approvals())


async def submit_decision(request: Request) -> JSONResponse:
    require_approver(request)
    run_id, answers = request.path_params["run"], {"approve": request.path_params["answer"]}
    # `resume` also accepts a path or "last", which a client must not be able to choose.
    if run_id not in await list_pending_approvals():
        raise HTTPException(404, "No such refund is waiting.")
    try:
        return build_response(await nika.arun(WORKFLOW, tools=TOOLS, resume=run_id, answers=answers, by="approver"))
    except nika.UsageError as error:  # the answer is neither yes nor no
        raise HTTPException(400, error.message) from None
    except nika.RefusedError as error:  # another request has already resumed it
        raise HTTPException(409, error.message) from None


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    if not APPROVER_TOKEN:
        raise RuntimeError("Set APPROVER_TOKEN to the token that an approver will send.")
    for run in await asyncio.to_thread(nika.runs):  # finish the runs that a crash interrupted
        if run.workflow == "refund" and run.state == "interrupted" and not run.resumed_by:
            await nika.arun(WORKFLOW, tools=TOOLS, resume=run.id)
    yield


app = Starlette(
    routes=[
        Route("/orders/{order}/refund", request_refund, methods=["POST"]),
        Route("/approvals", list_approvals),
        Route("/approvals/{run}/{answer}", submit_decision, methods=["POST"]),
    ],
    lifespan=lifespan,
)
