"""API routes for relevance judgements: the images to judge, and the rounds that were saved."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from blobsql.library import judged_search
from blobsql.store import catalog, judgements
from blobsql.web.pool import Pool
from blobsql.web.search_routes import MOST_RESULTS, BoundQuery

router = APIRouter()

_CANDIDATES = 15


class JudgedQuery(BoundQuery):
    """`only` describes the filter on the search, if it has one."""

    only: str = ""


class CandidatesRequest(JudgedQuery):
    collection: str = catalog.DEFAULT
    among: list[int] | None = None
    exclude: list[int] = Field(default_factory=list)


class JudgementRequest(JudgedQuery):
    criterion: str
    shown: list[int] = Field(max_length=MOST_RESULTS)
    ticked: list[int] = Field(max_length=MOST_RESULTS)
    judge: str = ""


@router.post("/candidates")
def candidates(pool: Pool, body: CandidatesRequest) -> dict[str, Any]:
    """Return a search's best images but for those of its examples, and its saved rounds."""
    text, home = body.text(), catalog.check_name(body.collection)
    with pool.borrow() as db:
        search = judged_search.identify(db.session, home, text, body.bindings or {}, body.only)
        excluded = [*search.examples, *body.exclude]
        best = db.query(text, _CANDIDATES, exclude=excluded, **body.options("only", "exclude"))
        rounds = judgements.read(db.session, home)
    return search._asdict() | {
        "shown": [x.image_id for x in best if x.score > 0],
        "rounds": [
            x._asdict() for x in rounds if (x.query, x.variant) == (search.query, search.variant)
        ],
    }


@router.post("/judgements", status_code=204)
def judge(pool: Pool, body: JudgementRequest) -> None:
    """Save a round, in place of any of the same search, criterion and judge."""
    with pool.borrow() as db:
        db.judge(body.text(), **body.options())


@router.get("/judgements")
def rounds(pool: Pool, collection: str | None = None) -> list[dict[str, Any]]:
    """List the rounds, oldest first."""
    with pool.borrow() as db:
        return [judged._asdict() for judged in db.judgements(collection=collection)]
