"""Record and list rounds of judgements."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from blobsql.web.pool import Pool
from blobsql.web.search_routes import MOST_RESULTS, Written

router = APIRouter()


class Ticks(Written):
    criterion: str
    shown: list[int] = Field(max_length=MOST_RESULTS)
    ticked: list[int] = Field(max_length=MOST_RESULTS)
    judge: str = ""
    collection: str | None = None


@router.post("/judgements", status_code=204)
def judge(pool: Pool, body: Ticks) -> None:
    """Record which of the images shown, in rank order, were ticked for meaning or for looks."""
    with pool.borrow() as db:
        db.judge(body.text(), **body.model_dump(exclude={"query"}))


@router.get("/judgements")
def judgements(pool: Pool, collection: str | None = None) -> list[dict[str, Any]]:
    """List the rounds, oldest first."""
    with pool.borrow() as db:
        return [judged._asdict() for judged in db.judgements(collection=collection)]
