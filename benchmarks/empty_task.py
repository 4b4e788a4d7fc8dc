"""The yardstick of `round_trip`: the least that a job server on FastAPI, Celery and PostgreSQL can do.

A request inserts a row and sends a task. The task marks the row as done, and the request waits for that.
There is no key, no check, no lease and no log. Each part has its library's defaults.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psycopg
from celery import Celery
from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import create_engine, make_url, text

DATABASE_URL = os.environ["OPTSERVE_DATABASE_URL"]

_INSERT = text("INSERT INTO empty_jobs VALUES (:id, 'queued')")
_MARK = text("UPDATE empty_jobs SET state = 'done' WHERE id = :id RETURNING pg_notify('done', id)")

engine = create_engine(make_url(DATABASE_URL).set(drivername="postgresql+psycopg"))
celery = Celery("empty", broker=os.environ["OPTSERVE_BROKER_URL"])
waiting: dict[str, asyncio.Event] = {}


@celery.task(name="empty", ignore_result=True)
def empty(id: str) -> None:
    with engine.begin() as db:
        db.execute(_MARK, {"id": id})


def _submit(id: str) -> None:
    with engine.begin() as db:
        db.execute(_INSERT, {"id": id})
    empty.delay(id)


async def _listen(connection: psycopg.AsyncConnection) -> None:
    async for notice in connection.notifies():
        waiting.pop(notice.payload).set()


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    connection = await psycopg.AsyncConnection.connect(DATABASE_URL, autocommit=True)
    await connection.execute("CREATE TABLE empty_jobs (id text PRIMARY KEY, state text NOT NULL)")
    await connection.execute("LISTEN done")
    listening = asyncio.create_task(_listen(connection))
    yield
    listening.cancel()


app = FastAPI(lifespan=_lifespan)


@app.post("/jobs")
async def create_job() -> dict[str, str]:
    id = secrets.token_hex(12)
    done = waiting[id] = asyncio.Event()
    await run_in_threadpool(_submit, id)
    await done.wait()
    return {"id": id, "state": "done"}
