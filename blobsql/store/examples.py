"""Find what a query's examples stand for, and with them the collection to search."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from blobsql.errors import UsageError
from blobsql.language import planner, tree
from blobsql.language.faults import Fault, located
from blobsql.language.parser import parse
from blobsql.language.plan import Step
from blobsql.model.blob import Blob
from blobsql.model.recipe import Scope
from blobsql.store import blobs, catalog
from blobsql.store.catalog import Snapshot
from blobsql.store.session import Row, Session
from blobsql.text import quoted


class Request(NamedTuple):
    """A query as a caller gives it. If `confined`, examples come from `collection` alone."""

    text: str
    bindings: Mapping[str, Any] | None = None
    collection: str | None = None
    confined: bool = False


class _Stored(NamedTuple):
    kind: str  # "blob", "image" or "center"
    id: int


class _Found(NamedTuple):
    """An example, with the collection that holds it or else the signature of its recipe."""

    example: planner.Example
    collection: str | None
    signature: str | None = None


_Target: TypeAlias = _Stored | Blob | str  # a str is the name of a saved example


def prepare(session: Session, request: Request) -> tuple[Step, Snapshot]:
    """Parse and plan a query, or raise an error that points into its text."""
    if request.collection is not None:
        catalog.check_name(request.collection)
    query = parse(request.text)
    bindings = _by_name(request.bindings)
    within = (request.collection or catalog.DEFAULT) if request.confined else None
    with located(request.text):
        targets: dict[tree.Example, _Target] = {}
        for node in query.walk():
            if isinstance(node, tree.Like) and not isinstance(node.example, tree.Sketch):
                targets.setdefault(node.example, _target(node.example, bindings))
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
    match node:
        case tree.BlobId(number):
            return _Stored("blob", number)
        case tree.ImageId(number):
            return _Stored("image", number)
        case tree.Center(tree.ImageId(number)):
            return _Stored("center", number)
        case tree.Center(tree.Bound(name)):
            if name not in bindings:
                raise _unbound(node, name)
            return _bound(node, bindings[name], center=True)
    assert isinstance(node, tree.Bound)
    return _bound(node, bindings[node.name], center=False) if node.name in bindings else node.name


def _bound(node: tree.Example, value: object, center: bool) -> _Target:
    """Read a binding: 12 or "b12", "i42", a blob, or a picture's {"whole": …, "center": …}."""
    reference = re.fullmatch("([bi]?)([0-9]{1,30})", str(value).lower())
    is_picture = isinstance(value, dict) and "whole" in value
    if reference and reference[1] == "i":
        return _Stored("center" if center else "image", int(reference[2]))
    if center and not is_picture:
        raise Fault(node.span, f"{node} needs an image", '; bind one such as "i42"')
    if reference:
        return _Stored("blob", int(reference[2]))
    if isinstance(value, dict) and is_picture:
        value = value.get("center" if center else "whole")
        if value is None:
            raise Fault(node.span, f"{node} has no blob")
    try:
        return Blob.from_json(value)  # type: ignore[arg-type]
    except UsageError:
        advice = '; bind a blob id, an image such as "i42", or a blob as JSON'
        raise Fault(node.span, f"malformed binding for {node}", advice) from None


def _stored(
    session: Session, targets: dict[tree.Example, _Target], within: str | None
) -> dict[tree.Example, _Found]:
    stored = {node: x for node, x in targets.items() if isinstance(x, _Stored)}
    rows: dict[str, dict[int, Row]] = {
        kind: read(session, [x.id for x in stored.values() if x.kind == kind], within)
        for kind, read in (
            ("blob", blobs.by_id),
            ("image", blobs.wholes),
            ("center", blobs.centers),
        )
    }
    found = {}
    for node, (kind, number) in stored.items():
        if (row := rows[kind].get(number)) is None:
            if kind == "center" and blobs.wholes(session, [number], within):
                raise Fault(node.span, f"image i{number} has no blob in its middle ninth")
            unknown = f"blob b{number}" if kind == "blob" else f"image i{number}"
            raise Fault(node.span, f"unknown {unknown}")
        scope: Scope = "image" if kind == "image" else "blob"
        example = planner.Example(scope, row, row.get("id", number))
        found[node] = _Found(example, row["collection"])
    return found


def _saved(
    session: Session, targets: dict[tree.Example, _Target], collection: str | None
) -> dict[tree.Example, _Found]:
    names = {node: name for node, name in targets.items() if isinstance(name, str)}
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
    example = planner.Example("blob" if blob.number else "image", blob.descriptors)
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
