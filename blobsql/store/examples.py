"""Find what a query's examples and labels stand for, and with them the collection to search."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from blobsql.errors import UsageError
from blobsql.language import bindings, sketches, tree
from blobsql.language.bindings import Marks, Target
from blobsql.language.faults import Fault, located
from blobsql.language.parser import mistyped, parse
from blobsql.language.plan import Step
from blobsql.language.planner import Planner
from blobsql.model.arrays import Ints
from blobsql.model.blob import Blob
from blobsql.model.example import Example
from blobsql.model.recipe import Scope
from blobsql.store import blobs, catalog, phrases
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Session
from blobsql.text import quoted


class Request(NamedTuple):
    """A query as a caller gives it. If `confined`, examples come from `collection` alone."""

    query: str | tree.Query
    bindings: Mapping[str, Any] | None = None
    collection: str | None = None
    confined: bool = False


class _Found(NamedTuple):
    """An example, with the collection that holds it or else the signature of its recipe."""

    example: Example
    collection: str | None
    signature: str | None = None


_Targets = Mapping[tree.Example, Target]
_READERS = {tree.BlobId: blobs.by_id, tree.ImageId: blobs.wholes, tree.Center: blobs.centers}


def prepare(session: Session, request: Request, by_blob: bool = False) -> tuple[Step, Snapshot]:
    """Plan a query that scores images, or blobs, or raise an error that points into its text."""
    if request.collection is not None:
        catalog.check_name(request.collection)
    query = parse(request.query) if isinstance(request.query, str) else request.query
    with located(request.query):
        collection, examples = _resolve(session, request, bindings.targets(query, request.bindings))
        names = {x.name for x in query.walk() if isinstance(x, tree.Label)}
        labels = {name: _labelled(session, collection, name) for name in names}
        planner = Planner(collection.recipe, examples, labels)
        return planner.blobs(query) if by_blob else planner.images(query), collection


def _resolve(
    session: Session, request: Request, targets: _Targets
) -> tuple[Snapshot, dict[tree.Example, Example]]:
    """Find first the examples that have a collection, and then those that need one."""
    within = (request.collection or catalog.DEFAULT) if request.confined else None
    marks = {node: x for node, x in targets.items() if isinstance(x, Marks)}
    marked = {node: stored for node, x in marks.items() if (stored := x.stored())}
    found = _stored(session, {**targets, **marked}, within)
    name = request.collection or within or _common_collection(found)
    found |= _saved(session, targets, name)
    found |= {node: _unstored(x) for node, x in targets.items() if isinstance(x, Blob)}
    collection = catalog.find(session, name or _common_collection(found) or catalog.DEFAULT)
    _check_recipes(session, found, collection)

    examples = {node: x.example for node, x in found.items()}
    for node in targets:
        if isinstance(node, tree.Sketch):
            examples[node] = sketches.example(node, collection.recipe)
    examples |= _phrases(session, collection, (x for x in targets if isinstance(x, tree.Phrase)))
    return collection, examples


def _stored(session: Session, targets: _Targets, within: str | None) -> dict[tree.Example, _Found]:
    found = {}
    for kind, read in _READERS.items():
        named = {node: x for node, x in targets.items() if isinstance(x, kind)}
        ids = {node: cast(tree.BlobId, getattr(x, "image", x)).id for node, x in named.items()}
        rows = read(session, ids.values(), within) if ids else {}
        for node, number in ids.items():
            if (row := rows.get(number)) is None:
                if kind is tree.Center and blobs.wholes(session, [number], within):
                    raise Fault(node.span, f"image i{number} has no blob in its middle ninth")
                unknown = f"blob b{number}" if kind is tree.BlobId else f"image i{number}"
                raise Fault(node.span, f"unknown {unknown}")
            scope: Scope = "image" if kind is tree.ImageId else "blob"
            found[node] = _Found(Example(scope, row, row.get("id", number)), row["collection"])
    return {node: found[node] for node in targets if node in found}


def _saved(
    session: Session, targets: _Targets, collection: str | None
) -> dict[tree.Example, _Found]:
    names = {node: x.name for node, x in targets.items() if isinstance(x, tree.Bound)}
    rows = blobs.saved(session, list(names.values()), collection)
    found = {}
    for node, name in names.items():
        homes = {row["collection"]: row["blob"] for row in rows if row["name"] == name}
        if not homes:
            raise bindings.unbound(node, name)
        if len(homes) > 1:
            raise Fault(node.span, f"several collections have a saved {node}", "; name one")
        (home,) = homes
        found[node] = _unstored(Blob.from_json(homes[home]))._replace(collection=home)
    return found


def _unstored(blob: Blob) -> _Found:
    example = Example("blob" if blob.number else "image", blob.descriptors)
    return _Found(example, None, str(blob.recipe))


def _phrases(
    session: Session, collection: Snapshot, nodes: Iterable[tree.Phrase]
) -> dict[tree.Example, Example]:
    examples: dict[tree.Example, Example] = {}
    for node in nodes:
        try:
            (descriptors,) = phrases.descriptors(session, collection, [node.text])
        except UsageError as error:
            problem = f"{quoted(node.text)} is read as words, but {error.message}"
            raise Fault(node.span, problem, mistyped(node.text.split()), error.hint) from None
        examples[node] = Example("blob", descriptors)
    return examples


def _labelled(session: Session, collection: Snapshot, label: str) -> tuple[Ints, Ints]:
    """Return the blobs that have a label, and their images. Packs lack labels, which can change."""
    (row,) = session.execute(
        """
        SELECT string_agg(int8send(id) || int8send(image_id), '') AS ids FROM blobsql.descriptors
        WHERE blobsql.fold(label) = blobsql.fold($1::text) AND label IS NOT NULL
            AND collection = $2::text
        """,
        label,
        collection.name,
    )
    ids = np.frombuffer(row["ids"] or b"", ">i8").astype(np.int64)
    return np.sort(ids[::2]), np.unique(ids[1::2])


def _common_collection(found: dict[tree.Example, _Found]) -> str | None:
    homes = [(node, x.collection) for node, x in found.items() if x.collection]
    for node, home in homes:
        if home != homes[0][1]:
            problem = f"{node} is in collection {quoted(home)}, not {quoted(homes[0][1])},"
            raise Fault(node.span, problem, "; name the collection to search")
    return homes[0][1] if homes else None


def _check_recipes(
    session: Session, found: dict[tree.Example, _Found], collection: Snapshot
) -> None:
    wanted = collection.recipe.signature
    for node, (_, home, signature) in found.items():
        if home and home != collection.name:
            signature = catalog.find(session, home).recipe.signature
        if signature is not None and signature != wanted:
            advice = f"; collection {quoted(collection.name)} uses {quoted(wanted)}"
            raise Fault(node.span, f"{node} is of recipe {quoted(signature)}", advice)
