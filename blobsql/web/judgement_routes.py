"""API routes for users' feedback: relevance judgements, and examples that teach a name."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from blobsql.web.pool import Pool
from blobsql.web.query_json import Body
from blobsql.web.search_routes import MOST_RESULTS, QueryBody

router = APIRouter()


class JudgementRequest(QueryBody):
    criterion: str
    shown: list[int] = Field(max_length=MOST_RESULTS)
    ticked: list[int] = Field(max_length=MOST_RESULTS)
    judge: str = ""
    collection: str | None = None


class TeachRequest(Body):
    name: str
    good: list[Any] = Field(default_factory=list)
    bad: list[Any] = Field(default_factory=list)
    words: str | None = None
    collection: str | None = None


@router.post("/judgements", status_code=204)
def judge(pool: Pool, body: JudgementRequest) -> None:
    """Record which of the images shown, in rank order, were ticked for meaning or for looks."""
    with pool.borrow() as db:
        db.judge(body.text(), **body.options())


@router.get("/judgements")
def judgements(pool: Pool, collection: str | None = None) -> list[dict[str, Any]]:
    """List the rounds, oldest first."""
    with pool.borrow() as db:
        return [judged._asdict() for judged in db.judgements(collection=collection)]


@router.post("/teach", status_code=204)
def teach(pool: Pool, body: TeachRequest) -> None:
    """Learn a name from good and bad examples, each given as in a binding, and from words."""
    with pool.borrow() as db:
        db.teach(**body.model_dump())
