"""API routes that take a query, as text or as a tree: search, explain, export and code."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from blobsql.errors import UsageError
from blobsql.language.parser import parse
from blobsql.web import query_json, snippets
from blobsql.web.pool import Pool

router = APIRouter()

MOST_RESULTS = 10_000
MOST_SKIPPED = 10_000


class QueryBody(query_json.Body):
    """A request that holds a query, as text or as a tree."""

    query: str | query_json.AnyNode

    def text(self) -> str:
        """Return the query as text."""
        return self.query if isinstance(self.query, str) else str(query_json.from_json(self.query))

    def options(self, *left_out: str) -> dict[str, Any]:
        """Return the other fields that were given, which are the Python client's arguments."""
        return self.model_dump(exclude={"query", *left_out}, exclude_none=True)


class BoundQuery(QueryBody):
    collection: str | None = None
    bindings: dict[str, Any] | None = None


class LimitedQuery(BoundQuery):
    """A query with a limit: `k` images, or all that reach `min_score`, or by default 20."""

    k: int | None = Field(None, ge=0, le=MOST_RESULTS)
    min_score: float | None = None
    among: list[int] | None = None
    keys: list[str] | None = None


class SearchRequest(LimitedQuery):
    skip: int = Field(0, ge=0, le=MOST_SKIPPED)
    after: str | None = None
    exclude: list[int] | None = None


class TypedSearchRequest(SearchRequest):
    """A search for any typed words, in place of a query."""

    query: str


class InterpretRequest(query_json.Body):
    query: str
    collection: str | None = None


class ExplainRequest(BoundQuery):
    image_id: int


class RankRequest(ExplainRequest):
    among: list[int] | None = None


class CodeRequest(LimitedQuery):
    language: Literal["sql", "compiled", "python"]


class ExportRequest(LimitedQuery):
    format: Literal["csv", "coco"]


@router.post("/parse")
def parsed(body: QueryBody) -> dict[str, Any]:
    """Return a query both as text and as a tree."""
    text = body.text()
    return {"text": text, "tree": query_json.to_json(parse(text))}


@router.post("/interpret")
def interpret(pool: Pool, body: InterpretRequest) -> dict[str, Any]:
    """Return the query that some typed words most likely mean, as text and as a tree."""
    with pool.borrow() as db:
        return parsed(QueryBody(query=db.interpret(body.query, collection=body.collection)))


@router.post("/search")
def search(pool: Pool, body: TypedSearchRequest) -> dict[str, Any]:
    """Return what /query does for the query that some typed words mean."""
    reading = interpret(pool, InterpretRequest(query=body.query, collection=body.collection))
    return query(pool, body.model_copy(update={"query": reading["text"]}))


@router.post("/query")
def query(pool: Pool, body: SearchRequest) -> dict[str, Any]:
    """Return the best images, with the query as text and as a tree."""
    text_and_tree = parsed(body)
    with pool.borrow() as db:
        results = db.query(text_and_tree["text"], **body.options())
    return text_and_tree | {"results": results.to_dicts()}


@router.post("/rank")
def rank(pool: Pool, body: RankRequest) -> dict[str, Any]:
    """Return one image's row of a query. Its `rank` is null if it is not among the best 10,000."""
    text, options = body.text(), body.options("image_id", "among")
    with pool.borrow() as db:
        if not (alone := db.query(text, among=[body.image_id], **options)):
            raise UsageError(f"image i{body.image_id} is not one that this query searches")
        above = db.query(text, MOST_RESULTS, min_score=alone[0].score, among=body.among, **options)
    found = next((row for row in above if row.image_id == body.image_id), None)
    return found.to_dict() if found else alone[0].to_dict() | {"rank": None, "cursor": None}


@router.post("/explain")
def explain(pool: Pool, body: ExplainRequest) -> list[dict[str, Any]]:
    """Return why an image scores as it does: a row for each feature of each term's blob."""
    with pool.borrow() as db:
        return db.explain(body.text(), **body.options())


@router.post("/code")
def code(pool: Pool, body: CodeRequest) -> dict[str, str]:
    """Return code that runs the query, or the statement that defines its scores."""
    if body.language == "compiled":
        with pool.borrow() as db:
            sql = db.compile(body.text(), collection=body.collection, bindings=body.bindings)
        return {"code": sql}
    text, options = str(parse(body.text())), body.options("language")
    if body.language == "sql":
        return {"code": snippets.sql(text, options)}
    return {"code": snippets.python(text, options, pool.address)}


@router.post("/export")
def export(pool: Pool, body: ExportRequest) -> Response:
    """Return the results as `blobsql query --csv` or `blobsql export --coco` writes them."""
    text, options = body.text(), body.options("format")
    with pool.borrow() as db:
        if body.format == "csv":
            table = db.query(text, **options).to_csv()
            return Response(table.encode("utf-8-sig"), media_type="text/csv")
        with TemporaryDirectory() as folder:
            db.export(text, coco=(file := Path(folder, "coco.json")), **options)
            return Response(file.read_bytes(), media_type="application/json")
