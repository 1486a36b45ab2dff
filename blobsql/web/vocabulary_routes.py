"""API routes for what a collection can be searched by: its names, labels and words."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from blobsql.store import browsing, catalog
from blobsql.web import suggestions
from blobsql.web.pool import Pool
from blobsql.web.query_json import Body
from blobsql.web.search_routes import MOST_RESULTS

router = APIRouter()

_MOST_LABELS = 1000


class CollectionRequest(Body):
    collection: str | None = None


class FacetsRequest(CollectionRequest):
    among: list[int] | None = None
    k: int = Field(20, ge=0, le=MOST_RESULTS)


class LabelsRequest(CollectionRequest):
    labels: dict[int, str | None]


class NameRequest(CollectionRequest):
    name: str


class TeachRequest(NameRequest):
    good: list[Any] = Field(default_factory=list)
    bad: list[Any] = Field(default_factory=list)
    words: str | None = None
    base: str | None = None


class RenameRequest(NameRequest):
    new_name: str


@router.get("/vocabulary")
def vocabulary(pool: Pool, collection: str = catalog.DEFAULT) -> dict[str, Any]:
    """List a collection's saved names, its labels, and words for what it shows."""
    with pool.borrow() as db:
        recipe = catalog.find(db.session, collection).recipe
        return {
            "names": browsing.names(db.session, collection, recipe.signature),
            "labels": browsing.labels(db.session, collection, _MOST_LABELS),
            "words": suggestions.words(db, collection),
        }


@router.get("/images/{image_id}/tags")
def tags(pool: Pool, image_id: int) -> list[dict[str, Any]]:
    """List what an image shows, best first."""
    with pool.borrow() as db:
        return db.tags(image_id)


@router.post("/facets")
def facets(pool: Pool, body: FacetsRequest) -> list[dict[str, Any]]:
    """List what some images show, commonest first."""
    with pool.borrow() as db:
        return db.facets(**body.model_dump())


@router.get("/audit")
def audit(
    pool: Pool,
    collection: str | None = None,
    k: Annotated[int, Query(ge=0, le=MOST_RESULTS)] = 20,
) -> list[dict[str, Any]]:
    """List the blobs whose labels are most doubtful, each with a suggested label."""
    with pool.borrow() as db:
        return db.audit(k, collection=collection)


@router.post("/labels", status_code=204)
def set_labels(pool: Pool, body: LabelsRequest) -> None:
    """Set blobs' labels by blob id, or clear them with null."""
    with pool.borrow() as db:
        db.set_labels(**body.model_dump())


@router.post("/teach", status_code=204)
def teach(pool: Pool, body: TeachRequest) -> None:
    """Learn a name from good and bad examples, each given as in a binding, and from words."""
    with pool.borrow() as db:
        db.teach(**body.model_dump())


@router.post("/rename", status_code=204)
def rename(pool: Pool, body: RenameRequest) -> None:
    """Rename a saved or taught name."""
    with pool.borrow() as db:
        db.rename_example(**body.model_dump())


@router.post("/forget", status_code=204)
def forget(pool: Pool, body: NameRequest) -> None:
    """Delete a saved or taught name."""
    with pool.borrow() as db:
        db.forget_example(**body.model_dump())
