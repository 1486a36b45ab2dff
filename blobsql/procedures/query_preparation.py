"""Prepare a query to run: parse it, resolve its examples and labels, learn from marks, and plan it.

Resolving the examples also decides which collection is searched, unless the caller names one.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from blobsql.errors import PhraseError, UsageError
from blobsql.language import bindings, sketches, tree
from blobsql.language.bindings import Marks, Targets
from blobsql.language.parser import mistyped, parse
from blobsql.language.plan import Plan
from blobsql.language.planner import Planner
from blobsql.language.query_errors import SpanError, located
from blobsql.model.blob import Blob
from blobsql.model.example import Example
from blobsql.model.recipe import Scope
from blobsql.model.score_curve import Curve
from blobsql.procedures import marks, phrases
from blobsql.store import blobs, browsing, catalog, descriptor_arrays, saved_names
from blobsql.store.catalog import Snapshot
from blobsql.store.saved_names import Mark
from blobsql.store.session import Session
from blobsql.text import quoted
from blobsql.vision import learning


class Request(NamedTuple):
    """A query as a caller gives it. If `confined`, its examples must be in `collection`."""

    query: str | tree.Query
    bindings: Mapping[str, Any] | None = None
    collection: str | None = None
    confined: bool = False


class _Resolved(NamedTuple):
    """An example, and its collection. One that is in no collection has its recipe's signature."""

    example: Example
    collection: str | None
    signature: str | None = None


_READERS = {
    tree.BlobId: blobs.by_id,
    tree.ImageId: blobs.image_descriptors,
    tree.Center: blobs.centers,
}


def prepare(session: Session, request: Request, by_blob: bool = False) -> tuple[Plan, Snapshot]:
    """Return a query's plan, and the collection to run it on.

    The plan scores images, or blobs if `by_blob`. An error points at its place in the query's text.
    """
    query = parse(request.query) if isinstance(request.query, str) else request.query
    with located(request.query):
        targets = bindings.targets(query, request.bindings)
        collection, found = _resolve(session, targets, request.collection, request.confined)
        examples = {
            node: learning.calibrated(found[node], collection.recipe, isinstance(node, tree.Phrase))
            for node in {x.example for x in query.walk() if isinstance(x, tree.Like)}
        }
        names = {x.name for x in query.walk() if isinstance(x, tree.Label)}
        labels = {x: descriptor_arrays.ids_with_label(session, collection.name, x) for x in names}
        conditions = {
            node: browsing.images_meeting(session, collection.name, node.function, node.argument)
            for node in {x for x in query.walk() if isinstance(x, tree.Condition)}
        }
        planner = Planner(collection.recipe, examples, labels, conditions)
        return planner.blobs(query) if by_blob else planner.images(query), collection


def resolve_marks(
    session: Session, values: Sequence[Any], collection: str | None, confined: bool
) -> tuple[list[Example], Snapshot]:
    """Return the example that each value refers to, and their collection.

    A value is anything that can be bound to a `:name`, such as a blob's id or a `Blob`.
    """
    targets: Targets = {}
    with located(None):
        nodes = bindings.listed(tree.Bound("marks"), list(values), targets)
        home, examples = _resolve(session, targets, collection, confined)
    return [examples[node] for node in nodes], home


def _resolve(
    session: Session, targets: Targets, named: str | None, confined: bool
) -> tuple[Snapshot, dict[tree.Example, Example]]:
    """Return the collection to search, and the example for each node of the query.

    Stored and saved examples are looked up first, since they can decide the collection. Phrases,
    sketches and marks come second, since they need its recipe.
    """
    if named is not None:
        catalog.check_name(named)
    within = (named or catalog.DEFAULT) if confined else None
    found = _stored(session, targets, within)
    name = named or within or _common_collection(found)
    found |= _saved(session, targets, name)
    found |= {node: _unstored(x) for node, x in targets.items() if isinstance(x, Blob)}
    collection = catalog.find(session, name or _common_collection(found) or catalog.DEFAULT)
    _check_recipes(session, found, collection)

    examples = {node: x.example for node, x in found.items()}
    examples |= _phrases(session, collection, [x for x in targets if isinstance(x, tree.Phrase)])
    examples |= _scenes(session, collection, [x for x in targets if isinstance(x, tree.Scene)])
    for node, target in targets.items():
        if isinstance(target, tree.Sketch):
            examples[node] = sketches.example(target, collection.recipe)
        elif isinstance(target, Marks):
            session.check_cancel()
            examples[node] = _learned(session, collection, node, targets, examples)
    return collection, examples


def _stored(
    session: Session, targets: Targets, within: str | None
) -> dict[tree.Example, _Resolved]:
    """Read the blobs and images that the query gives by id, only from `within` if it is given."""
    found = {}
    for kind, read in _READERS.items():
        named = {node: x for node, x in targets.items() if isinstance(x, kind)}
        ids = {node: cast(tree.BlobId, getattr(x, "image", x)).id for node, x in named.items()}
        rows = read(session, ids.values(), within) if ids else {}
        for node, number in ids.items():
            if (row := rows.get(number)) is None:
                if kind is tree.Center and blobs.image_descriptors(session, [number], within):
                    raise SpanError(node.span, f"image i{number} has no blob in its middle ninth")
                unknown = f"blob b{number}" if kind is tree.BlobId else f"image i{number}"
                raise SpanError(node.span, f"unknown {unknown}")
            scope: Scope = "image" if kind is tree.ImageId else "blob"
            found[node] = _Resolved(Example(scope, row, row.get("id", number)), row["collection"])
    return {node: found[node] for node in targets if node in found}


def _saved(
    session: Session, targets: Targets, collection: str | None
) -> dict[tree.Example, _Resolved]:
    """Read the saved or taught meaning of each `:name` that has no binding."""
    names = {node: x.name for node, x in targets.items() if isinstance(x, tree.Bound)}
    saved = saved_names.find(session, list(names.values()), collection)
    if not collection and (missing := set(names.values()).difference(x.name for x in saved)):
        with suppress(UsageError):  # the default collection, if there is one, may use shared names
            saved += saved_names.find(session, list(missing), catalog.DEFAULT)
    found = {}
    for node, name in names.items():
        if not (meanings := [x for x in saved if x.name == name]):
            raise bindings.unbound(node, name)
        if len(meanings) > 1:
            raise SpanError(node.span, f"several collections have a saved :{name}", "; name one")
        found[node] = _Resolved(meanings[0].example, meanings[0].collection, meanings[0].signature)
    return found


def _unstored(blob: Blob) -> _Resolved:
    """Return the example for a blob that the caller passed by value. Number 0 is a whole image."""
    example = Example("blob" if blob.number else "image", blob.descriptors)
    return _Resolved(example, None, str(blob.recipe))


def _phrases(
    session: Session, collection: Snapshot, nodes: list[tree.Phrase]
) -> dict[tree.Example, Example]:
    """Return each phrase's example."""
    described = _embedded(session, collection, nodes, "blob")
    return {node: Example("blob", x) for node, x in zip(nodes, described, strict=True)}


def _scenes(
    session: Session, collection: Snapshot, nodes: list[tree.Scene]
) -> dict[tree.Example, Example]:
    """Return each scene's example, which has its own feature and curve."""
    examples: dict[tree.Example, Example] = {}
    for node, descriptors in zip(
        nodes, _embedded(session, collection, nodes, "image"), strict=True
    ):
        (name,) = descriptors
        curve = Curve(*collection.recipe.settings["scene_curve"])
        examples[node] = Example("image", descriptors, weights={name: 1}, curve=curve)
    return examples


def _embedded(
    session: Session, collection: Snapshot, nodes: Sequence[tree.Phrase | tree.Scene], scope: Scope
) -> list[dict[str, bytes]]:
    """Return the descriptors of some words. Refused words raise an error that points at them."""
    try:
        return phrases.descriptors(session, collection, [node.text for node in nodes], scope)
    except PhraseError as error:
        node = next(x for x in nodes if x.text == error.phrase)
        advice = f"; {error.message}{mistyped(node.text.split())}"
        raise SpanError(node.span, f"{quoted(node.text)} is a phrase", advice, error.hint) from None


def _learned(
    session: Session,
    collection: Snapshot,
    node: tree.Example,
    targets: Targets,
    examples: dict[tree.Example, Example],
) -> Example:
    """Learn an example from a binding's marks. A blob that is marked both ways counts as bad."""
    good, bad, phrase, base = cast(Marks, targets[node])
    earlier: list[Mark] = []
    words = None
    if base is not None:
        name = cast(tree.Bound, targets[base]).name
        earlier, words = marks.of_base(session, collection, name, examples[base])
    new = [Mark(place < len(good), examples[x], None) for place, x in enumerate([*good, *bad])]
    kept = marks.latest([*earlier, *new], collection.recipe)
    try:
        return marks.learn(session, collection, kept, words if phrase is None else phrase.text)
    except UsageError as error:
        raise SpanError(node.span, f"{node}: {error.message}", hint=error.hint) from None


def _common_collection(found: dict[tree.Example, _Resolved]) -> str | None:
    """Return the one collection that the examples are in, or None if none is in any."""
    homes = [(node, x.collection) for node, x in found.items() if x.collection]
    for node, home in homes:
        if home != homes[0][1]:
            problem = f"{node} is in collection {quoted(home)}, not {quoted(homes[0][1])},"
            raise SpanError(node.span, problem, "; name the collection to search")
    return homes[0][1] if homes else None


def _check_recipes(
    session: Session, found: dict[tree.Example, _Resolved], collection: Snapshot
) -> None:
    """Raise if an example was described by another recipe than the collection's."""
    wanted = collection.recipe.signature
    for node, (_, home, signature) in found.items():
        if home and home != collection.name:
            signature = catalog.find(session, home).recipe.signature
        if signature is not None and signature != wanted:
            advice = f"; collection {quoted(collection.name)} uses {quoted(wanted)}"
            raise SpanError(node.span, f"{node} is of recipe {quoted(signature)}", advice)
