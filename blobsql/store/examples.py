"""Find what a query's examples stand for, and with them the collection to search."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, cast

from blobsql.errors import UsageError
from blobsql.language import planner, tree
from blobsql.language.faults import Fault, located
from blobsql.language.parser import parse
from blobsql.language.plan import Step
from blobsql.model.blob import Blob
from blobsql.model.example import Example
from blobsql.model.recipe import Scope
from blobsql.store import blobs, catalog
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


_Target: TypeAlias = tree.Example | Blob  # a name that is left is a saved example's
_READERS = {tree.BlobId: blobs.by_id, tree.ImageId: blobs.wholes, tree.Center: blobs.centers}


def prepare(session: Session, request: Request) -> tuple[Step, Snapshot]:
    """Parse and plan a query, or raise an error that points into its text."""
    if request.collection is not None:
        catalog.check_name(request.collection)
    query = parse(request.query) if isinstance(request.query, str) else request.query
    bindings = _by_name(request.bindings)
    within = (request.collection or catalog.DEFAULT) if request.confined else None
    with located(request.query):
        nodes = dict.fromkeys(x.example for x in query.walk() if isinstance(x, tree.Like))
        targets = {node: _target(node, bindings) for node in nodes}
        found = _stored(session, targets, within)
        name = request.collection or within or _common_collection(found)
        found |= _saved(session, targets, name)
        found |= {node: _unstored(x) for node, x in targets.items() if isinstance(x, Blob)}

        collection = catalog.find(session, name or _common_collection(found) or catalog.DEFAULT)
        _check_recipes(session, found, collection)
        examples = {node: x.example for node, x in found.items()}
        return planner.plan(query, collection.recipe, examples), collection


def _by_name(bindings: object) -> dict[str, Any]:
    if not isinstance(bindings, Mapping | None):
        raise UsageError("bindings must be an object", hint='For example: {"tiger": 12}')
    named = {tree.folded(name.removeprefix(":")): value for name, value in (bindings or {}).items()}
    if len(named) < len(bindings or {}):
        raise UsageError("a name is bound twice", hint="Names ignore case.")
    return named


def _target(node: tree.Example, bindings: dict[str, Any]) -> _Target:
    """Read a binding: 12 or "b12", "i42", a blob, or a picture's {"whole": …, "center": …}."""
    center = isinstance(node, tree.Center)
    named = node.image if isinstance(node, tree.Center) else node
    if not isinstance(named, tree.Bound) or not (center or named.name in bindings):
        return node
    if named.name not in bindings:
        raise _unbound(node, named.name)
    value = bindings[named.name]
    stored = tree.reference(str(value), tree.BlobId) if isinstance(value, int | str) else None
    if isinstance(stored, tree.ImageId):
        return tree.Center(stored) if center else stored
    if isinstance(value, dict) and "whole" in value:
        if (value := value.get("center" if center else "whole")) is None:
            raise Fault(node.span, f"{node} has no blob")
    elif center:
        raise Fault(node.span, f"{node} needs an image", '; bind one such as "i42"')
    try:
        return stored or Blob.from_json(value)
    except UsageError:
        advice = '; bind a blob id, an image such as "i42", or a blob as JSON'
        raise Fault(node.span, f"malformed binding for {node}", advice) from None


def _stored(
    session: Session, targets: dict[tree.Example, _Target], within: str | None
) -> dict[tree.Example, _Found]:
    found = {}
    for kind, read in _READERS.items():
        named = {node: x for node, x in targets.items() if isinstance(x, kind)}
        ids = {node: cast(tree.BlobId, getattr(x, "image", x)).id for node, x in named.items()}
        rows = read(session, ids.values(), within)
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
    session: Session, targets: dict[tree.Example, _Target], collection: str | None
) -> dict[tree.Example, _Found]:
    names = {node: x.name for node, x in targets.items() if isinstance(x, tree.Bound)}
    rows = blobs.saved(session, list(names.values()), collection)
    found = {}
    for node, name in names.items():
        homes = {row["collection"]: row["blob"] for row in rows if row["name"] == name}
        if not homes:
            raise _unbound(node, name)
        if len(homes) > 1:
            raise Fault(node.span, f"several collections have a saved {node}", "; name one")
        (home,) = homes
        found[node] = _unstored(Blob.from_json(homes[home]))._replace(collection=home)
    return found


def _unbound(node: tree.Example, name: str) -> Fault:
    return Fault(node.span, f"unbound name :{name}", "; bind it, or save an example under it")


def _unstored(blob: Blob) -> _Found:
    example = Example("blob" if blob.number else "image", blob.descriptors)
    return _Found(example, None, str(blob.recipe))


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
