"""The routes that take a query, as text or as a tree."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from blobsql.language.parser import parse
from blobsql.web import snippets, trees
from blobsql.web.pool import Pool

router = APIRouter()

MOST_RESULTS = 1000
MOST_SKIPPED = 10_000


class Written(trees.Body):
    query: str | trees.AnyNode

    def text(self) -> str:
        return self.query if isinstance(self.query, str) else str(trees.from_json(self.query))


class Asked(Written):
    collection: str | None = None
    bindings: dict[str, Any] = Field(default_factory=dict)

    def context(self) -> dict[str, Any]:
        return {"collection": self.collection, "bindings": self.bindings}


class Search(Asked):
    k: int = Field(20, ge=0, le=MOST_RESULTS)
    skip: int = Field(0, ge=0, le=MOST_SKIPPED)
    min_score: float = 0
    among: list[int] | None = None
    exclude: list[int] = Field(default_factory=list)


class Why(Asked):
    image_id: int


class Code(Asked):
    language: Literal["sql", "compiled", "python"]


@router.post("/parse")
def parsed(body: Written) -> dict[str, Any]:
    """Return a query both as text and as a tree."""
    text = body.text()
    return {"text": text, "tree": trees.to_json(parse(text))}


@router.post("/query")
def query(pool: Pool, body: Search) -> dict[str, Any]:
    """Return the best images, with the query as text and as a tree."""
    both = parsed(body)
    with pool.borrow() as db:
        results = db.query(both["text"], **body.model_dump(exclude={"query"}))
    return both | {"results": results.to_dicts()}


@router.post("/explain")
def explain(pool: Pool, body: Why) -> list[dict[str, Any]]:
    """Return why an image scores as it does: a row for each feature of each term's blob."""
    with pool.borrow() as db:
        return db.explain(body.text(), body.image_id, **body.context())


@router.post("/code")
def code(pool: Pool, body: Code) -> dict[str, str]:
    """Return code that runs the query, or the statement that defines its scores."""
    if body.language == "compiled":
        with pool.borrow() as db:
            return {"code": db.compile(body.text(), **body.context())}
    write = snippets.sql if body.language == "sql" else snippets.python
    return {"code": write(str(parse(body.text())), **body.context())}
